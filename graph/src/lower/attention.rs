//! Attention and rotary embeddings.

use super::prelude::*;
use super::slice::strided;
use crate::ops::{Attention, Gather, Softmax};

const SWAP_TOKENS_AND_HEADS: [usize; 4] = [0, 2, 1, 3];

/// `[B, heads, S, D]` or `[B, S, heads * D]` as `[B, S, heads, D]`.
fn by_token(b: &mut Builder, node: &Call, x: ValueId, heads_attribute: &str) -> Result<ValueId> {
    if b.rank(x) == 4 {
        return b.transpose(x, &SWAP_TOKENS_AND_HEADS);
    }
    let ([batch, tokens, width], heads) = (b.extents(x)?, node.size(heads_attribute, None)?);
    b.reshape(x, &[batch, tokens, heads, width / heads.max(1)])
}

/// Undoes [`by_token`] for an operand of this rank.
fn as_given(b: &mut Builder, x: ValueId, rank: usize) -> Result<ValueId> {
    let [batch, tokens, heads, depth] = b.extents(x)?;
    if rank == 4 { b.transpose(x, &SWAP_TOKENS_AND_HEADS) } else { b.reshape(x, &[batch, tokens, heads * depth]) }
}

pub(super) fn attention(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let [query, key, value] = node.inputs()?;
    if ["left_window_size", "right_window_size"]
        .iter()
        .any(|name| node.int(name).is_ok_and(|size| size.is_some_and(|size| size >= 0)))
    {
        return Err(unsupported!("attention in a sliding window"));
    }
    let q = by_token(b, node, query, "q_num_heads")?;
    let mut with_past = |x, past: Option<ValueId>| {
        let new = by_token(b, node, x, "kv_num_heads")?;
        let Some(past) = past else { return Ok((new, b.transpose(new, &SWAP_TOKENS_AND_HEADS)?)) };
        let new = b.transpose(new, &SWAP_TOKENS_AND_HEADS)?;
        let present = b.concat(&[past, new], 2)?;
        Ok::<_, crate::Error>((b.transpose(present, &SWAP_TOKENS_AND_HEADS)?, present))
    };
    let ((k, present_key), (v, present_value)) =
        (with_past(key, node.optional(4))?, with_past(value, node.optional(5))?);
    let ([_, queries, _, depth], [_, keys, ..]) = (b.extents(q)?, b.extents::<4>(k)?);
    let mask = additive_mask(b, node, b.dtype(q), queries, keys)?;
    let op = Attention { scale: node.float_or("scale", (depth as f32).sqrt().recip())?, zero_nan_rows: false };
    let mut outputs = vec![q, present_key, present_value];
    if node.float_or("softcap", 0.0)? > 0.0 || node.wants_output(3) {
        let (result, scores) = step_by_step(b, node, op.scale, [q, k, v], mask)?;
        outputs[0] = result;
        outputs.push(scores);
    } else {
        outputs[0] = b.add(op, &[q, k, v].into_iter().chain(mask).collect::<Vec<_>>())?;
    }
    outputs[0] = as_given(b, outputs[0], b.rank(query))?;
    Ok(outputs)
}

/// The given mask, the causal one and that of the padding, as one tensor of rank 4 to add to the scores.
fn additive_mask(
    b: &mut Builder,
    node: &Call,
    dtype: DataType,
    queries: usize,
    keys: usize,
) -> Result<Option<ValueId>> {
    let (mut mask, mut allowed) = (None, Vec::new());
    if let Some(given) = node.optional(3) {
        let given = b.with_rank(given, 4)?;
        if b.dtype(given) == DataType::Bool {
            allowed.push(super::pad::to_extent(b, given, 3, keys, 0.0)?);
        } else {
            let given = b.cast(given, dtype)?;
            mask = Some(super::pad::to_extent(b, given, 3, keys, f64::NEG_INFINITY)?);
        }
    }
    let key = b.iota(keys, 3, 4)?;
    if node.flag("is_causal", false)? {
        let past = node.optional(4).map(|past| b.extents::<4>(past)).transpose()?.map_or(0, |shape| shape[2]);
        let query = b.iota(queries, 2, 4)?;
        let position = b.with_scalar(Binary::Add, query, past as f64)?;
        allowed.push(b.add(Binary::LessOrEqual, &[key, position])?);
    }
    if let Some(lengths) = node.optional(6) {
        let lengths = b.along(lengths, 0, 4)?;
        allowed.push(b.add(Binary::Less, &[key, lengths])?);
    }
    for condition in allowed {
        let so_far = mask.map_or_else(|| b.scalar(dtype, 0.0), Ok)?;
        mask = Some(b.keep_where(condition, so_far, f64::NEG_INFINITY)?);
    }
    Ok(mask)
}

