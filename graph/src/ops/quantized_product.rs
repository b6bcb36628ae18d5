//! Matrix products and convolutions of quantised operands.

use super::lanes::map;
use super::quantize::centered;
use super::{
    Binary, Cast, Conv, Dequantize, MatMul, MatMulInteger, Op, Operator, Quantize, Scheme, check_float,
    check_same_dtype, operands, operands_and_optional,
};
use crate::builder::Builder;
use crate::error::{Result, ensure};
use crate::graph::ValueId;
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::DataType::{self, F32, F64, I8, I32, U8};
use crate::tensor::{Tensor, TensorType, broadcasts_to};

/// `(a, a_scale, a_zero, b, b_scale, b_zero, scale?, zero?)`: a [`MatMulInteger`] times both its operands' scales.
///
/// The scales are `F32`, and broadcast to the result. That is `F32` too, unless there are a last `scale` and `zero`, with
/// which it is [quantised](Quantize) again, to the type of `zero`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuantizedMatMul;

impl Operator for QuantizedMatMul {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let ([a, a_scale, a_zero, b, b_scale, b_zero], requantized) = operands_and_optional(inputs, 2)?;
        let shape = MatMulInteger.infer(&[a, b, a_zero, b_zero])?.shape;
        check_scales(&[a_scale, b_scale], &shape)?;
        if requantized.is_empty() {
            return Ok(SymbolicType::new(F32, &shape));
        }
        let [scale, zero] = operands(requantized)?;
        Quantize::new(zero.dtype).infer(&[&SymbolicType::new(F32, &shape), scale, zero])
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let totals = Op::from(MatMulInteger).evaluate(&[0, 3, 2, 5].map(|operand| inputs[operand].clone()))?;
        rescaled(totals, [&inputs[1], &inputs[4]], &inputs[6..], output)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let totals = b.add(MatMulInteger, &[0, 3, 2, 5].map(|operand| inputs[operand]))?;
        rescale(b, totals, [inputs[1], inputs[4]], &inputs[6..]).map(Some)
    }
}

/// `(x [..., K], codes, scale, zero?)` gives `[..., N]`: floats times the transpose of quantised weights.
///
/// The other operands are those of a [`Dequantize`] that gives `[N, K]`, which is then rounded to the type of `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DequantizeMatMul {
    /// How the weights are laid out.
    pub scheme: Scheme,
    /// Whether the model allows a device to quantise `x` to eight bits first.
    pub allows_8_bit_activations: bool,
}

impl Operator for DequantizeMatMul {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let ([x, _, _], _) = operands_and_optional(inputs, 1)?;
        check_float(x)?;
        let (weights, mut output) = (Dequantize { scheme: self.scheme }.infer(&inputs[1..])?, x.clone());
        let fits = weights.rank() == 2 && output.shape.pop() == Some(weights.shape[1]);
        ensure!(fits, "{x} can't be multiplied by the transpose of {weights}");
        output.shape.push(weights.shape[0]);
        Ok(output)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let weights = Op::from(Dequantize { scheme: self.scheme }).evaluate(&inputs[1..])?;
        let weights = Op::from(Cast { to: output.dtype, saturate: false }).evaluate(&[weights])?;
        let rows = inputs[0].reshape([output.elements() / weights.shape()[0], weights.shape()[1]])?;
        Op::from(MatMul { transpose_a: false, transpose_b: true }).evaluate(&[rows, weights])?.reshape(output.shape)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let weights = b.add(Dequantize { scheme: self.scheme }, &inputs[1..])?;
        let weights = b.cast_like(weights, inputs[0])?;
        let weights = b.transpose(weights, &[1, 0])?;
        let product = b.matmul(inputs[0], weights, false, false)?;
        // A vector was multiplied as a matrix of one row.
        let shape = b.dims(product).split_off(b.rank(product) - b.rank(inputs[0]));
        b.reshape_to(product, &shape).map(Some)
    }
}

/// `(x, weights, x_zero, weights_zero)` gives the `I32` convolution of `x - x_zero` and `weights - weights_zero`.
///
/// Each of the two is `I8` or `U8`, as is its zero point. `x_zero` has no axes, and `weights_zero` is a vector with an
/// entry for each filter or one for all. Padding stands for `x_zero`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvInteger {
    /// The window and the groups.
    pub conv: Conv,
}

impl ConvInteger {
    /// Builds the convolution in `dtype`.
    fn in_type(&self, b: &mut Builder, inputs: &[ValueId], bias: Option<ValueId>, dtype: DataType) -> Result<ValueId> {
        let weights_zero = b.along(inputs[3], 0, b.rank(inputs[1]))?;
        let mut operands =
            vec![centered(b, inputs[0], Some(inputs[2]), dtype)?, centered(b, inputs[1], Some(weights_zero), dtype)?];
        operands.extend(bias.map(|bias| b.cast(bias, dtype)).transpose()?);
        b.add(self.conv.clone(), &operands)
    }
}

