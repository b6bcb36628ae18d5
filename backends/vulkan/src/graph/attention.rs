//! An Attention task as this back end's own problem.

use abreast_kernels::{self as kernels, View};

use super::{Taken, is_vectors, step};
use crate::operation::Work;
use crate::ops::attention::{Attention, MAX_FEATURES};

pub(super) fn of(task: &kernels::Attention) -> Option<Taken> {
    let tensors = [&task.q, &task.k, &task.v, &task.output];
    // Tensor addressing wants rows that don't overlap.
    let suits = |view: &&View| {
        is_vectors(view) && view.shape[3] <= MAX_FEATURES && (view.shape[1] == 1 || step(view, 1) >= view.shape[3])
    };
    if !tensors.iter().all(suits) {
        return None;
    }
    let &[batch, queries, heads, depth] = &task.q.shape[..] else { return None };
    let problem = Attention {
        batch,
        heads,
        heads_a_group: heads / task.k.shape[2],
        queries,
        keys: task.k.shape[1],
        features: [depth, task.v.shape[3]],
        tensors: tensors
            .map(|view| [view.offset as usize, step(view, 0), step(view, 2), step(view, 1).max(view.shape[3])]),
        mask: task
            .mask
            .as_ref()
            .map(|mask| ([mask.offset as usize, step(mask, 0), step(mask, 1), step(mask, 2)], step(mask, 3))),
        scale: task.scale,
        zero_nan_rows: task.zero_nan_rows,
    };
    let views = tensors[..3].iter().copied().chain(&task.mask).chain([&task.output]).cloned().collect();
    Some(Taken { label: "attention".into(), problem: Work::Attention(problem), views })
}
