//! Cutting tensors apart and joining them.

use super::call::dims;
use super::prelude::*;
use crate::ops::{Slice, SymbolicOp};

pub(super) fn slice(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let x = node.input(0)?;
    let starts = required("the list of starts", node.extents_from("starts", 1)?)?;
    let ends = required("the list of ends", node.extents_from("ends", 2)?)?;
    let axes = node.ints_from("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.known_ints(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "starts, ends, axes and steps differ in length"
    );
    let mut slice = Slice::whole(&b.symbolic_ty(x).shape);
    for (index, axis) in axes_in(&axes, b.rank(x))?.into_iter().enumerate() {
        ensure!(steps[index] != 0, "a step is zero");
        // No axis is this long, and within it nothing below can overflow.
        let limit = Extent::from(1 << 60);
        let (extent, step) = (slice.shape[axis], Extent::signed(steps[index]).clamp(-limit, limit));
        let from_start = |bound: Extent| if bound < 0 { within(bound, -limit, limit) + extent } else { bound };
        let (start, end) = (from_start(starts[index]), from_start(ends[index]));
        let (start, distance) = if step > 0 {
            let start = within(start, Extent::ZERO, extent);
            (start, within(end, Extent::ZERO, extent) - start)
        } else {
            let start = within(start, Extent::ZERO, extent - 1);
            (start, start - within(end, -Extent::ONE, extent - 1))
        };
        let count = if distance > 0 { distance.div_ceil(step.abs()) } else { Extent::ZERO };
        slice.starts[axis] = if start < 0 { Extent::ZERO } else { start };
        slice.steps[axis] = if step == 1 || count <= 1 { 1 } else { step.fix_signed() as isize };
        slice.shape[axis] = count;
    }
    b.add_symbolic(SymbolicOp::Slice(slice), &[x])
}

/// A bound, brought into a range. Comparing keeps its formula simple, so that equal lengths are seen to be equal.
fn within(bound: Extent, low: Extent, high: Extent) -> Extent {
    let raised = if bound < low { low } else { bound };
    if raised > high { high } else { raised }
}

/// Every `step`-th element of `x` along `axis`, from `start`.
pub(super) fn strided(
    b: &mut Builder,
    x: ValueId,
    axis: usize,
    start: impl Size,
    step: isize,
    count: impl Size,
) -> Result<ValueId> {
    let step = if step == 1 || count.extent() <= 1 { 1 } else { step };
    let mut slice = Slice::whole(&b.symbolic_ty(x).shape);
    (slice.starts[axis], slice.steps[axis], slice.shape[axis]) = (start.extent(), step, count.extent());
    b.add_symbolic(SymbolicOp::Slice(slice), &[x])
}

pub(super) fn split(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let axis = node.axis(0, b.rank(x))?;
    let (extent, count) = (b.symbolic_ty(x).shape[axis], node.output_count().max(1));
    let lengths = match node.extents_from("split", 1)?.filter(|lengths| !lengths.is_empty()) {
        Some(lengths) => dims(lengths)?,
        None => {
            let each = extent.div_ceil(count);
            (0..count).map(|part| within(extent - each * part, Extent::ZERO, each)).collect()
        }
    };
    pieces(b, x, axis, &lengths)
}

/// `x` cut along `axis` into pieces of these lengths.
pub(super) fn pieces(b: &mut Builder, x: ValueId, axis: usize, lengths: &[impl Size]) -> Result<Vec<ValueId>> {
    let lengths = extents(lengths);
    let total: Extent = lengths.iter().sum();
    ensure!(
        b.symbolic_ty(x).shape.get(axis) == Some(&total),
        "pieces of {lengths:?} don't make up axis {axis} of {}",
        b.symbolic_ty(x)
    );
    let mut end = Extent::ZERO;
    let piece = |&length: &Extent| {
        end += length;
        b.narrow(x, axis, end - length, length)
    };
    lengths.iter().map(piece).collect()
}

pub(super) fn concat(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let mut parts = node.all_inputs()?;
    // Exporters start a cache as an empty tensor of any shape, and other runtimes accept it.
    if parts.iter().any(|&part| b.elements(part) > 0) {
        parts.retain(|&part| b.elements(part) > 0);
    }
    let axis = axis_in(required("attribute axis", node.int("axis")?)?, b.rank(parts[0]))?;
    b.concat(&parts, axis)
}
