//! Takes over the heavy tasks of a graph in f16. What is declined here runs on a portable kernel.

mod attention;
mod product;

use abreast_graph::DataType;
use abreast_hal::Result;
use abreast_kernels::{self as kernels, Task, View};

use crate::driver::Gpu;
use crate::operation::{Operation, Work};
use crate::ops::VECTOR;

type Planner<'a, 'b> = &'a mut kernels::Planner<'b, Gpu>;

/// A problem, and the views that it reads and then the one that it writes.
struct Taken {
    label: String,
    problem: Work,
    views: Vec<View>,
}

pub(crate) fn take(gpu: &Gpu, task: &Task, planner: Planner) -> Result<bool> {
    let is_half = |output: &View| output.dtype == DataType::F16 && gpu.limits.matrices.is_some();
    let taken = match task {
        Task::MatMul(task) if is_half(&task.output) => product::of_matmul(task, planner)?,
        Task::Conv(task) if is_half(&task.output) => product::of_conv(task, planner)?,
        Task::Attention(task) if is_half(&task.output) => attention::of(task),
        _ => None,
    };
    let Some(Taken { label, problem, views }) = taken else { return Ok(false) };
    let is_in_range = |view: &View| reach(view) <= gpu.limits.buffer_range.min(i32::MAX as usize) / 2;
    if problem.operator().usual_methods(&gpu.limits).is_empty() || !views.iter().all(is_in_range) {
        return Ok(false);
    }
    let operation = Operation::new(problem, &gpu.limits);

    // A descriptor starts where its storage does, which is aligned; each view's own start is a parameter.
    let storages: Vec<View> = views.into_iter().map(|view| View { offset: 0, ..view }).collect();
    let storages: Vec<&View> = storages.iter().collect();
    let (reads, writes) = storages.split_at(storages.len() - 1);
    planner.native(&label, operation, reads, writes)?;
    Ok(true)
}

/// The distance between neighbours along an axis, or zero if it has only one element.
fn step(view: &View, axis: usize) -> usize {
    if view.shape[axis] > 1 { view.strides[axis] as usize } else { 0 }
}

/// The elements from the start of a view's storage to its end.
fn reach(view: &View) -> usize {
    (0..view.shape.len()).map(|axis| (view.shape[axis] - 1) * step(view, axis)).sum::<usize>()
        + view.offset as usize
        + 1
}

/// Whether shaders can read it as aligned vectors along its last axis.
fn is_vectors(view: &View) -> bool {
    let last = view.shape.len() - 1;
    let bits = (0..last).fold(view.offset as usize | view.shape[last], |bits, axis| bits | step(view, axis));
    step(view, last) == 1 && bits.is_multiple_of(VECTOR)
}
