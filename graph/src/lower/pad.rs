//! Padding and cropping.

use super::prelude::*;
use crate::ops::{Pad, PadMode};

pub(super) fn pad(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let x = node.input(0)?;
    let pads = required("the list of pads", node.ints_from("pads", 1)?)?;
    let axes = match node.known_ints(3)? {
        Some(axes) => axes_in(&axes, b.rank(x))?,
        None => (0..b.rank(x)).collect(),
    };
    ensure!(pads.len() == 2 * axes.len(), "{pads:?} is not two pads for each of {} axes", axes.len());
    let mode = match node.text_or("mode", "constant")? {
        "constant" => PadMode::Constant,
        "reflect" => PadMode::Reflect,
        "edge" => PadMode::Edge,
        "wrap" => PadMode::Wrap,
        other => return Err(unsupported!("mode {other:?}")),
    };
    let value = match node.optional(2).filter(|&value| b.ty(value).elements() > 0) {
        Some(value) => b.reshape(value, &[])?,
        None => b.scalar(b.dtype(x), node.float_or("value", 0.0)?.into())?,
    };
    let amounts = axes.iter().enumerate().map(|(index, &axis)| (axis, pads[index], pads[index + axes.len()]));
    pad_or_crop(b, x, value, mode, amounts)
}

/// Adds so many elements before and after each listed axis, or removes them where the amount is negative.
fn pad_or_crop(
    b: &mut Builder,
    mut x: ValueId,
    value: ValueId,
    mode: PadMode,
    amounts: impl IntoIterator<Item = (usize, i64, i64)>,
) -> Result<ValueId> {
    let mut pad = Pad { mode, before: vec![0; b.rank(x)], after: vec![0; b.rank(x)] };
    for (axis, before, after) in amounts {
        let cut = |amount: i64| amount.min(0).unsigned_abs() as usize;
        let left = b.ty(x).shape[axis].checked_sub(cut(before).saturating_add(cut(after)));
        x = b.narrow(
            x,
            axis,
            cut(before),
            left.ok_or_else(|| invalid!("the pads remove more than all of axis {axis}"))?,
        )?;
        (pad.before[axis], pad.after[axis]) = (before.max(0) as usize, after.max(0) as usize);
    }
    b.add(pad, &[x, value])
}

/// `x` with `fill` added before and after one axis, or elements removed where an amount is negative.
pub(super) fn along(b: &mut Builder, x: ValueId, axis: usize, before: i64, after: i64, fill: f64) -> Result<ValueId> {
    let value = b.scalar(b.dtype(x), fill)?;
    pad_or_crop(b, x, value, PadMode::Constant, [(axis, before, after)])
}

/// `x` cut, or padded with `fill`, at the end of one axis to `extent`.
pub(super) fn to_extent(b: &mut Builder, x: ValueId, axis: usize, extent: usize, fill: f64) -> Result<ValueId> {
    along(b, x, axis, 0, extent as i64 - b.ty(x).shape[axis] as i64, fill)
}

pub(super) fn center_crop_pad(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let (x, extents) = (node.input(0)?, node.known_sizes(1)?);
    let shape = b.shape(x);
    let axes = match node.ints("axes")? {
        Some(axes) => axes_in(axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    ensure!(axes.len() == extents.len(), "{extents:?} is not one extent for each of {} axes", axes.len());
    let amounts = axes.into_iter().zip(extents).map(|(axis, extent)| {
        let change = extent as i64 - shape[axis] as i64;
        (axis, change / 2, change - change / 2)
    });
    let zero = b.scalar(b.dtype(x), 0.0)?;
    pad_or_crop(b, x, zero, PadMode::Constant, amounts)
}
