//! Takes over the heavy tasks of a graph in f16 or 8-bit integers. What is declined here runs on a portable kernel.
//!
//! Whether a task is taken, and how its operands are laid out, is decided once for a family of shapes. Its problem is
//! then made for each instance.

mod attention;
mod product;

use std::sync::Arc;

use abreast_graph::{DataType, Extent, Instance, Size, Strided};
use abreast_hal::Result;
use abreast_kernels::{Label, Planner, Task, View};

use crate::operation::{Operation, VulkanDriver, Work};
use crate::ops::{Limits, Tiling, VECTOR};

/// A problem for each instance, and the views that it reads and then the one that it writes.
struct Taken {
    label: Label,
    problem_at: Box<dyn Fn(&Instance) -> Work + Send + Sync>,
    views: Vec<View>,
}

pub(crate) fn take(task: &Task, limits: &Arc<Limits>, planner: &mut Planner<impl VulkanDriver>) -> Result<bool> {
    let is_half = |output: &View| output.dtype == DataType::F16 && limits.matrices.is_some();
    let has_bytes = limits.matrices.as_ref().is_some_and(|matrices| matrices.integer_shape.is_some());
    let multiplies = |operand: &View| is_half(operand) || (operand.dtype.size() == 1 && has_bytes);
    match task {
        Task::MatMul(task) if multiplies(&task.a) => product::take_matmul(task, false, limits, planner),
        Task::GatedMatMul(task) if is_half(&task.a) => product::take_matmul(task, true, limits, planner),
        Task::Conv(task) if multiplies(&task.input) => product::take_conv(task, limits, planner),
        Task::Attention(task) if is_half(&task.output) => attention::take(task, limits, planner),
        _ => Ok(false),
    }
}

impl Taken {
    /// Adds the step, if the device has a method for it. `serves` says whether a tiling that is possible in the example
    /// is so in every instance.
    fn add(
        self,
        limits: &Arc<Limits>,
        serves: impl Fn(Tiling) -> bool,
        planner: &mut Planner<impl VulkanDriver>,
    ) -> Result<bool> {
        let Self { label, problem_at, views } = self;
        let is_in_range = |view: &View| reach(view) <= limits.buffer_range.min(i32::MAX as usize) / view.dtype.size();
        let example = problem_at(&Instance::example());
        let usual = example.operator().usual_methods(limits);
        let tiling = usual.first().and_then(|&method| example.operator().tiling(method, limits));
        if !tiling.is_some_and(serves) || !views.iter().all(is_in_range) {
            return Ok(false);
        }
        let limits = limits.clone();
        let make = move |instance: &Instance| Operation::new(problem_at(instance), &limits);

        // A descriptor starts where its storage does, which is aligned; each view's own start is a parameter.
        let from_start = |view: &View| view.with(Strided { offset: Extent::ZERO, ..view.layout.clone() });
        let storages: Vec<View> = views.iter().map(from_start).collect();
        let storages: Vec<&View> = storages.iter().collect();
        let (reads, writes) = storages.split_at(storages.len() - 1);
        planner.native(label, make, reads, writes)?;
        Ok(true)
    }
}

/// Whether the device allows this many groups along each axis.
fn allows_groups(limits: &Limits, groups: [Extent; 3]) -> bool {
    groups.into_iter().zip(limits.max_groups).all(|(count, limit)| count <= limit)
}

/// The distance between neighbours along an axis, or zero if it always has only one element.
fn step<S: Size>(view: &Strided<S>, axis: usize) -> S {
    let is_single = view.shape[axis].extent().is_always(1);
    S::from_extent(if is_single { Extent::ZERO } else { S::signed_extent(view.strides[axis]) })
}

/// The elements from the start of a view's storage to its end.
fn reach(view: &View) -> Extent {
    let spans = view.shape.iter().zip(&view.strides).map(|(&extent, &stride)| (extent - 1) * stride);
    spans.sum::<Extent>() + view.offset + 1
}

/// Whether shaders can always read it as aligned vectors along its last axis.
fn is_vectors(view: &View) -> bool {
    let last = view.shape.len() - 1;
    let mut starts = (0..last).map(|axis| step(&view.layout, axis)).chain([view.offset, view.shape[last]]);
    step(&view.layout, last).is_always(1) && starts.all(|start| start.is_always_multiple_of(vector_of(view)))
}

/// The elements of an operand in a vector: `f16`, or pairs of codes.
fn vector_of(view: &View) -> usize {
    VECTOR * 2 / view.dtype.size()
}

/// Whether the runs along the last axis that `axis` numbers don't overlap, as tensor addressing needs.
fn has_separate_rows(view: &View, axis: usize) -> bool {
    view.shape[axis].is_always(1) || view.strides[axis] >= view.shape[view.shape.len() - 1]
}
