//! The `com.microsoft` operators that ONNX Runtime's optimisers leave in transformer models.

use super::Semantics::{self, Many, One};
use super::normalize::{layer_norm, statistics};
use super::prelude::*;
use super::{activation, linear, quantize};
use crate::ops::LayerNorm;

pub(super) fn semantics(op_type: &str) -> Option<Semantics> {
    Some(match op_type {
        "BiasGelu" | "Gelu" => One(|b, node| biased(b, node, Unary::Gelu)),
        "DequantizeLinear" => One(quantize::dequantize_linear),
        "FastGelu" => One(|b, node| biased(b, node, Unary::GeluTanh)),
        "FusedMatMul" => One(fused_matmul),
        "MatMulNBits" => One(matmul_n_bits),
        "QuantizeLinear" => One(quantize::quantize_linear),
        "QuickGelu" => One(|b, node| activation::sigmoid_gated(b, node.input(0)?, node.float_or("alpha", 1.702)?)),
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

/// A product with weights of a few bits each, which are dequantised once, when a device packs them.
fn matmul_n_bits(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, packed, scales] = node.inputs()?;
    let (depth, columns) = (node.size("K", None)?, node.size("N", None)?);
    let (bits, block) = (node.size("bits", Some(4))?, node.size("block_size", None)?);
    if ![2, 4, 8].contains(&bits) || node.optional(4).is_some() {
        return Err(unsupported!("a width of {bits} bits, or reordered groups,"));
    }
    ensure!(block > 0 && columns > 0, "the block size and N must be above zero");
    let blocks = depth.div_ceil(block);
    let in_blocks = |b: &mut Builder, values, each: usize| {
        let values = b.cast(values, DataType::F32)?;
        b.reshape(values, &[columns, blocks, each])
    };
    let codes = unpack(b, packed, bits, columns, blocks.saturating_mul(block))?;
    let codes = in_blocks(b, codes, block)?;
    let zero = match node.optional(3) {
        Some(zeros) if b.dtype(zeros) == DataType::U8 => {
            let zeros = unpack(b, zeros, bits, columns, blocks)?;
            in_blocks(b, zeros, 1)?
        }
        Some(zeros) => in_blocks(b, zeros, 1)?,
        None => b.scalar(DataType::F32, f64::from(1 << (bits - 1)))?,
    };
    let factors = [b.add(Binary::Sub, &[codes, zero])?, in_blocks(b, scales, 1)?];
    let weights = b.add(Binary::Mul, &factors)?;
    let weights = b.reshape(weights, &[columns, blocks * block])?;
    let weights = b.narrow(weights, 1, 0, depth)?;
    let weights = b.cast_like(weights, x)?;
    let weights = b.transpose(weights, &[1, 0])?;
    let product = linear::numpy_matmul(b, x, weights)?;
    b.with_optional(Binary::Add, product, node.optional(5))
}

/// `[rows, count]` codes from bytes that hold them lowest bits first, each row starting a new byte.
fn unpack(b: &mut Builder, packed: ValueId, bits: usize, rows: usize, count: usize) -> Result<ValueId> {
    let bytes = b.ty(packed).elements() / rows;
    let packed = b.reshape(packed, &[rows, bytes, 1])?;
    let shifts = b.constant(Tensor::vector((0..8).step_by(bits).collect::<Vec<u8>>()));
    let shifted = b.add(Binary::ShiftRight, &[packed, shifts])?;
    let codes = b.with_scalar(Binary::And, shifted, f64::from((1 << bits) - 1))?;
    let codes = b.reshape(codes, &[rows, bytes * 8 / bits])?;
    b.narrow(codes, 1, 0, count)
}
