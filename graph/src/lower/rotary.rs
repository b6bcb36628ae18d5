//! Rotary position embeddings.

use super::attention::{as_given, by_token};
use super::prelude::*;
use super::slice::strided;
use crate::ops::Gather;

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
    let [batch, tokens, heads, depth] = b.dims_of_rank(x)?;
    let [cosine, sine] = tables.map(|table| {
        let rows = positions.map_or(Ok(table), |positions| b.add(Gather { axis: 0 }, &[table, positions]))?;
        b.unsqueeze(rows, 2)
    });
    let (cosine, sine) = (cosine?, sine?);
    let [_, _, _, half] = b.dims_of_rank(cosine)?;
    let (second_start, step, pair_axis) = if interleaved { (Extent::ONE, 2, 4) } else { (half, 1, 3) };
    let (first, second) = (strided(b, x, 3, 0, step, half)?, strided(b, x, 3, second_start, step, half)?);
    let mut combined = |op, first_factor, second_factor| {
        let terms = [b.add(Binary::Mul, &[first, first_factor])?, b.add(Binary::Mul, &[second, second_factor])?];
        let total = b.add(op, &terms)?;
        b.unsqueeze(total, pair_axis)
    };
    let pairs = [combined(Binary::Sub, cosine, sine)?, combined(Binary::Add, sine, cosine)?];
    let pairs = b.concat(&pairs, pair_axis)?;
    let turned = b.reshape_to(pairs, &[batch, tokens, heads, half * 2])?;
    let rest = b.narrow(x, 3, half * 2, depth.saturating_sub(half * 2))?;
    b.concat(&[turned, rest], 3)
}
