//! The `com.microsoft` operators that ONNX Runtime's optimisers leave in transformer models.

mod attention;
mod quantized;

use super::Semantics::{self, Many, One};
use super::normalize::{layer_norm, statistics};
use super::prelude::*;
use super::{activation, linear, quantize};
use crate::ops::{Gather, LayerNorm};
use crate::program::Attribute;

pub(super) fn semantics(op_type: &str) -> Option<Semantics> {
    Some(match op_type {
        "Attention" => Many(attention::attention),
        "BiasGelu" | "Gelu" => One(|b, node| biased(b, node, Unary::Gelu)),
        "DequantizeLinear" => One(quantize::dequantize_linear),
        "DynamicQuantizeMatMul" => One(quantized::dynamic_quantize_matmul),
        "EmbedLayerNormalization" => Many(embed_layer_norm),
        "FastGelu" => One(|b, node| biased(b, node, Unary::GeluTanh)),
        "FusedMatMul" => One(fused_matmul),
        "GroupQueryAttention" => Many(attention::group_query),
        "MatMulIntegerToFloat" => One(quantized::matmul_integer_to_float),
        "MatMulNBits" => One(quantized::matmul_n_bits),
        "MultiHeadAttention" => Many(attention::multi_head),
        "QuantizeLinear" => One(quantize::quantize_linear),
        "QuickGelu" => One(|b, node| activation::sigmoid_gated(b, node.input(0)?, node.float_or("alpha", 1.702)?)),
        "RotaryEmbedding" => One(attention::rotary_embedding),
        "SkipLayerNormalization" => Many(|b, node| skip_layer_norm(b, node, false)),
        "SkipSimplifiedLayerNormalization" => Many(|b, node| skip_layer_norm(b, node, true)),
        _ => return None,
    })
}

fn biased(b: &mut Builder, node: &Call, function: Unary) -> Result<ValueId> {
    let x = b.with_optional(Binary::Add, node.input(0)?, node.optional(1))?;
    b.add(function, &[x])
}

fn fused_matmul(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let mut operand = |index: usize, side: &str| {
        let x = node.input(index)?;
        let rank = b.rank(x);
        let mut perm: Vec<usize> = (0..rank).collect();
        if rank > 2 && node.flag(&format!("transBatch{side}"), false)? {
            perm[..rank - 1].rotate_left(1);
        }
        if rank > 1 && node.flag(&format!("trans{side}"), false)? {
            perm.swap(rank - 2, rank - 1);
        }
        b.transpose(x, &perm)
    };
    let (x, y) = (operand(0, "A")?, operand(1, "B")?);
    let product = linear::numpy_matmul(b, x, y)?;
    b.scaled(product, node.float_or("alpha", 1.0)?.into())
}

/// Gives the result, the mean, the inverse deviation, and the sum that was normalised.
fn skip_layer_norm(b: &mut Builder, node: &Call, rms: bool) -> Result<Vec<ValueId>> {
    let [x, skip, scale] = node.inputs()?;
    let (shift, bias) = if rms { (None, node.optional(3)) } else { (node.optional(3), node.optional(4)) };
    let x = b.with_optional(Binary::Add, x, bias)?;
    let sum = b.add(Binary::Add, &[x, skip])?;
    let op = LayerNorm { axis: axis_in(-1, b.rank(sum))?, epsilon: node.float_or("epsilon", 1e-12)?, rms };
    if rms && (node.wants_output(1) || node.wants_output(2)) {
        return Err(unsupported!("giving the statistics, which are for training,"));
    }
    let [mean, inverse_deviation] = statistics(b, op, sum)?;
    Ok(vec![layer_norm(b, op, sum, scale, shift)?, mean, inverse_deviation, sum])
}

/// BERT's three embeddings, summed and normalised. Gives that, each item's length, and the sum.
fn embed_layer_norm(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    refuse_beyond(node, 9, &["epsilon", "mask_index_type"])?;
    let [batch, tokens] = b.extents(node.input(0)?)?;
    let mut sum = b.add(Gather { axis: 0 }, &[node.input(2)?, node.input(0)?])?;
    let positions = node.optional(8).map_or_else(|| b.iota(tokens, 1, 2), Ok)?;
    for (table, ids) in [(node.input(3)?, positions)].into_iter().chain(node.optional(4).zip(node.optional(1))) {
        let rows = b.add(Gather { axis: 0 }, &[table, ids])?;
        sum = b.add(Binary::Add, &[sum, rows])?;
    }
    let op = LayerNorm { axis: axis_in(-1, b.rank(sum))?, epsilon: node.float_or("epsilon", 1e-12)?, rms: false };
    let lengths = match node.optional(7) {
        Some(mask) => b.reduce(Reduction::Sum, mask, &[1])?,
        None => b.full(DataType::I32, &[batch], 0.0)?,
    };
    Ok(vec![layer_norm(b, op, sum, node.input(5)?, node.optional(6))?, b.reshape(lengths, &[batch])?, sum])
}

/// This domain gains inputs and attributes with no change of version. Ignoring one would give a wrong
/// result, so any but the first `inputs`, and any unknown attribute that is switched on, is refused.
fn refuse_beyond(node: &Call, inputs: usize, known: &[&str]) -> Result<()> {
    if let Some(extra) = (inputs..node.input_count()).find(|&index| node.optional(index).is_some()) {
        return Err(unsupported!("input {extra} of this operator"));
    }
    let is_on = |name: &str, value: &Attribute| match value {
        Attribute::Int(value) => *value > 0,
        Attribute::Float(value) => *value != 1.0 && !name.ends_with("epsilon"),
        Attribute::Text(value) => value != "NONE",
        _ => true,
    };
    match node.iter().find(|(name, value)| !known.contains(name) && is_on(name, value)) {
        Some((name, _)) => Err(unsupported!("attribute {name:?}")),
        None => Ok(()),
    }
}
