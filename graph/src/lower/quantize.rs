//! Quantised models: QuantizeLinear and DequantizeLinear, and the integer products.

use super::elementwise::convert;
use super::linear::as_matrices;
use super::prelude::*;
use super::window::convolve;
use crate::ops::MatMulInteger;

/// A scale or zero point that is one for the tensor, for each slice along `axis`, or for each block, ready to broadcast.
fn spread(b: &mut Builder, node: &Call, parameter: ValueId, x: ValueId) -> Result<ValueId> {
    let (axis, block) = (node.int_or("axis", 1)?, node.size("block_size", Some(0))?);
    if b.elements(parameter) == 1 {
        return b.reshape(parameter, &[]);
    }
    let axis = axis_in(axis, b.rank(x))?;
    if block == 0 {
        return b.along(parameter, axis, b.rank(x));
    }
    ensure!(
        b.rank(parameter) == b.rank(x),
        "{} doesn't have a value for each block of {}",
        b.symbolic_ty(parameter),
        b.symbolic_ty(x)
    );
    repeat_each(b, parameter, axis, block, b.symbolic_ty(x).shape[axis])
}

/// `x` with each element along `axis` repeated `times` times, cut to `extent`.
fn repeat_each(b: &mut Builder, x: ValueId, axis: usize, times: usize, extent: Extent) -> Result<ValueId> {
    let single = b.unsqueeze(x, axis + 1)?;
    let mut shape = b.dims(single);
    shape[axis + 1] = times.into();
    let repeated = b.expand_to(single, &shape)?;
    shape[axis] *= times;
    shape.remove(axis + 1);
    let flat = b.reshape_to(repeated, &shape)?;
    b.narrow(flat, axis, 0, extent)
}

/// `x - zero`, in a type that holds it.
fn centered(b: &mut Builder, x: ValueId, zero: Option<ValueId>, dtype: DataType) -> Result<ValueId> {
    let (x, zero) = (b.cast(x, dtype)?, zero.map(|zero| b.cast(zero, dtype)).transpose()?);
    b.with_optional(Binary::Sub, x, zero)
}

/// `x`, already divided by its scale, as the quantised type `to`.
fn rounded(b: &mut Builder, x: ValueId, zero: Option<ValueId>, to: DataType, saturate: bool) -> Result<ValueId> {
    let x = b.cast(x, DataType::F32)?;
    let x = if to.is_integer() { b.add(Unary::Round, &[x])? } else { x };
    let zero = zero.map(|zero| b.cast(zero, DataType::F32)).transpose()?;
    let shifted = b.with_optional(Binary::Add, x, zero)?;
    if to.is_integer() { b.cast(shifted, to) } else { convert(b, shifted, to, saturate) }
}

pub(super) fn quantize_linear(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, scale] = node.inputs()?;
    let to = node.optional(2).map(|zero| b.dtype(zero)).or(node.dtype("output_dtype")?).unwrap_or(DataType::U8);
    let zero = node.optional(2).map(|zero| spread(b, node, zero, x)).transpose()?;
    let precision =
        node.dtype("precision")?.unwrap_or(if b.dtype(scale).is_float() { b.dtype(scale) } else { DataType::F32 });
    let scale = spread(b, node, scale, x)?;
    let operands = [b.cast(x, precision)?, b.cast(scale, precision)?];
    let quotient = b.add(Binary::Div, &operands)?;
    rounded(b, quotient, zero, to, node.flag("saturate", true)?)
}

pub(super) fn dequantize_linear(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, scale] = node.inputs()?;
    let to = node.dtype("output_dtype")?.unwrap_or(b.dtype(scale));
    let zero = node.optional(2).map(|zero| spread(b, node, zero, x)).transpose()?;
    let scale = spread(b, node, scale, x)?;
    let operands = [centered(b, x, zero, DataType::F32)?, b.cast(scale, DataType::F32)?];
    let result = b.add(Binary::Mul, &operands)?;
    b.cast(result, to)
}

