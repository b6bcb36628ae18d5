//! Products with quantised weights.

use super::{refuse_features, refuse_inputs};
use crate::lower::prelude::*;
use crate::lower::quantize;
use crate::ops::{Blocks, Dequantize, DequantizeMatMul, Packing, Scheme};

/// The `accuracy_level` at which the activations may be 8-bit integers.
const INT8_ACCURACY: i64 = 4;

pub(super) fn dynamic_quantize_matmul(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [_, weights, weights_scale] = node.inputs()?;
    let quantized = quantize::dynamic_quantize(b, node)?;
    let zeros = [Some(quantized[2]), node.optional(3)];
    rescaled_product(b, [quantized[0], weights], zeros, [quantized[1], weights_scale], node.optional(4))
}

pub(super) fn matmul_integer_to_float(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, weights, x_scale, weights_scale] = node.inputs()?;
    rescaled_product(b, [x, weights], [node.optional(4), node.optional(5)], [x_scale, weights_scale], node.optional(6))
}

fn rescaled_product(
    b: &mut Builder,
    [x, y]: [ValueId; 2],
    zeros: [Option<ValueId>; 2],
    scales: [ValueId; 2],
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let product = quantize::quantized_product(b, [x, y], scales, zeros, &[])?;
    let product = b.cast_like(product, scales[0])?;
    b.with_optional(Binary::Add, product, bias)
}

/// A product with weights of a few bits each.
pub(super) fn matmul_n_bits(b: &mut Builder, node: &Call) -> Result<ValueId> {
    refuse_features(node, &["weight_prepacked"])?;
    refuse_inputs(node, 4, &["g_idx"])?;
    let [x, packed, scales] = node.inputs()?;
    let (depth, columns) = (node.size("K", None)?, node.size("N", None)?);
    let (bits, block) = (node.size("bits", Some(4))?, node.size("block_size", None)?);
    if ![2, 4, 8].contains(&bits) {
        return Err(unsupported!("a width of {bits} bits"));
    }
    if b.elements(packed) == 0 {
        return Err(unsupported!("an empty input \"B\""));
    }
    ensure!(block > 0 && columns > 0, "the block size and N must be above zero");
    let blocks = depth.div_ceil(block);
    let in_rows = |b: &mut Builder, x: ValueId| b.reshape_to(x, &[columns.into(), b.elements(x) / columns]);
    let zero = match node.optional(3) {
        // They are packed as the codes are, and are few enough to be given a byte each.
        Some(zeros) if b.dtype(zeros) == DataType::U8 => {
            let scheme = Scheme { blocks: None, packing: Some(Packing { bits, length: blocks }) };
            let operands = [in_rows(b, zeros)?, b.scalar(DataType::F32, 1.0)?];
            let unpacked = b.add(Dequantize { scheme }, &operands)?;
            b.cast(unpacked, DataType::U8)?
        }
        Some(zeros) => b.reshape(zeros, &[columns, blocks])?,
        None => b.scalar(DataType::U8, f64::from(1 << (bits - 1)))?,
    };
    let op = DequantizeMatMul {
        scheme: Scheme {
            blocks: Some(Blocks { axis: 1, size: block }),
            packing: Some(Packing { bits, length: depth }),
        },
        allows_8_bit_activations: node.int_or("accuracy_level", 0)? == INT8_ACCURACY,
    };
    let operands = [x, in_rows(b, packed)?, b.reshape(scales, &[columns, blocks])?, zero];
    let product = b.add(op, &operands)?;
    b.with_optional(Binary::Add, product, node.optional(5))
}
