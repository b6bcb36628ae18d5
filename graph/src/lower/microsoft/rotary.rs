//! RotaryEmbedding, whose inputs and defaults differ from those of ONNX's own.

use super::{ignore, is_on};
use crate::lower::attention::{as_given, by_token};
use crate::lower::prelude::*;
use crate::lower::rotary::rotate;

pub(super) fn rotary_embedding(b: &mut Builder, node: &Call) -> Result<ValueId> {
    // Both concern extending the tables for a longer sequence, which ONNX Runtime never does.
    ignore(node, &["scale", "is_packed_batching"]);
    let [input, mut positions, cosines, sines] = node.inputs()?;
    let pairs = match node.size("rotary_embedding_dim", Some(0))? {
        0 => b.dims_of_rank::<2>(cosines)?[1],
        rotated => (rotated / 2).into(),
    };
    let heads = match node.size("num_heads", Some(0))? {
        0 => b.symbolic_ty(input).shape.last().map_or(0, |&width| (width / (pairs * 2).max(1)).fix()),
        heads => heads,
    };
    let x = by_token(b, input, || Ok(heads))?;
    if b.elements(positions) == 1 {
        positions = counting_from_first(b, positions, b.symbolic_ty(x).shape[1])?;
    }
    let [rows, _] = b.dims_of_rank(cosines)?;
    // ONNX Runtime steps through a wider table in rows of `pairs` too, so it doesn't take the table's first columns.
    let tables = [leading(b, cosines, [rows, pairs])?, leading(b, sines, [rows, pairs])?];
    let result = rotate(b, x, tables, Some(positions), is_on(node, "interleaved")?)?;
    as_given(b, result, b.rank(input))
}

/// The positions `[1, tokens]` that count up from the first element of `positions`.
pub(super) fn counting_from_first(b: &mut Builder, positions: ValueId, tokens: Extent) -> Result<ValueId> {
    let operands = [leading(b, positions, [Extent::ONE; 2])?, b.iota(tokens, 1, 2)?];
    b.add(Binary::Add, &operands)
}

/// A matrix of the elements that come first in `x`, whatever its shape.
pub(super) fn leading(b: &mut Builder, x: ValueId, shape: [Extent; 2]) -> Result<ValueId> {
    if b.symbolic_ty(x).shape[..] == shape {
        return Ok(x);
    }
    let (count, available) = (shape[0] * shape[1], b.elements(x));
    ensure!(count <= available, "{} has too few elements to be read as {shape:?}", b.symbolic_ty(x));
    let flat = b.reshape_to(x, &[available])?;
    let first = b.narrow(flat, 0, 0, count)?;
    b.reshape_to(first, &shape)
}
