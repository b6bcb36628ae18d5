//! A product of two dequantised 8-bit tensors, as an integer product that is dequantised afterwards.

use super::Site;
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Binary, MatMulInteger, Op};
use crate::tensor::DataType;

/// Beyond this depth, a sum of products of 8-bit differences may overflow 32 bits.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);

/// `(codes - zero) * scale`.
struct Dequantized<T> {
    codes: T,
    zero: Option<Constant>,
    scale: Constant,
}

pub(super) fn integer_matmul(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::MatMul(product) = site.root().op else { return Ok(None) };
    let (a, b) = (site.root().inputs[0], site.root().inputs[1]);
    let (Some(left), Some(right)) = (activations(site, a), site.as_constant(b).and_then(weights)) else {
        return Ok(None);
    };
    let (rank, depth) = (site.rank(a), product.extents(&site.symbolic_ty(a).shape, &site.symbolic_ty(b).shape).1);
    let mut swap: Vec<usize> = (0..rank).collect();
    if product.transpose_b {
        swap.swap(rank - 2, rank - 1);
    }
    let mut on_right = |constant: Constant| {
        let value = site.constant(constant);
        let value = site.with_rank(value, rank)?;
        site.transpose(value, &swap)
    };
    let (codes, scale) = (on_right(right.codes)?, on_right(right.scale)?);
    let zero = right.zero.map(on_right).transpose()?;
    let varies_in_depth =
        [Some(scale), zero].into_iter().flatten().any(|value| site.symbolic_ty(value).shape[rank - 2] > 1);
    if product.transpose_a || varies_in_depth || depth > MAX_DEPTH || site.elements(codes) != site.elements(b) {
        return Ok(None);
    }
    let left_zero = left.zero.map(|zero| site.constant(zero));
    let mut operands = vec![left.codes, codes];
    for (zero, codes) in [(left_zero, left.codes), (zero, codes)] {
        let dtype = site.dtype(codes);
        let zero = zero.map_or_else(|| site.scalar(dtype, 0.0), Ok)?;
        let (least, greatest) = dtype.finite_range();
        let values = site.as_constant(zero).map_or(Ok(vec![f64::NAN]), |zero| zero.tensor()?.to_wide())?;
        if !values.iter().all(|value| value.fract() == 0.0 && (least..=greatest).contains(value)) {
            return Ok(None);
        }
        let zero = site.cast(zero, dtype)?;
        operands.push(site.with_rank(zero, rank)?);
    }
    let total = site.add(MatMulInteger, &operands)?;
    let left_scale = site.constant(left.scale);
    let factors = [site.cast(total, DataType::F32)?, site.add(Binary::Mul, &[left_scale, scale])?];
    site.add(Binary::Mul, &factors).map(Some)
}

fn is_byte(dtype: DataType) -> bool {
    matches!(dtype, DataType::I8 | DataType::U8)
}

/// Activations that are dequantised with one scale and one zero point.
fn activations(site: &Site, value: ValueId) -> Option<Dequantized<ValueId>> {
    let single = |value: ValueId| site.as_constant(value).filter(|constant| constant.ty().elements() == 1).cloned();
    let [centered, scale] = site.binary(value, Binary::Mul).filter(|_| site.dtype(value) == DataType::F32)?;
    let (widened, zero) = match site.binary(centered, Binary::Sub) {
        Some([widened, zero]) => (widened, Some(single(zero)?)),
        None => (centered, None),
    };
    let codes = site.producer(widened).filter(|node| matches!(node.op, Op::Cast(_)))?.inputs[0];
    let suits = is_byte(site.dtype(codes)) && site.symbolic_ty(codes).shape == site.symbolic_ty(value).shape;
    suits.then_some(Dequantized { codes, zero, scale: single(scale)? })
}

/// Weights whose recipe dequantises them.
fn weights(mut constant: &Constant) -> Option<Dequantized<Constant>> {
    if let (Op::Reshape(reshape), [matrix]) = constant.recipe()? {
        constant = Some(matrix).filter(|matrix| reshape.shape.ends_with(&matrix.ty().shape))?;
    }
    let (Op::Binary(Binary::Mul), [centered, scale]) = constant.recipe()? else { return None };
    let (widened, zero) = match centered.recipe()? {
        (Op::Binary(Binary::Sub), [widened, zero]) => (widened, Some(zero.clone())),
        _ => (centered, None),
    };
    let (Op::Cast(_), [codes]) = widened.recipe()? else { return None };
    is_byte(codes.ty().dtype).then(|| Dequantized { codes: codes.clone(), zero, scale: scale.clone() })
}
