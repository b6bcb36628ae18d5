//! Products with quantised weights.

use super::{ignore, refuse_features, refuse_inputs};
use crate::lower::prelude::*;
use crate::lower::{linear, quantize};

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
    let total = linear::as_matrices(b, x, y, |b, x, y| quantize::integer_product(b, [x, y], zeros))?;
    let [x_scale, y_scale] = scales.map(|scale| b.widen(scale));
    let factors = [b.cast(total, DataType::F32)?, b.add(Binary::Mul, &[x_scale?, y_scale?])?];
    let product = b.add(Binary::Mul, &factors)?;
    let product = b.cast_like(product, scales[0])?;
    b.with_optional(Binary::Add, product, bias)
}

/// A product with weights of a few bits each, which are dequantised once, when a device packs them.
pub(super) fn matmul_n_bits(b: &mut Builder, node: &Call) -> Result<ValueId> {
    refuse_features(node, &["weight_prepacked"])?;
    refuse_inputs(node, 4, &["g_idx"])?;
    // It allows less accuracy than this lowering has.
    ignore(node, &["accuracy_level"]);
    let [x, packed, scales] = node.inputs()?;
    let (depth, columns) = (node.size("K", None)?, node.size("N", None)?);
    let (bits, block) = (node.size("bits", Some(4))?, node.size("block_size", None)?);
    if ![2, 4, 8].contains(&bits) {
        return Err(unsupported!("a width of {bits} bits"));
    }
    if b.ty(packed).elements() == 0 {
        return Err(unsupported!("an empty input \"B\""));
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
