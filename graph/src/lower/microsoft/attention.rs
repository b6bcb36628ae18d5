//! The fused attention of optimised encoders and decoders.

use super::refuse_beyond;
use crate::lower::attention::{Mask, SWAP_TOKENS_AND_HEADS, after_past, as_given, attend, by_token};
use crate::lower::prelude::*;
use crate::lower::rotary::rotate;
use crate::lower::slice::pieces;
use crate::lower::{linear, pad};
use crate::ops::{Combine, ScatterElements};

fn split_heads(b: &mut Builder, node: &Call, x: ValueId) -> Result<ValueId> {
    by_token(b, x, || node.size("num_heads", None))
}

/// What Attention and MultiHeadAttention do alike, from `[q, k, v]` by token. Gives the result and the next cache.
fn masked(
    b: &mut Builder,
    node: &Call,
    [q, k, v]: [ValueId; 3],
    past: [Option<ValueId>; 2],
    padding: Option<ValueId>,
) -> Result<[ValueId; 3]> {
    let new_keys = b.extents::<4>(k)?[1];
    let ((k, present_key), (v, present_value)) = (after_past(b, k, past[0])?, after_past(b, v, past[1])?);
    let (mut mask, batch) = (Mask::new(b, q, k)?, b.ty(q).shape[0]);
    if let Some(padding) = padding {
        let valid = match b.ty(padding).shape[..] {
            [count] if count == batch => mask.within(b, padding)?,
            [items, keys] | [items, _, keys] => {
                let flags = b.reshape(padding, &[items, 1, b.ty(padding).elements() / (items * keys).max(1), keys])?;
                b.with_scalar(Binary::Greater, flags, 0.0)?
            }
            _ => return Err(unsupported!("a padding mask of {}", b.ty(padding))),
        };
        mask.allow(b, valid, node.float_or("mask_filter_value", -10000.0)?.into())?;
    }
    if let Some(bias) = node.optional(5) {
        mask.add(b, bias)?;
    }
    let offset = b.scalar(DataType::I64, (mask.keys - new_keys) as f64)?;
    mask.window(b, offset, None, node.flag("unidirectional", false)?.then_some(0))?;
    let (result, _) = attend(b, node, [q, k, v], &mask, None)?;
    Ok([as_given(b, result, 3)?, present_key, present_value])
}

/// Attention with its own projections.
pub(super) fn attention(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    refuse_beyond(node, 6, &["num_heads", "scale", "mask_filter_value", "qkv_hidden_sizes", "unidirectional"])?;
    let [x, weights] = node.inputs()?;
    let projected = linear::numpy_matmul(b, x, weights)?;
    let projected = b.with_optional(Binary::Add, projected, node.optional(2))?;
    let widths = node.sizes("qkv_hidden_sizes")?.unwrap_or(vec![b.extents::<3>(projected)?[2] / 3; 3]);
    let [q, k, v] = pieces(b, projected, 2, &widths)?[..] else {
        return Err(invalid!("qkv_hidden_sizes must have three entries"));
    };
    let [q, k, v] = [q, k, v].map(|x| split_heads(b, node, x));
    let [past_key, past_value] = [0, 1].map(|half| node.optional(4).map(|past| b.select(past, 0, half)).transpose());
    let [result, key, value] = masked(b, node, [q?, k?, v?], [past_key?, past_value?], node.optional(3))?;
    if !node.wants_output(1) {
        return Ok(vec![result]);
    }
    let halves = [b.unsqueeze(key, 0)?, b.unsqueeze(value, 0)?];
    Ok(vec![result, b.concat(&halves, 0)?])
}

pub(super) fn multi_head(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    refuse_beyond(node, 8, &["num_heads", "scale", "mask_filter_value", "unidirectional"])?;
    let (mut qkv, mut bias_start) =
        (node.inputs::<3>().map_err(|_| unsupported!("packing queries, keys and values together"))?, 0);
    for x in &mut qkv {
        // Keys and values that come by head are a cache, which has had its bias.
        if let (Some(bias), &[_, _, width]) = (node.optional(3), &b.ty(*x).shape[..]) {
            let own = b.narrow(bias, 0, bias_start, width)?;
            (*x, bias_start) = (b.add(Binary::Add, &[*x, own])?, bias_start + width);
        }
        *x = split_heads(b, node, *x)?;
    }
    masked(b, node, qkv, [node.optional(6), node.optional(7)], node.optional(4)).map(Vec::from)
}

