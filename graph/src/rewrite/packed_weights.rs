//! Products with weights of a few bits, as standard ONNX spells them: a DequantizeLinear and then a MatMul.

use super::Site;
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Blocks, Dequantize, DequantizeMatMul, MatMul, Op, Scheme};
use crate::packing::{is_packable, pack, packed_zero_points};

/// Keeps 4-bit and 2-bit weights packed, if they have a scale for each block of each column.
pub(super) fn keep_packed(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::MatMul(MatMul { transpose_a: false, transpose_b }) = site.root().op else { return Ok(None) };
    let (x, weights) = (site.root().inputs[0], site.root().inputs[1]);
    let found = site.as_constant(weights).and_then(|weights| dequantized(weights, transpose_b));
    let Some((Blocks { axis, size }, stored)) = found else { return Ok(None) };
    // Each of the three has a row for each column of the result.
    let mut rows = Vec::new();
    for constant in stored {
        let value = site.constant(constant);
        rows.push(if site.rank(value) == 2 { site.transpose(value, &[1 - axis, axis])? } else { value });
    }
    let Some((codes, packing)) = site.as_constant(rows[0]).map(pack) else { return Ok(None) };
    let dtype = site.dtype(rows[0]);
    let operands = [x, site.constant(codes), rows[1], packed_zero_points(site, dtype, rows.get(2).copied())?];
    let scheme = Scheme { blocks: Some(Blocks { axis: 1, size }), packing: Some(packing) };
    site.add(DequantizeMatMul { scheme, allows_8_bit_activations: false }, &operands).map(Some)
}

/// The blocks and the operands of the Dequantize that gives a product's weights, if the blocks run along its depth.
fn dequantized(mut weights: &Constant, mut is_transposed: bool) -> Option<(Blocks, Vec<Constant>)> {
    loop {
        match weights.recipe()? {
            (Op::Reshape(_), [matrix])
                if matrix.ty().rank() == 2 && weights.ty().shape.ends_with(&matrix.ty().shape) =>
            {
                weights = matrix;
            }
            (Op::Transpose(_), [matrix]) if matrix.ty().rank() == 2 => {
                (weights, is_transposed) = (matrix, !is_transposed)
            }
            (&Op::Dequantize(Dequantize { scheme: Scheme { blocks: Some(blocks), packing: None } }), operands) => {
                let codes = operands[0].ty();
                let suits = is_packable(codes.dtype)
                    && codes.rank() == 2
                    && codes.elements() > 0
                    && blocks.axis == usize::from(is_transposed)
                    && operands.get(2).is_none_or(|zero| zero.ty().dtype == codes.dtype);
                return suits.then(|| (blocks, operands.to_vec()));
            }
            _ => return None,
        }
    }
}
