//! GroupQueryAttention: a decoder's attention, with its KV cache and its rotary embedding.

use super::rotary::{counting_from_first, leading};
use super::{ignore, is_on, refuse_features, refuse_inputs, refuse_past_without_present};
use crate::lower::attention::{SWAP_TOKENS_AND_HEADS, Visibility, as_given, attend, by_token, for_each_item};
use crate::lower::pad;
use crate::lower::prelude::*;
use crate::lower::rotary::rotate;
use crate::lower::slice::pieces;
use crate::ops::{CacheAppend, Mask};

/// Each item of the batch has its own length, at which its new tokens join the cache.
pub(super) fn group_query(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    refuse_unsupported(node)?;
    let [q, k, v] = queries_keys_and_values(b, node)?;
    if b.elements(k) > 0 {
        refuse_past_without_present(b, node, 3)?;
    }
    let (tokens, total) = (b.dims_of_rank::<4>(q)?[1], node.known_dim(6)?);
    // A first prompt starts at zero, and is padded on the right.
    let is_first_prompt = tokens == total;
    let last = b.cast(node.input(5)?, DataType::I64)?;
    let start = match is_first_prompt {
        true => b.scalar(DataType::I64, 0.0)?,
        false => b.with_number(Binary::Sub, last, tokens - 1)?,
    };
    let start = for_each_item(b, start)?;
    let operands = [b.along(start, 0, 2)?, b.iota(tokens, 1, 2)?];
    let positions = b.add(Binary::Add, &operands)?;
    let [q, k] = rotated(b, node, [q, k], positions, is_first_prompt)?;

    let present =
        [into_cache(b, k, node.optional(3), start, total)?, into_cache(b, v, node.optional(4), start, total)?];
    let [k, v] = present.map(|cache| {
        let used = b.narrow(cache, 2, 0, total)?;
        b.transpose(used, &SWAP_TOKENS_AND_HEADS)
    });
    let qkv = [q, k?, v?];

    let mut mask = Mask::new(b, q, qkv[1])?;
    if let Some(bias) = node.optional(10) {
        mask.add(b, bias)?;
    }
    let visibility = Visibility {
        offsets: Some(start),
        // The window's size counts the query's own token.
        before: node.int("local_window_size")?.filter(|&size| size >= 0).map(|size| size - 1),
        after: node.flag("causal", true)?.then_some(0),
        key_lengths: Some(b.with_scalar(Binary::Add, last, 1.0)?),
        sinks: sinks(b, node)?,
    };
    let (result, _) = attend(b, node, qkv, &mask, visibility, None)?;
    Ok(vec![as_given(b, result, 3)?, present[0], present[1]])
}

fn refuse_unsupported(node: &Call) -> Result<()> {
    for name in ["k_quant_type", "v_quant_type"] {
        if node.text_or(name, "NONE")? != "NONE" {
            return Err(unsupported!("attribute {name:?}"));
        }
    }
    refuse_features(node, &["kv_cache_bit_width", "sliding_window_cache", "qk_output"])?;
    refuse_inputs(node, 12, &["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"])?;
    // They apply only with the weights that were just refused.
    ignore(node, &["qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    if node.wants_output(3) { Err(unsupported!("output \"output_qk\"")) } else { Ok(()) }
}

/// All three by token, whether they are given apart or packed into the first input.
fn queries_keys_and_values(b: &mut Builder, node: &Call) -> Result<[ValueId; 3]> {
    let (heads, groups) = (node.size("num_heads", None)?, node.size("kv_num_heads", None)?);
    if node.optional(1).is_none() && node.optional(2).is_none() {
        let packed = by_token(b, node.input(0)?, || Ok(heads.saturating_add(groups.saturating_mul(2))))?;
        let parts = pieces(b, packed, 2, &[heads, groups, groups])?;
        return Ok([parts[0], parts[1], parts[2]]);
    }
    let [q, k, v] = node.inputs()?;
    Ok([by_token(b, q, || Ok(heads))?, by_token(b, k, || Ok(groups))?, by_token(b, v, || Ok(groups))?])
}

/// The queries and keys after the rotary embedding, if the node has one. Position ids replace `in_cache`.
fn rotated(
    b: &mut Builder,
    node: &Call,
    mut queries_and_keys: [ValueId; 2],
    in_cache: ValueId,
    is_first_prompt: bool,
) -> Result<[ValueId; 2]> {
    let interleaved = is_on(node, "rotary_interleaved")?;
    if !is_on(node, "do_rotary")? {
        return Ok(queries_and_keys);
    }
    let [batch, tokens, _, _] = b.dims_of_rank(queries_and_keys[0])?;
    let positions = match node.optional(9) {
        // The schema says that a first prompt uses only the first id.
        Some(ids) if is_first_prompt => counting_from_first(b, ids, tokens)?,
        Some(ids) => leading(b, ids, [batch, tokens])?,
        None => in_cache,
    };
    for x in &mut queries_and_keys {
        if b.elements(*x) > 0 {
            *x = rotate(b, *x, [node.input(7)?, node.input(8)?], Some(positions), interleaved)?;
        }
    }
    Ok(queries_and_keys)
}

/// The cache `[B, G, at least total, D]` with `new [B, S, G, D]` written from each item's `start` on.
fn into_cache(b: &mut Builder, new: ValueId, past: Option<ValueId>, start: ValueId, total: Extent) -> Result<ValueId> {
    let new = b.transpose(new, &SWAP_TOKENS_AND_HEADS)?;
    let [batch, groups, _, depth] = b.dims_of_rank(new)?;
    let past = past.map_or_else(|| b.filled(b.dtype(new), &[batch, groups, total, depth], 0.0), Ok)?;
    let roomy = if total > b.dims_of_rank::<4>(past)?[2] { pad::to_extent(b, past, 2, total, 0.0)? } else { past };
    // A layer that shares another layer's cache brings no keys or values of its own.
    if b.elements(new) == 0 {
        return Ok(roomy);
    }
    b.add(CacheAppend { axis: 2, wraps: false }, &[roomy, new, start])
}

/// The scores, one for each head or one for all, that join the softmax's denominator and weigh no value.
fn sinks(b: &mut Builder, node: &Call) -> Result<Option<ValueId>> {
    let is_smooth = is_on(node, "smooth_softmax")?;
    match node.optional(11) {
        None if is_smooth => b.scalar(b.dtype(node.input(0)?), 0.0).map(Some),
        given => Ok(given),
    }
}
