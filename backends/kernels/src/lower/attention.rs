//! Attention, on views of the projections around it.

use abreast_graph::{Extent, Node, ValueId, ops};
use abreast_hal::Result;

use super::handover::{Handover, offer};
use super::support::size_fits;
use super::{Lowering, Value};
use crate::expr::Expr;
use crate::plan::Plan;
use crate::view::row_major;
use crate::{Attention, Task, View, kernels};

/// Drivers' own kernels read heads in vectors of this size.
const VECTOR_BYTES: usize = 16;

/// With fewer scores than this, the launches that pad the heads take longer than they save.
const MANY_SCORES: usize = 1 << 19;

/// With fewer queries or keys than this, copying the others costs about as much as attending to them.
const MANY_TOKENS: usize = 32;

impl Lowering<'_> {
    pub(super) fn attention(&mut self, node: &Node, op: &ops::Attention) -> Result<Value> {
        let (q, k, v) = (self.heads(node.inputs[0])?, self.heads(node.inputs[1])?, self.heads(node.inputs[2])?);
        let scores = [q.shape[0], q.shape[2], q.shape[1], k.shape[1]];
        let mask = node.inputs.get(3).map(|&mask| self.view(mask)).transpose()?;
        let mask = mask.map(|mask| self.plan.forward(&mask).broadcast_to(&scores));
        let (ty, ops::Attention { scale, zero_nan_rows }) = (self.graph.symbolic_ty(node.output), *op);
        let task = move |output| Attention {
            q: q.clone(),
            k: k.clone(),
            v: v.clone(),
            mask: mask.clone(),
            output,
            scale,
            zero_nan_rows,
        };
        Ok(Value::produced(ty.dtype, &ty.shape, &row_major(4), move |plan, epilogue, output| {
            let handover = Handover { epilogue, output, order: &row_major(4), bias_axis: None };
            let whole = task(output.clone());
            if !handover.offer(plan, |_, _, output| Task::Attention(task(output)))?
                && !offer_padded(plan, &whole, epilogue)?
            {
                kernels::attention(plan, &whole, epilogue);
            }
            Ok(())
        }))
    }

    /// A view whose features are contiguous.
    fn heads(&mut self, id: ValueId) -> Result<View> {
        let view = self.view(id)?;
        Ok(if view.strides[3].is_always(1) {
            self.plan.forward(&view)
        } else {
            self.plan.arrange(&view, &row_major(4))
        })
    }
}

/// Whether the driver took the task once zeros made whole vectors of its heads, which changes no score.
fn offer_padded(plan: &mut Plan, task: &Attention, epilogue: &Expr) -> Result<bool> {
    let (dtype, order) = (task.q.dtype, row_major(4));
    let missing = |view: &View| view.shape[3].next_multiple_of(VECTOR_BYTES / dtype.size()) - view.shape[3];
    let (queries, keys) = (task.q.shape[1], task.k.shape[1]);
    let scores = task.q.elements() / task.q.shape[3] * keys;
    let pays = || scores.likely_reaches(MANY_SCORES) && queries.min(keys).likely_reaches(MANY_TOKENS);
    if missing(&task.q) + missing(&task.v) == 0 || !pays() {
        return Ok(false);
    }
    let none = Extent::ZERO;
    let [q, k, v] = [&task.q, &task.k, &task.v]
        .map(|view| plan.arrange_padded(view, &order, &[none; 4], &[none, none, none, missing(view)]));
    let output = plan.scratch(dtype, &[&q.shape[..3], &v.shape[3..]].concat(), &order);
    if ![&q, &k, &v, &output].iter().all(|view| size_fits(&plan.target, dtype, view.elements())) {
        return Ok(false);
    }
    let result = Expr::load(&output.narrowed(3, none, task.v.shape[3]));
    let taken = offer(plan, dtype, Some(Task::Attention(Attention { q, k, v, output, ..task.clone() })))?;
    if taken {
        kernels::map(plan, &epilogue.after(&result), &task.output);
    }
    Ok(taken)
}
