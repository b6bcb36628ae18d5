//! Cutting tensors apart and joining them.

use super::prelude::*;
use crate::ops::Slice;

pub(super) fn slice(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let x = node.input(0)?;
    let starts = required("the list of starts", node.ints_from("starts", 1)?)?;
    let ends = required("the list of ends", node.ints_from("ends", 2)?)?;
    let axes = node.ints_from("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.known_ints(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "starts, ends, axes and steps differ in length"
    );
    let mut slice = Slice::whole(&b.ty(x).shape);
    for (index, axis) in axes_in(&axes, b.rank(x))?.into_iter().enumerate() {
        let (extent, step) = (slice.shape[axis] as i128, i128::from(steps[index]));
        ensure!(step != 0, "a step is zero");
        let from_start = |bound: i64| i128::from(bound) + if bound < 0 { extent } else { 0 };
        let (start, end) = (from_start(starts[index]), from_start(ends[index]));
        let (start, distance) = if step > 0 {
            (start.clamp(0, extent), end.clamp(0, extent) - start.clamp(0, extent))
        } else {
            let start = start.max(0).min(extent - 1);
            (start, start - end.max(-1).min(extent - 1))
        };
        let count = (distance.max(0) + step.abs() - 1) / step.abs();
        slice.starts[axis] = start.max(0) as usize;
        slice.steps[axis] = if count > 1 { step as isize } else { 1 };
        slice.shape[axis] = count as usize;
    }
    b.add(slice, &[x])
}

/// Every `step`-th element of `x` along `axis`, from `start`.
pub(super) fn strided(
    b: &mut Builder,
    x: ValueId,
    axis: usize,
    start: usize,
    step: isize,
    count: usize,
) -> Result<ValueId> {
    let mut slice = Slice::whole(&b.ty(x).shape);
    (slice.starts[axis], slice.steps[axis], slice.shape[axis]) = (start, if count > 1 { step } else { 1 }, count);
    b.add(slice, &[x])
}

pub(super) fn split(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let axis = node.axis(0, b.rank(x))?;
    let (extent, count) = (b.ty(x).shape[axis], node.output_count().max(1));
    let lengths = match node.ints_from("split", 1)?.filter(|lengths| !lengths.is_empty()) {
        Some(lengths) => sizes(&lengths)?,
        None => {
            let each = extent.div_ceil(count);
            (0..count).map(|part| extent.saturating_sub(part * each).min(each)).collect()
        }
    };
    pieces(b, x, axis, &lengths)
}

/// `x` cut along `axis` into pieces of these lengths.
pub(super) fn pieces(b: &mut Builder, x: ValueId, axis: usize, lengths: &[usize]) -> Result<Vec<ValueId>> {
    let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
    ensure!(b.ty(x).shape.get(axis) == Some(&total), "pieces of {lengths:?} don't make up axis {axis} of {}", b.ty(x));
    let mut end = 0;
    let piece = |&length: &usize| {
        end += length;
        b.narrow(x, axis, end - length, length)
    };
    lengths.iter().map(piece).collect()
}

pub(super) fn concat(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let mut parts = node.all_inputs()?;
    // Exporters start a cache as an empty tensor of any shape, and other runtimes accept it.
    if parts.iter().any(|&part| b.ty(part).elements() > 0) {
        parts.retain(|&part| b.ty(part).elements() > 0);
    }
    let axis = axis_in(required("attribute axis", node.int("axis")?)?, b.rank(parts[0]))?;
    b.concat(&parts, axis)
}
