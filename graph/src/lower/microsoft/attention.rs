//! Attention and MultiHeadAttention: the fused attention of optimised encoders and decoders.

use super::{ignore, is_on, refuse_features, refuse_inputs, refuse_past_without_present};
use crate::lower::attention::{Visibility, after_past, as_given, attend, by_token};
use crate::lower::linear;
use crate::lower::prelude::*;
use crate::lower::slice::pieces;
use crate::ops::Mask;

/// The number by which [`attend`] knows the scores after masking.
const MASKED_SCORES: usize = 2;

/// Attention with its own projections.
pub(super) fn attention(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    refuse_features(node, &["do_rotary", "past_present_share_buffer"])?;
    refuse_inputs(node, 6, &["past_sequence_length"])?;
    // It applies only with `do_rotary`.
    ignore(node, &["rotary_embedding_dim"]);
    let [x, weights] = node.inputs()?;
    let projected = linear::numpy_matmul(b, x, weights)?;
    let projected = b.with_optional(Binary::Add, projected, node.optional(2))?;
    let widths = node.sizes("qkv_hidden_sizes")?.unwrap_or(vec![b.dims_of_rank::<3>(projected)?[2].fix() / 3; 3]);
    let [q, k, v] = pieces(b, projected, 2, &widths)?[..] else {
        return Err(invalid!("qkv_hidden_sizes must have three entries"));
    };
    let [q, k, v] = [q, k, v].map(|x| split_heads(b, node, x));
    let [past_key, past_value] = [0, 1].map(|half| node.optional(4).map(|past| b.select(past, 0, half)).transpose());
    let results = masked(b, node, [q?, k?, v?], [past_key?, past_value?], node.optional(3))?;
    if !node.wants_output(1) {
        return Ok(vec![results[0]]);
    }
    let halves = [b.unsqueeze(results[1], 0)?, b.unsqueeze(results[2], 0)?];
    Ok(vec![results[0], b.concat(&halves, 0)?])
}

pub(super) fn multi_head(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    refuse_inputs(node, 8, &["past_sequence_length", "cache_indirection"])?;
    let mut qkv = node.inputs::<3>().map_err(|_| unsupported!("packing queries, keys and values together"))?;
    refuse_past_without_present(b, node, 6)?;
    let mut bias_start = Extent::ZERO;
    for x in &mut qkv {
        // Keys and values that come by head are a cache, which has had its bias.
        if let (Some(bias), &[_, _, width]) = (node.optional(3), &b.symbolic_ty(*x).shape[..]) {
            let own = b.narrow(bias, 0, bias_start, width)?;
            (*x, bias_start) = (b.add(Binary::Add, &[*x, own])?, bias_start + width);
        }
        *x = split_heads(b, node, *x)?;
    }
    masked(b, node, qkv, [node.optional(6), node.optional(7)], node.optional(4))
}

fn split_heads(b: &mut Builder, node: &Call, x: ValueId) -> Result<ValueId> {
    let heads = node.size("num_heads", None)?;
    by_token(b, x, || Ok(heads))
}

/// What both operators do alike, from `[q, k, v]` by token.
/// Gives the result, the next cache's keys and values, and the scores if the node has a fourth output.
fn masked(
    b: &mut Builder,
    node: &Call,
    [q, k, v]: [ValueId; 3],
    past: [Option<ValueId>; 2],
    padding: Option<ValueId>,
) -> Result<Vec<ValueId>> {
    let ([batch, queries, _, _], [_, new_keys, _, _]) = (b.dims_of_rank(q)?, b.dims_of_rank(k)?);
    let ((k, present_key), (v, present_value)) = (after_past(b, k, past[0])?, after_past(b, v, past[1])?);
    let mut mask = Mask::new(b, q, k)?;
    let padding_score = node.float_or("mask_filter_value", -10000.0)?;
    if let Some(padding) = padding {
        let valid = unpadded(b, &mask, padding, batch)?;
        mask.allow(b, valid, padding_score.into())?;
    }
    if let Some(bias) = node.optional(5) {
        mask.add(b, bias)?;
    }
    let (mut visibility, past) = (Visibility::default(), mask.keys - new_keys);
    if is_on(node, "unidirectional")? && !queries.is_always(1) {
        if queries == new_keys {
            (visibility.offsets, visibility.after) = (Some(b.number(DataType::I64, past)?), Some(0));
        } else {
            let visible = causal(b, queries, mask.keys, past)?;
            mask.allow(b, visible, f64::NEG_INFINITY)?;
        }
    }
    let (result, scores) =
        attend(b, node, [q, k, v], &mask, visibility, node.wants_output(3).then_some(MASKED_SCORES))?;
    let mut results = vec![as_given(b, result, 3)?, present_key, present_value];
    if let Some(scores) = scores {
        // ONNX Runtime shows a later key's score as the least finite number.
        results.push(b.with_scalar(Binary::Max, scores, b.dtype(scores).finite_range().0)?);
    }
    Ok(results)
}

/// Which keys are not padding, from any of the forms that the mask can take.
fn unpadded(b: &mut Builder, mask: &Mask, padding: ValueId, batch: Extent) -> Result<ValueId> {
    match b.symbolic_ty(padding).shape[..] {
        // Each item's length. In the longer form there follow offsets, which only packed GPU kernels read.
        [count] if count == batch || count == batch * 3 + 2 => {
            let lengths = b.narrow(padding, 0, 0, batch)?;
            mask.within(b, lengths)
        }
        // Each item's end, and then each item's start.
        [count] if count == batch * 2 => {
            let (ends, starts) = (b.narrow(padding, 0, 0, batch)?, b.narrow(padding, 0, batch, batch)?);
            let before_start = mask.within(b, starts)?;
            let operands = [b.add(Unary::Not, &[before_start])?, mask.within(b, ends)?];
            b.add(Binary::And, &operands)
        }
        [items, keys] | [items, _, keys] => {
            let flags =
                b.reshape_to(padding, &[items, Extent::ONE, b.elements(padding) / (items * keys).max(1), keys])?;
            b.with_scalar(Binary::Greater, flags, 0.0)
        }
        _ => Err(unsupported!("a padding mask of {}", b.symbolic_ty(padding))),
    }
}

/// Which keys each query sees: the `past` ones, and the new ones up to its own position.
/// In ONNX Runtime the last query sees every key, which matters where there are fewer queries than new keys.
fn causal(b: &mut Builder, queries: Extent, keys: Extent, past: Extent) -> Result<ValueId> {
    let query = b.iota(queries, 2, 4)?;
    let position = b.with_number(Binary::Add, query, past)?;
    let has_later_query = b.with_number(Binary::Less, query, queries - 1)?;
    let all = b.number(DataType::I64, keys)?;
    let operands = [b.iota(keys, 3, 4)?, b.add(Where, &[has_later_query, position, all])?];
    b.add(Binary::LessOrEqual, &operands)
}
