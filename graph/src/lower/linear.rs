//! Matrix products.

use super::prelude::*;
use super::shape::without_axes;
use crate::tensor::broadcasts_to;

pub(super) fn numpy_matmul(b: &mut Builder, x: ValueId, y: ValueId) -> Result<ValueId> {
    as_matrices(b, x, y, |b, x, y| b.matmul(x, y, false, false))
}

/// Applies `product` by NumPy's rule: a vector is a row on the left and a column on the right, and
/// its axis leaves the result. `product` is given operands of one rank.
pub(super) fn as_matrices(
    b: &mut Builder,
    x: ValueId,
    y: ValueId,
    product: impl FnOnce(&mut Builder, ValueId, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    ensure!(b.rank(x) > 0 && b.rank(y) > 0, "a scalar has no matrix product");
    let rank = b.rank(x).max(b.rank(y)).max(2);
    let column = if b.rank(y) == 1 { b.unsqueeze(y, 1)? } else { y };
    let (left, right) = (b.with_rank(x, rank)?, b.with_rank(column, rank)?);
    let result = product(b, left, right)?;
    let added = [(x, rank - 2), (y, rank - 1)].into_iter().filter(|(operand, _)| b.rank(*operand) == 1);
    without_axes(b, result, &added.map(|(_, axis)| axis).collect::<Vec<_>>())
}

pub(super) fn gemm(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, y] = node.inputs()?;
    ensure!(b.rank(y) == 2, "{} must be a matrix", b.symbolic_ty(y));
    let (transpose_a, transpose_b) = (node.flag("transA", false)? && b.rank(x) > 1, node.flag("transB", false)?);
    let product = as_matrices(b, x, y, |b, x, y| b.matmul(x, y, transpose_a, transpose_b))?;
    let product = b.scaled(product, node.float_or("alpha", 1.0)?.into())?;
    let beta = node.float_or("beta", 1.0)?;
    let Some(bias) = node.optional(2).filter(|_| beta != 0.0) else { return Ok(product) };
    ensure!(
        broadcasts_to(&b.symbolic_ty(bias).shape, &b.symbolic_ty(product).shape),
        "{} doesn't broadcast to {}",
        b.symbolic_ty(bias),
        b.symbolic_ty(product)
    );
    let bias = b.scaled(bias, beta.into())?;
    b.add(Binary::Add, &[product, bias])
}
