//! Elementwise functions of one operand.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::lanes::{Number, map};
use super::{Binary, Operator, Where, operands};
use crate::builder::Builder;
use crate::error::{Result, ensure};
use crate::graph::ValueId;
use crate::symbolic::SymbolicType;
use crate::tensor::{DataType, Tensor, TensorType};

/// An elementwise function of one operand. NaN gives NaN.
///
/// `Abs`, `Neg`, `Sign` and `Relu` take integers too, and wrap; `Not` takes integers and `Bool`; the
/// rest take floats only.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the plain variants are the functions of those names")]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Ceil,
    Floor,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
    Reciprocal,
    Exp,
    Log,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Sigmoid,
    Relu,
    /// `log(1 + exp(x))`, without overflow.
    Softplus,
    /// `x / 2 * (1 + erf(x / √2))`.
    Gelu,
    /// `x / 2 * (1 + tanh(√(2/π) * (x + 0.044715 x³)))`.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x * clip(x / 6 + 1/2, 0, 1)`.
    HardSwish,
    /// `clip(alpha * x + beta, 0, 1)`.
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    /// `alpha * x` below zero, else `x`.
    LeakyRelu {
        alpha: f32,
    },
    /// `alpha * (exp(x) - 1)` below zero, else `x`.
    Elu {
        alpha: f32,
    },
    /// `min(max(x, min), max)`. A missing bound is an infinity.
    Clip {
        min: f32,
        max: f32,
    },
    /// Logical for `Bool`, bitwise for integers.
    Not,
    /// Gives `Bool`.
    IsNan,
}

/// The constants of [`Unary::GeluTanh`]: `√(2/π)` and the cube's weight.
pub(crate) const GELU_TANH: (f64, f64) = (FRAC_2_SQRT_PI * FRAC_1_SQRT_2, 0.044715);

kinds!(
    Unary: Abs Neg Sign Ceil Floor Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan
    Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid Relu Softplus Gelu GeluTanh Silu HardSwish
    HardSigmoid LeakyRelu Elu Clip Not IsNan
);

impl Unary {
    /// The function of one floating-point element.
    pub fn of_float(self, x: f64) -> f64 {
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        match self {
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Ceil => x.ceil(),
            Self::Floor => x.floor(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Reciprocal => x.recip(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Erf => libm::erf(x),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
            Self::Asinh => libm::asinh(x),
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Sigmoid => sigmoid(x),
            Self::Relu => x.greater(0.0),
            Self::Softplus => x.greater(0.0) + (-x.abs()).exp().ln_1p(),
            Self::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
            Self::GeluTanh => 0.5 * x * (1.0 + (GELU_TANH.0 * (x + GELU_TANH.1 * x.powi(3))).tanh()),
            Self::Silu => x * sigmoid(x),
            Self::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::HardSigmoid { alpha, beta } => (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0),
            Self::LeakyRelu { alpha } if x < 0.0 => f64::from(alpha) * x,
            Self::Elu { alpha } if x < 0.0 => f64::from(alpha) * x.exp_m1(),
            Self::LeakyRelu { .. } | Self::Elu { .. } => x,
            Self::Clip { min, max } => x.greater(min.into()).lesser(max.into()),
            Self::Not => f64::from(x == 0.0),
            Self::IsNan => f64::from(x.is_nan()),
        }
    }
}

impl Operator for Unary {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        let accepted = match self {
            Self::Abs | Self::Neg | Self::Sign | Self::Relu => x.dtype != DataType::Bool,
            Self::Not => !x.dtype.is_float(),
            _ => x.dtype.is_float(),
        };
        ensure!(accepted, "{} is not defined on {}", self.name(), x.dtype);
        let dtype = if *self == Self::IsNan { DataType::Bool } else { x.dtype };
        Ok(SymbolicType::new(dtype, &x.shape))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        if !inputs[0].dtype().is_integer() {
            return map(inputs, output, |[x]| self.of_float(x));
        }
        map(inputs, output, |[x]: [i128; 1]| match self {
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Sign => x.signum(),
            Self::Relu => x.max(0),
            _ => !x,
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let x = inputs[0];
        let gate = match *self {
            Self::Silu => b.add(Self::Sigmoid, &[x])?,
            Self::HardSwish => b.add(Self::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }, &[x])?,
            Self::Gelu => {
                let scaled = b.with_scalar(Binary::Mul, x, FRAC_1_SQRT_2)?;
                half_of_one_plus(b, Self::Erf, scaled)?
            }
            Self::GeluTanh => {
                let square = b.add(Binary::Mul, &[x, x])?;
                let factor = b.with_scalar(Binary::Mul, square, GELU_TANH.0 * GELU_TANH.1)?;
                let factor = b.with_scalar(Binary::Add, factor, GELU_TANH.0)?;
                let inner = b.add(Binary::Mul, &[x, factor])?;
                half_of_one_plus(b, Self::Tanh, inner)?
            }
            Self::HardSigmoid { alpha, beta } => {
                let scaled = b.with_scalar(Binary::Mul, x, alpha.into())?;
                let shifted = b.with_scalar(Binary::Add, scaled, beta.into())?;
                return b.add(Self::Clip { min: 0.0, max: 1.0 }, &[shifted]).map(Some);
            }
            Self::Clip { min, max } => {
                let raised = b.with_scalar(Binary::Max, x, min.into())?;
                return b.with_scalar(Binary::Min, raised, max.into()).map(Some);
            }
            Self::LeakyRelu { alpha } => return scaled_below_zero(b, x, x, alpha).map(Some),
            Self::Elu { alpha } => {
                let exp = b.add(Self::Exp, &[x])?;
                let curve = b.with_scalar(Binary::Sub, exp, 1.0)?;
                return scaled_below_zero(b, x, curve, alpha).map(Some);
            }
            _ => return Ok(None),
        };
        b.add(Binary::Mul, &[x, gate]).map(Some)
    }
}

fn half_of_one_plus(b: &mut Builder, function: Unary, x: ValueId) -> Result<ValueId> {
    let curve = b.add(function, &[x])?;
    let raised = b.with_scalar(Binary::Add, curve, 1.0)?;
    b.with_scalar(Binary::Mul, raised, 0.5)
}

/// `alpha * curve` where `x` is below zero, else `x`.
fn scaled_below_zero(b: &mut Builder, x: ValueId, curve: ValueId, alpha: f32) -> Result<ValueId> {
    let below = b.with_scalar(Binary::Less, x, 0.0)?;
    let scaled = b.with_scalar(Binary::Mul, curve, alpha.into())?;
    b.add(Where, &[below, scaled, x])
}
