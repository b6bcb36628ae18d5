//! Rotary position embeddings.

use super::attention::{as_given, by_token};
use super::prelude::*;
use crate::ops::{Gather, RotaryEmbedding};

pub(super) fn rotary_embedding(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [input, cosines, sines] = node.inputs()?;
    let x = by_token(b, input, || node.size("num_heads", None))?;
    let rotated = Some(node.size("rotary_embedding_dim", Some(0))?)
        .filter(|&size| size > 0)
        .map(Extent::from)
        .unwrap_or(b.symbolic_ty(x).shape[3]);
    ensure!(
        b.symbolic_ty(cosines).shape.last() == Some(&(rotated / 2)),
        "{} doesn't have an angle for each pair",
        b.symbolic_ty(cosines)
    );
    let result = rotate(b, x, [cosines, sines], node.optional(3), node.flag("interleaved", false)?)?;
    as_given(b, result, b.rank(input))
}

/// Turns the leading features of `x [B, S, H, D]` in pairs, by a table of cosines and one of sines.
/// `positions [B, S]` picks their rows; without it they are `[B, S, pairs]` already.
pub(super) fn rotate(
    b: &mut Builder,
    x: ValueId,
    tables: [ValueId; 2],
    positions: Option<ValueId>,
    interleaved: bool,
) -> Result<ValueId> {
    let [cosines, sines] = tables.map(|table| {
        let rows = positions.map_or(Ok(table), |positions| b.add(Gather { axis: 0 }, &[table, positions]))?;
        b.with_rank(rows, 3)
    });
    b.add(RotaryEmbedding { interleaved }, &[x, cosines?, sines?])
}