/// Attention with a soft cap, or whose scores are an output. Gives the result and those scores.
fn step_by_step(
    b: &mut Builder,
    node: &Call,
    scale: f32,
    [q, k, v]: [ValueId; 3],
    mask: Option<ValueId>,
) -> Result<(ValueId, ValueId)> {
    let [batch, _, heads, _] = b.extents(q)?;
    let mut for_each_head = |x| {
        let x = b.widen(x)?;
        let x = b.transpose(x, &SWAP_TOKENS_AND_HEADS)?;
        let [_, groups, tokens, depth] = b.extents(x)?;
        let x = b.unsqueeze(x, 2)?;
        let x = b.expand(x, &[batch, groups, heads / groups.max(1), tokens, depth])?;
        b.reshape(x, &[batch, heads, tokens, depth])
    };
    let (queries, keys, values) = (for_each_head(q)?, for_each_head(k)?, for_each_head(v)?);
    let product = b.matmul(queries, keys, false, true)?;
    let scores = b.scaled(product, scale.into())?;
    let cap = f64::from(node.float_or("softcap", 0.0)?);
    let mut capped = scores;
    if cap > 0.0 {
        let shrunk = b.with_scalar(Binary::Div, scores, cap)?;
        let squashed = b.add(Unary::Tanh, &[shrunk])?;
        capped = b.scaled(squashed, cap)?;
    }
    let mask = mask.map(|mask| b.widen(mask)).transpose()?;
    let masked = b.with_optional(Binary::Add, capped, mask)?;
    let weights = b.add(Softmax { axis: 3, log: false }, &[masked])?;
    let result = b.matmul(weights, values, false, false)?;
    let result = b.transpose(result, &SWAP_TOKENS_AND_HEADS)?;
    let stages = [scores, capped, masked, weights];
    let shown = stages.get(node.size("qk_matmul_output_mode", Some(0))?);
    Ok((b.cast_like(result, q)?, b.cast_like(*shown.ok_or_else(|| unsupported!("that qk_matmul_output_mode"))?, q)?))
}

pub(super) fn rotary_embedding(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [input, cosines, sines] = node.inputs()?;
    let x = by_token(b, node, input, "num_heads")?;
    let [batch, tokens, heads, depth] = b.extents(x)?;
    let rotated = Some(node.size("rotary_embedding_dim", Some(0))?).filter(|&size| size > 0).unwrap_or(depth);
    let half = rotated / 2;
    let mut for_each_token = |table| {
        let table = node.optional(3).map_or(Ok(table), |positions| b.add(Gather { axis: 0 }, &[table, positions]))?;
        b.unsqueeze(table, 2)
    };
    let (cosine, sine) = (for_each_token(cosines)?, for_each_token(sines)?);
    let interleaved = node.flag("interleaved", false)?;
    let (second_start, step) = if interleaved { (1, 2) } else { (half, 1) };
    let (first, second) = (strided(b, x, 3, 0, step, half)?, strided(b, x, 3, second_start, step, half)?);
    let pair_axis = if interleaved { 4 } else { 3 };
    let mut combined = |op, first_factor, second_factor| {
        let terms = [b.add(Binary::Mul, &[first, first_factor])?, b.add(Binary::Mul, &[second, second_factor])?];
        let total = b.add(op, &terms)?;
        b.unsqueeze(total, pair_axis)
    };
    let pairs = [combined(Binary::Sub, cosine, sine)?, combined(Binary::Add, sine, cosine)?];
    let pairs = b.concat(&pairs, pair_axis)?;
    let parts =
        [b.reshape(pairs, &[batch, tokens, heads, rotated])?, b.narrow(x, 3, rotated, depth.saturating_sub(rotated))?];
    let result = b.concat(&parts, 3)?;
    as_given(b, result, b.rank(input))
}
