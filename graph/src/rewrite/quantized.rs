//! A product of two dequantised 8-bit tensors, as a product of their codes.

use super::Site;
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Dequantize, MatMul, Op, QuantizedMatMul};
use crate::tensor::DataType;

/// Beyond this depth, a sum of products of 8-bit differences may overflow 32 bits.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);

pub(super) fn quantized_matmul(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::MatMul(MatMul { transpose_a: false, transpose_b }) = site.root().op else { return Ok(None) };
    let (a, b) = (site.root().inputs[0], site.root().inputs[1]);
    let (Some(left), Some(right)) = (activations(site, a), site.as_constant(b).and_then(weights)) else {
        return Ok(None);
    };
    let rank = site.rank(a);
    let mut swap: Vec<usize> = (0..rank).collect();
    if transpose_b {
        swap.swap(rank - 2, rank - 1);
    }
    let on_right = |constant: Constant| {
        let value = site.constant(constant);
        let value = site.with_rank(value, rank)?;
        site.transpose(value, &swap)
    };
    let right = right.into_iter().map(on_right).collect::<Result<Vec<_>>>()?;
    let varies_in_depth = right[1..].iter().any(|&parameter| site.dim(parameter, rank - 2) > 1);
    if varies_in_depth || site.dim(a, rank - 1) > MAX_DEPTH {
        return Ok(None);
    }
    let mut operands = Vec::new();
    for side in [left, right] {
        let dtype = site.dtype(side[0]);
        let zero = side.get(2).map_or_else(|| site.scalar(dtype, 0.0), |&zero| Ok(zero))?;
        if !matches!(dtype, DataType::I8 | DataType::U8) || site.dtype(zero) != dtype {
            return Ok(None);
        }
        operands.extend([side[0], side[1], site.with_rank(zero, rank)?]);
    }
    site.add(QuantizedMatMul, &operands).map(Some)
}

/// The operands of the [`Dequantize`] that gives an `f32` value, if it has one constant scale and zero point.
fn activations(site: &Site, value: ValueId) -> Option<Vec<ValueId>> {
    let node = site.producer(value).filter(|node| node.op == Dequantize::default().into())?;
    let are_numbers = node.inputs[1..].iter().all(|&parameter| site.number(parameter).is_some());
    (are_numbers && site.dtype(value) == DataType::F32).then(|| node.inputs.clone())
}

/// The operands of the [`Dequantize`] that gives some weights, which may have been given more leading axes.
fn weights(mut constant: &Constant) -> Option<Vec<Constant>> {
    if let (Op::Reshape(reshape), [matrix]) = constant.recipe()? {
        constant = Some(matrix).filter(|matrix| reshape.shape.ends_with(&matrix.ty().shape))?;
    }
    let (op, operands) = constant.recipe()?;
    (*op == Dequantize::default().into()).then(|| operands.to_vec())
}