impl Operator for ConvInteger {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x, weights, x_zero, weights_zero] = operands(inputs)?;
        for (codes, zero) in [(x, x_zero), (weights, weights_zero)] {
            ensure!(matches!(codes.dtype, I8 | U8), "an operand must be int8 or uint8, not {}", codes.dtype);
            check_same_dtype(&[codes, zero])?;
        }
        let widened = |ty: &SymbolicType| SymbolicType::new(I32, &ty.shape);
        let output = self.conv.infer(&[&widened(x), &widened(weights)])?;
        ensure!(x_zero.rank() == 0, "zero point {x_zero} is not one number");
        check_for_each_filter(weights_zero, &output)?;
        Ok(output)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let centered = |codes: &Tensor, zero: Tensor| {
            map(&[codes.clone(), zero], TensorType::new(I32, codes.shape()), |[code, zero]: [i128; 2]| code - zero)
        };
        let weights_zero = along(&inputs[3], inputs[1].ty().rank() - 1)?;
        self.conv.evaluate(&[centered(&inputs[0], inputs[2].clone())?, centered(&inputs[1], weights_zero)?], output)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        // `f32` has the fast kernels, and is exact while no sum can pass 2²⁴.
        let terms: Extent = b.dims(inputs[1])[1..].iter().product();
        let totals = self.in_type(b, inputs, None, if terms <= (1 << 24) / (255 * 255) { F32 } else { I32 })?;
        b.cast(totals, I32).map(Some)
    }
}

/// `(x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero, bias?)`: a [`ConvInteger`] plus an `I32`
/// bias, times both its operands' scales, [quantised](Quantize) again to the type of `zero`.
///
/// The scales are `F32`. `weights_scale` is shaped as `weights_zero` may be, and the other parameters have no axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuantizedConv {
    /// The window and the groups.
    pub conv: Conv,
}

impl QuantizedConv {
    fn integer(&self) -> ConvInteger {
        ConvInteger { conv: self.conv.clone() }
    }
}

impl Operator for QuantizedConv {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let ([x, x_scale, x_zero, weights, weights_scale, weights_zero, scale, zero], bias) =
            operands_and_optional(inputs, 1)?;
        let totals = self.integer().infer(&[x, weights, x_zero, weights_zero])?;
        check_scales(&[x_scale, scale], &[])?;
        check_same_dtype(&[x_scale, weights_scale])?;
        check_for_each_filter(weights_scale, &totals)?;
        ensure!(zero.rank() == 0, "zero point {zero} is not one number");
        let expected = SymbolicType::new(I32, &totals.shape[1..2]);
        ensure!(bias.iter().all(|&bias| *bias == expected), "the bias must be {expected}");
        Quantize::new(zero.dtype).infer(&[&SymbolicType::new(F32, &totals.shape), scale, zero])
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let mut totals = Op::from(self.integer()).evaluate(&[0, 3, 2, 5].map(|operand| inputs[operand].clone()))?;
        let spatial_axes = output.rank() - 2;
        if let Some(bias) = inputs.get(8) {
            totals = Op::from(Binary::Add).evaluate(&[totals, along(bias, spatial_axes)?])?;
        }
        rescaled(totals, [&inputs[1], &along(&inputs[4], spatial_axes)?], &inputs[6..8], output)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        // The totals are about to be rounded to `f32` anyway.
        let codes = [0, 3, 2, 5].map(|operand| inputs[operand]);
        let totals = self.integer().in_type(b, &codes, inputs.get(8).copied(), F32)?;
        let weights_scale = b.along(inputs[4], 1, b.rank(totals))?;
        rescale(b, totals, [inputs[1], weights_scale], &inputs[6..8]).map(Some)
    }
}

fn check_scales(scales: &[&SymbolicType], shape: &[Extent]) -> Result<()> {
    for scale in scales {
        let fits = scale.dtype == F32 && broadcasts_to(&scale.shape, shape);
        ensure!(fits, "scale {scale} is not float32 that broadcasts to {shape:?}");
    }
    Ok(())
}

fn check_for_each_filter(parameter: &SymbolicType, output: &SymbolicType) -> Result<()> {
    let fits = parameter.rank() == 1 && broadcasts_to(&parameter.shape, &output.shape[1..2]);
    ensure!(fits, "{parameter} doesn't have a value for each of {} filters", output.shape[1]);
    Ok(())
}

/// A vector with so many axes of extent 1 after its own.
fn along(vector: &Tensor, more_axes: usize) -> Result<Tensor> {
    vector.reshape([vector.shape(), &vec![1; more_axes]].concat())
}

/// The reference's integer totals times two scales. `requantized` is empty, or a scale and a zero point for the result.
fn rescaled(totals: Tensor, scales: [&Tensor; 2], requantized: &[Tensor], output: TensorType) -> Result<Tensor> {
    let operands = [totals, scales[0].clone(), scales[1].clone()];
    let product = |ty| map(&operands, ty, |[total, first, second]: [f64; 3]| total * first * second);
    let [scale, zero] = requantized else { return product(output) };
    let exact = product(TensorType::new(F64, output.shape.clone()))?;
    Quantize::new(output.dtype)
        .evaluate(&[exact, Tensor::new(scale.shape(), scale.to_wide::<f64>()?)?, zero.clone()], output)
}

/// Builds what [`rescaled`] computes, with one product for each total.
fn rescale(b: &mut Builder, totals: ValueId, scales: [ValueId; 2], requantized: &[ValueId]) -> Result<ValueId> {
    let both = b.add(Binary::Mul, &scales)?;
    let factors = [b.cast(totals, F32)?, b.with_optional(Binary::Div, both, requantized.first().copied())?];
    let product = b.add(Binary::Mul, &factors)?;
    let &[_, zero] = requantized else { return Ok(product) };
    let one = b.scalar(F32, 1.0)?;
    b.add(Quantize::new(b.dtype(zero)), &[product, one, zero])
}
