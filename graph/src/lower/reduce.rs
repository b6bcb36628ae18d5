//! Reductions, running totals and ranking.

use super::prelude::*;
use super::shape::without_axes;
use crate::ops::{ArgReduce, Cumulative, GatherElements, SymbolicOp, TopK};

/// Reads the attributes that all reductions share, and applies `reduce`, which keeps the axes.
pub(super) fn over_axes(
    b: &mut Builder,
    node: &Call,
    reduce: impl FnOnce(&mut Builder, ValueId, &[usize]) -> Result<ValueId>,
) -> Result<ValueId> {
    let x = node.input(0)?;
    let mut axes = axes_in(&node.ints_from("axes", 1)?.unwrap_or_default(), b.rank(x))?;
    if axes.is_empty() && !node.flag("noop_with_empty_axes", false)? {
        axes.extend(0..b.rank(x));
    }
    axes.sort_unstable();
    let result = reduce(b, x, &axes)?;
    let result = b.cast_like(result, x)?;
    if node.flag("keepdims", true)? { Ok(result) } else { without_axes(b, result, &axes) }
}

pub(super) fn plain(b: &mut Builder, kind: Reduction, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    if axes.is_empty() { Ok(x) } else { b.reduce(kind, x, axes) }
}

/// `x` in a type in which roots and logarithms can be taken, and sums don't overflow early.
fn as_real(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    if b.dtype(x).is_float() { b.widen(x) } else { b.cast(x, DataType::F64) }
}

pub(super) fn l1(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let magnitude = b.add(Unary::Abs, &[x])?;
    plain(b, Reduction::Sum, magnitude, axes)
}

pub(super) fn sum_square(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let x = b.widen(x)?;
    let square = b.add(Binary::Mul, &[x, x])?;
    plain(b, Reduction::Sum, square, axes)
}

pub(super) fn l2(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let x = as_real(b, x)?;
    let total = sum_square(b, x, axes)?;
    b.add(Unary::Sqrt, &[total])
}

pub(super) fn log_sum(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let x = as_real(b, x)?;
    let total = plain(b, Reduction::Sum, x, axes)?;
    b.add(Unary::Log, &[total])
}

pub(super) fn log_sum_exp(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let x = as_real(b, x)?;
    // Shifting by an infinite maximum would make NaN of a result that is that infinity.
    let max = plain(b, Reduction::Max, x, axes)?;
    let magnitude = b.add(Unary::Abs, &[max])?;
    let finite = b.with_scalar(Binary::Less, magnitude, f64::INFINITY)?;
    let shift = b.keep_where(finite, max, 0.0)?;
    let shifted = b.add(Binary::Sub, &[x, shift])?;
    let exp = b.add(Unary::Exp, &[shifted])?;
    let log = log_sum(b, exp, axes)?;
    b.add(Binary::Add, &[log, shift])
}

pub(super) fn arg(b: &mut Builder, node: &Call, greatest: bool) -> Result<ValueId> {
    let x = node.input(0)?;
    let axis = node.axis(0, b.rank(x))?;
    let index = b.add(ArgReduce { axis, greatest, last: node.flag("select_last_index", false)? }, &[x])?;
    if node.flag("keepdims", true)? { Ok(index) } else { without_axes(b, index, &[axis]) }
}

pub(super) fn cumulative(b: &mut Builder, node: &Call, product: bool) -> Result<ValueId> {
    let x = node.input(0)?;
    let axis = axis_in(required("the axis", node.known_int(1)?)?, b.rank(x))?;
    let (exclusive, reverse) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    b.add(Cumulative { axis, product, exclusive, reverse }, &[x])
}

pub(super) fn top_k(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let axis = node.axis(-1, b.rank(x))?;
    let count = if node.opset() < 10 { node.size("k", None)?.into() } else { node.known_dim(1)? };
    let indices =
        b.add_symbolic(SymbolicOp::TopK(TopK { axis, count, greatest: node.flag("largest", true)? }), &[x])?;
    Ok(vec![b.add(GatherElements { axis }, &[x, indices])?, indices])
}
