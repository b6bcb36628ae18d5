//! Takes over the heavy tasks of a graph. What is declined here runs on a portable kernel.
//!
//! Whether a task is taken, and how its operands are laid out, is decided once for a family of shapes. Its problem is
//! then made for each instance.

mod attention;
mod conv;
mod linear;
mod matmul;
mod recurrent;
mod volume;

use abreast_graph::{DataType, Extent, Instance, Size, Strided};
use abreast_hal::Result;
use abreast_kernels::{self as kernels, Driver, Task, View};

use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::codes;
use crate::ops::layer_norm::{LayerNorm, MOST_VECTORS};
use crate::program::Float;

type Planner<'a, 'b, D> = &'a mut kernels::Planner<'b, D>;

/// Ampere, the first with asynchronous copies and the matrix instruction used here.
pub(crate) const OLDEST_ARCHITECTURE: u32 = 80;

pub(crate) fn take(task: &Task, limits: Limits, planner: Planner<impl Driver<Native = Operation>>) -> Result<bool> {
    match task {
        _ if limits.architecture < OLDEST_ARCHITECTURE => Ok(false),
        Task::MatMul(task) => matmul::take(task, false, limits, planner),
        Task::GatedMatMul(task) => matmul::take(task, true, limits, planner),
        Task::Conv(task) if task.strides.len() == 3 => volume::take(task, limits, planner),
        Task::Conv(task) => conv::take(task, limits, planner),
        Task::PackedMatMul(task) => linear::take(task, limits, planner),
        Task::Attention(task) => attention::take(task, limits, planner),
        Task::Decode(task) => attention::take_decode(task, limits, planner),
        Task::Recurrent(task) => recurrent::take(task, limits, planner),
        Task::LayerNorm(task) => take_layer_norm(task, limits, planner),
    }
}

fn take_layer_norm(
    task: &kernels::LayerNorm,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let kernels::LayerNorm { input, residual, scale, bias, output, quantized, .. } = task;
    let (Some(float), Some(width)) = (float_of(input), input.shape[1].constant()) else { return Ok(false) };
    let reads: Vec<_> = [input].into_iter().chain(residual).chain(scale).chain(bias).collect();
    // A warp takes a row at least, which rows of a few vectors would leave idle.
    let suits = (8..=MOST_VECTORS).contains(&(width / float.vector()))
        && quantized.iter().all(|(view, _)| codes::are_possible(view.dtype, &limits));
    let writes: Vec<_> = output.iter().chain(quantized.iter().map(|(view, _)| view)).collect();
    if !suits || !reads.iter().chain(&writes).all(|view| has_runs(&view.layout, float.vector())) {
        return Ok(false);
    }
    let one_row = LayerNorm {
        float,
        rows: 1,
        width,
        residual: residual.is_some(),
        scale: scale.is_some(),
        bias: bias.is_some(),
        output: output.is_some(),
        quantized: quantized.as_ref().map(|&(_, codes)| codes),
        epsilon: task.epsilon,
        subtracts_mean: !task.rms,
        weights_are_constant: scale.iter().chain(bias).all(|view| planner.is_constant(view)),
    };
    let rows = input.shape[0];
    let make = move |instance: &Instance| Operation::new(LayerNorm { rows: instance.size(rows), ..one_row }, limits);
    planner.native("layer norm", make, &reads, &writes)?;
    Ok(true)
}

fn float_of(view: &View) -> Option<Float> {
    float_type(view.dtype)
}

fn float_type(dtype: DataType) -> Option<Float> {
    match dtype {
        DataType::F16 => Some(Float::F16),
        DataType::BF16 => Some(Float::Bf16),
        DataType::F32 => Some(Float::F32),
        _ => None,
    }
}

/// The elements of a view's type in the widest access, 16 bytes.
fn vector_of(view: &View) -> usize {
    16 / view.dtype.size()
}

/// Zero along an axis whose extent is always 1.
fn stride<S: Size>(view: &Strided<S>, axis: usize) -> S {
    let is_single = view.shape[axis].extent().is_always(1);
    S::from_extent(if is_single { Extent::ZERO } else { S::signed_extent(view.strides[axis]) })
}

/// Whether the last axis is always contiguous, and every row whole runs of `len` elements, each aligned to its size.
fn has_runs<S: Size>(view: &Strided<S>, len: usize) -> bool {
    let last = view.shape.len() - 1;
    let mut starts = (0..last).map(|axis| stride(view, axis)).chain([view.offset, view.shape[last]]);
    stride(view, last).extent().is_always(1) && starts.all(|start| start.extent().is_always_multiple_of(len))
}

/// A dense, aligned copy of `view`, with zeros at the ends of its axes to make up `shape`.
fn padded_to(view: &View, shape: &[Extent], planner: Planner<impl Driver<Native = Operation>>) -> Result<View> {
    let order: Vec<_> = (0..shape.len()).collect();
    let mut after: Vec<_> = shape.iter().zip(&view.shape).map(|(&padded, &extent)| padded - extent).collect();
    let grows = after.iter().any(|added| !added.is_always(0));
    if !grows && view.is_dense(&order) && !view.offset.is_always_multiple_of(vector_of(view)) {
        // Without some padding, a dense view would stay where it is.
        after[0] = Extent::ONE;
    }
    Ok(planner.arrange_padded(view, &order, &vec![Extent::ZERO; shape.len()], &after)?.as_row_major(shape))
}

/// Whether the kernels' 32-bit offsets reach all of a tensor of this shape.
fn is_addressable(shape: &[Extent]) -> bool {
    shape.iter().product::<Extent>() <= i32::MAX as usize
}
