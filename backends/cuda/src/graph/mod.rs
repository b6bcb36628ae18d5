//! Takes over the heavy tasks of a graph. What is declined here runs on a portable kernel.

mod conv;
mod matmul;

use abreast_graph::DataType;
use abreast_hal::Result;
use abreast_kernels::{self as kernels, Task, View};

use crate::api::Limits;
use crate::driver::Gpu;
use crate::operation::Operation;
use crate::ops::attention::{Attention, DEEPEST_HEAD, Mask};
use crate::ops::layer_norm::{LayerNorm, MOST_VECTORS};
use crate::program::Float;

type Planner<'a, 'b> = &'a mut kernels::Planner<'b, Gpu>;

/// Ampere, the first with asynchronous copies and the matrix instruction used here.
pub(crate) const OLDEST_ARCHITECTURE: u32 = 80;

pub(crate) fn take(task: &Task, limits: &Limits, planner: Planner) -> Result<bool> {
    match task {
        _ if limits.architecture < OLDEST_ARCHITECTURE => Ok(false),
        Task::MatMul(task) => matmul::take(task, limits, planner),
        Task::Conv(task) => conv::take(task, limits, planner),
        Task::Attention(task) => take_attention(task, limits, planner),
        Task::LayerNorm(task) => take_layer_norm(task, planner),
    }
}

fn take_attention(task: &kernels::Attention, limits: &Limits, planner: Planner) -> Result<bool> {
    let kernels::Attention { q, k, v, mask, output, .. } = task;
    let Some(float) = float_of(q) else { return Ok(false) };
    let (depth, value_depth) = (q.shape[3], v.shape[3]);
    if depth.max(value_depth) > DEEPEST_HEAD || ![q, k, v, output].iter().all(|view| has_runs(view, float.vector())) {
        return Ok(false);
    }
    let attention = Attention {
        float,
        batch: q.shape[0],
        heads: q.shape[2],
        key_heads: k.shape[2],
        queries: q.shape[1],
        keys: k.shape[1],
        depth,
        value_depth,
        strides: [q, k, v, output].map(|view| [0, 2, 1].map(|axis| stride(view, axis))),
        mask: mask
            .as_ref()
            .map(|mask| Mask { strides: [0, 1, 2, 3].map(|axis| stride(mask, axis)), is_vectors: has_runs(mask, 8) }),
        scale: task.scale,
        zero_nan_rows: task.zero_nan_rows,
    };
    let reads: Vec<_> = [q, k, v].into_iter().chain(mask).collect();
    planner.native("attention", Operation::tunable(attention, limits), &reads, &[output])?;
    Ok(true)
}

fn take_layer_norm(task: &kernels::LayerNorm, planner: Planner) -> Result<bool> {
    let kernels::LayerNorm { input, residual, scale, bias, output, .. } = task;
    let Some(float) = float_of(input) else { return Ok(false) };
    let reads: Vec<_> = [input].into_iter().chain(residual).chain(scale).chain(bias).collect();
    // A warp takes a row at least, which rows of a few vectors would leave idle.
    let suits = (8..=MOST_VECTORS).contains(&(input.shape[1] / float.vector()));
    if !suits || !reads.iter().chain([&output]).all(|view| has_runs(view, float.vector())) {
        return Ok(false);
    }
    let norm = LayerNorm {
        float,
        rows: input.shape[0],
        width: input.shape[1],
        residual: residual.is_some(),
        scale: scale.is_some(),
        bias: bias.is_some(),
        epsilon: task.epsilon,
        subtracts_mean: !task.rms,
        weights_are_constant: scale.iter().chain(bias).all(|view| planner.is_constant(view)),
    };
    planner.native("layer norm", Operation::fixed(norm), &reads, &[output])?;
    Ok(true)
}

fn float_of(view: &View) -> Option<Float> {
    match view.dtype {
        DataType::F16 => Some(Float::F16),
        DataType::F32 => Some(Float::F32),
        _ => None,
    }
}

/// Zero along an axis of extent 1.
fn stride(view: &View, axis: usize) -> usize {
    if view.shape[axis] == 1 { 0 } else { view.strides[axis] as usize }
}

/// Whether the last axis is contiguous and every row is whole runs of `len` elements, each aligned to its size.
fn has_runs(view: &View, len: usize) -> bool {
    let last = view.shape.len() - 1;
    let mut starts = (0..last).map(|axis| stride(view, axis)).chain([view.offset as usize, view.shape[last]]);
    stride(view, last) == 1 && starts.all(|start| start.is_multiple_of(len))
}

/// A dense, aligned copy of `view`, with zeros at the ends of its axes to make up `shape`.
fn padded_to(view: &View, shape: &[usize], float: Float, planner: Planner) -> Result<View> {
    let order: Vec<_> = (0..shape.len()).collect();
    let mut after: Vec<_> = shape.iter().zip(&view.shape).map(|(padded, extent)| padded - extent).collect();
    if view.shape == shape && view.is_dense(&order) && !(view.offset as usize).is_multiple_of(float.vector()) {
        // Without some padding, a dense view would stay where it is.
        after[0] = 1;
    }
    let padded = planner.arrange_padded(view, &order, &vec![0; shape.len()], &after)?;
    Ok(View { shape: shape.to_vec(), ..padded })
}

/// Whether the kernels' 32-bit offsets reach all of a tensor of this shape.
fn is_addressable(shape: &[usize]) -> bool {
    shape.iter().try_fold(1i32, |count, &extent| count.checked_mul(extent.try_into().ok()?)).is_some()
}