pub(super) fn dynamic_quantize(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let flat = b.reshape_to(x, &[b.elements(x)])?;
    let mut bound = |kind, op| {
        let extreme = b.reduce(kind, flat, &[0])?;
        let extreme = b.reshape(extreme, &[])?;
        b.with_scalar(op, extreme, 0.0)
    };
    let (least, greatest) = (bound(Reduction::Min, Binary::Min)?, bound(Reduction::Max, Binary::Max)?);
    let range = b.add(Binary::Sub, &[greatest, least])?;
    let (has_range, step) = (b.with_scalar(Binary::Greater, range, 0.0)?, b.with_scalar(Binary::Div, range, 255.0)?);
    let scale = b.keep_where(has_range, step, 1.0)?;
    let offset = b.add(Binary::Div, &[least, scale])?;
    let offset = b.add(Unary::Neg, &[offset])?;
    let zero = rounded(b, offset, None, DataType::U8, true)?;
    let quotient = b.add(Binary::Div, &[x, scale])?;
    Ok(vec![rounded(b, quotient, Some(zero), DataType::U8, true)?, scale, zero])
}

/// A parameter of a product's operand, of which a vector has an entry for each row on the left, or column on the right.
fn per_line(b: &mut Builder, parameter: ValueId, is_left: bool, rank: usize) -> Result<ValueId> {
    let column = if is_left && b.rank(parameter) == 1 { b.unsqueeze(parameter, 1)? } else { parameter };
    b.with_rank(column, rank)
}

pub(super) fn integer_product(b: &mut Builder, [x, y]: [ValueId; 2], zeros: [Option<ValueId>; 2]) -> Result<ValueId> {
    let mut zero = |given: Option<ValueId>, operand, is_left| {
        let zero = given.map_or_else(|| b.scalar(b.dtype(operand), 0.0), Ok)?;
        per_line(b, zero, is_left, b.rank(operand))
    };
    let operands = [x, y, zero(zeros[0], x, true)?, zero(zeros[1], y, false)?];
    b.add(MatMulInteger, &operands)
}

pub(super) fn matmul_integer(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, y] = node.inputs()?;
    as_matrices(b, x, y, |b, x, y| integer_product(b, [x, y], [node.optional(2), node.optional(3)]))
}

/// `total * x_scale * y_scale / scale`, quantised.
fn requantize(b: &mut Builder, total: ValueId, scales: [ValueId; 3], zero: ValueId) -> Result<ValueId> {
    let [x_scale, y_scale, scale] = scales.map(|scale| b.cast(scale, DataType::F32));
    let both = b.add(Binary::Mul, &[x_scale?, y_scale?])?;
    let operands = [b.cast(total, DataType::F32)?, b.add(Binary::Div, &[both, scale?])?];
    let scaled = b.add(Binary::Mul, &operands)?;
    rounded(b, scaled, Some(zero), b.dtype(zero), true)
}

pub(super) fn qlinear_matmul(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, x_scale, x_zero, y, y_scale, y_zero, scale, zero] = node.inputs()?;
    as_matrices(b, x, y, |b, x, y| {
        let total = integer_product(b, [x, y], [Some(x_zero), Some(y_zero)])?;
        let x_scale = per_line(b, x_scale, true, b.rank(x))?;
        requantize(b, total, [x_scale, y_scale, scale], zero)
    })
}

/// The convolution of `x` and `weights` less their zero points, computed in `dtype`.
fn centered_conv(
    b: &mut Builder,
    node: &Call,
    [x, weights]: [ValueId; 2],
    zeros: [Option<ValueId>; 2],
    dtype: DataType,
) -> Result<ValueId> {
    let weights_zero = zeros[1].map(|zero| b.along(zero, 0, b.rank(weights))).transpose()?;
    let (x, weights) = (centered(b, x, zeros[0], dtype)?, centered(b, weights, weights_zero, dtype)?);
    let bias = node.optional(8).map(|bias| b.cast(bias, dtype)).transpose()?;
    convolve(b, node, x, weights, bias)
}

pub(super) fn conv_integer(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, weights] = node.inputs()?;
    // `f32` has the fast kernels, and is exact while no sum can pass 2²⁴.
    let terms: Extent = b.symbolic_ty(weights).shape.iter().skip(1).product();
    let dtype = if terms <= (1 << 24) / (255 * 255) { DataType::F32 } else { DataType::I32 };
    let total = centered_conv(b, node, [x, weights], [node.optional(2), node.optional(3)], dtype)?;
    b.cast(total, DataType::I32)
}

pub(super) fn qlinear_conv(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero] = node.inputs()?;
    // The total is about to be rounded to `f32` anyway.
    let total = centered_conv(b, node, [x, weights], [Some(x_zero), Some(weights_zero)], DataType::F32)?;
    let weights_scale = b.along(weights_scale, 1, b.rank(total))?;
    requantize(b, total, [x_scale, weights_scale, scale], zero)
}
