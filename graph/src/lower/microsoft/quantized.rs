//! Products of 8-bit integers.

use crate::lower::prelude::*;
use crate::lower::quantize;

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