/// A decoder's attention. Each item of the batch has its own length, at which its new tokens join the cache.
pub(super) fn group_query(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let known = [
        "num_heads",
        "kv_num_heads",
        "scale",
        "softcap",
        "do_rotary",
        "rotary_interleaved",
        "local_window_size",
        "causal",
    ];
    refuse_beyond(node, 11, &known)?;
    let (heads, groups) = (node.size("num_heads", None)?, node.size("kv_num_heads", None)?);
    let [mut q, mut k, v] = match (node.optional(1), node.optional(2)) {
        (Some(k), Some(v)) => {
            [by_token(b, node.input(0)?, || Ok(heads))?, by_token(b, k, || Ok(groups))?, by_token(b, v, || Ok(groups))?]
        }
        _ => {
            let packed = by_token(b, node.input(0)?, || Ok(heads.saturating_add(groups.saturating_mul(2))))?;
            let parts = pieces(b, packed, 2, &[heads, groups, groups])?;
            [parts[0], parts[1], parts[2]]
        }
    };
    let (tokens, total) = (b.extents::<4>(q)?[1], node.known_size(6)?);
    // A first prompt starts at zero, and is padded on the right.
    let last = b.cast(node.input(5)?, DataType::I64)?;
    let start = if tokens == total {
        b.scalar(DataType::I64, 0.0)?
    } else {
        b.with_scalar(Binary::Sub, last, tokens as f64 - 1.0)?
    };
    let operands = [b.along(start, 0, 2)?, b.iota(tokens, 1, 2)?];
    let positions = b.add(Binary::Add, &operands)?;
    if node.flag("do_rotary", false)? {
        let (tables, interleaved) = ([node.input(7)?, node.input(8)?], node.flag("rotary_interleaved", false)?);
        for x in [&mut q, &mut k] {
            *x = rotate(b, *x, tables, node.optional(9).or(Some(positions)), interleaved)?;
        }
    }
    let present =
        [into_cache(b, k, node.optional(3), positions, total)?, into_cache(b, v, node.optional(4), positions, total)?];
    let [k, v] = present.map(|cache| {
        let used = b.narrow(cache, 2, 0, total)?;
        b.transpose(used, &SWAP_TOKENS_AND_HEADS)
    });
    let (k, v) = (k?, v?);

    let mut mask = Mask::new(b, q, k)?;
    if let Some(bias) = node.optional(10) {
        mask.add(b, bias)?;
    }
    let lengths = b.with_scalar(Binary::Add, last, 1.0)?;
    let valid = mask.within(b, lengths)?;
    mask.allow(b, valid, f64::NEG_INFINITY)?;
    // The window's size counts the query's own token.
    let before = node.int("local_window_size")?.filter(|&size| size > 0).map(|size| size - 1);
    mask.window(b, start, before, node.flag("causal", true)?.then_some(0))?;
    let (result, _) = attend(b, node, [q, k, v], &mask, None)?;
    Ok(vec![as_given(b, result, 3)?, present[0], present[1]])
}

/// The cache `[B, G, at least total, D]` with `new [B, S, G, D]` written at `positions [B or 1, S]`.
fn into_cache(
    b: &mut Builder,
    new: ValueId,
    past: Option<ValueId>,
    positions: ValueId,
    total: usize,
) -> Result<ValueId> {
    let new = b.transpose(new, &SWAP_TOKENS_AND_HEADS)?;
    let past = past.map_or_else(|| b.narrow(new, 2, 0, 0), Ok)?;
    let roomy = pad::to_extent(b, past, 2, total.max(b.extents::<4>(past)?[2]), 0.0)?;
    let [items, tokens] = b.extents(positions)?;
    let targets = b.reshape(positions, &[items, 1, tokens, 1])?;
    let targets = b.expand(targets, &b.shape(new))?;
    b.add(ScatterElements { axis: 2, combine: Combine::Replace }, &[roomy, targets, new])
}

pub(super) fn rotary_embedding(b: &mut Builder, node: &Call) -> Result<ValueId> {
    refuse_beyond(node, 4, &["num_heads", "rotary_embedding_dim", "interleaved"])?;
    let [input, mut positions, cosines, sines] = node.inputs()?;
    let ([_, pairs], width) = (b.extents(cosines)?, b.ty(input).shape.last().copied().unwrap_or(0));
    let x = by_token(b, input, || {
        Ok(Some(node.size("num_heads", Some(0))?).filter(|&heads| heads > 0).unwrap_or(width / (2 * pairs).max(1)))
    })?;
    // One number is the position of the first token.
    if b.ty(positions).elements() == 1 {
        let operands = [b.reshape(positions, &[1, 1])?, b.iota(b.ty(x).shape[1], 1, 2)?];
        positions = b.add(Binary::Add, &operands)?;
    }
    let result = rotate(b, x, [cosines, sines], Some(positions), node.flag("interleaved", false)?)?;
    as_given(b, result, b.rank(input))
}
