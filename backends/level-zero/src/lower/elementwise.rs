//! Elementwise functions and conversions.

use abreast_graph::DataType::{self, Bool, F16};
use abreast_graph::ops::{Binary, Unary};
use abreast_graph::{TensorType, broadcast_shapes};
use abreast_hal::Result;

use super::{Lowering, unsupported};
use crate::ir::{Kind, Port};

pub(super) const BROADCAST: &str = r#"auto_broadcast="numpy""#;

/// The layer for a function that has no parameters.
fn plain_unary(op: Unary) -> Option<(Kind, &'static str)> {
    use Unary::{
        Abs, Acos, Asin, Atan, Cos, Cosh, Erf, Exp, Floor, Log, Relu, Sigmoid, Sign, Sin, Sinh, Sqrt, Tan, Tanh,
    };
    Some(match op {
        Abs | Acos | Asin | Atan | Cos | Cosh | Erf | Exp | Floor | Log => (Kind(op.name(), 1), ""),
        Relu | Sigmoid | Sign | Sin | Sinh | Sqrt | Tan | Tanh => (Kind(op.name(), 1), ""),
        Unary::Acosh | Unary::Asinh | Unary::Atanh => (Kind(op.name(), 4), ""),
        Unary::Neg => (Kind("Negative", 1), ""),
        Unary::Ceil => (Kind("Ceiling", 1), ""),
        Unary::Not => (Kind("LogicalNot", 1), ""),
        Unary::Softplus => (Kind("SoftPlus", 4), ""),
        Unary::Silu => (Kind("Swish", 4), ""),
        Unary::HardSwish => (Kind("HSwish", 4), ""),
        Unary::Round => (Kind("Round", 5), r#"mode="half_to_even""#),
        Unary::Gelu => (Kind("Gelu", 7), r#"approximation_mode="ERF""#),
        Unary::GeluTanh => (Kind("Gelu", 7), r#"approximation_mode="TANH""#),
        _ => return None,
    })
}

pub(super) fn has_unary(op: Unary) -> bool {
    use Unary::{Clip, Elu, HardSigmoid, IsNan, LeakyRelu, Reciprocal};
    let is_finite = |numbers: &[f32]| numbers.iter().all(|number| number.is_finite());
    match op {
        Reciprocal | IsNan => true,
        LeakyRelu { alpha } | Elu { alpha } => is_finite(&[alpha]),
        HardSigmoid { alpha, beta } => is_finite(&[alpha, beta]),
        Clip { min, max } => min <= max,
        _ => plain_unary(op).is_some(),
    }
}

pub(super) fn binary_layer(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add | Binary::Equal | Binary::Less | Binary::Greater => op.name(),
        Binary::Sub => "Subtract",
        Binary::Mul => "Multiply",
        Binary::Div => "Divide",
        Binary::Mod => "FloorMod",
        Binary::Rem => "Mod",
        Binary::Pow => "Power",
        Binary::Max => "Maximum",
        Binary::Min => "Minimum",
        Binary::And => "LogicalAnd",
        Binary::Or => "LogicalOr",
        Binary::Xor => "LogicalXor",
        Binary::LessOrEqual => "LessEqual",
        Binary::GreaterOrEqual => "GreaterEqual",
        _ => return None,
    })
}

impl Lowering<'_> {
    pub(super) fn unary(&mut self, op: Unary, x: Port) -> Result<Port> {
        if let Some((kind, attributes)) = plain_unary(op) {
            return Ok(self.net.map(kind, attributes, &[x]));
        }
        Ok(match op {
            Unary::Reciprocal => {
                let one = self.number(1.0);
                self.binary(Binary::Div, one, x)?
            }
            Unary::LeakyRelu { alpha } => {
                let slope = self.number(alpha.into());
                self.net.map(Kind("PRelu", 1), "", &[x, slope])
            }
            Unary::HardSigmoid { alpha, beta } => {
                let inputs = [x, self.net.scalar(F16, alpha.into()), self.net.scalar(F16, beta.into())];
                self.net.map(Kind("HardSigmoid", 1), "", &inputs)
            }
            Unary::Elu { alpha } => self.net.map(Kind("Elu", 1), &format!(r#"alpha="{alpha:e}""#), &[x]),
            Unary::Clip { min, max } => self.clamp(x, min.into(), max.into()),
            Unary::IsNan => self.test(Kind("IsNaN", 10), "", &[x]),
            other => return Err(unsupported(other.name())),
        })
    }

    pub(super) fn binary(&mut self, op: Binary, a: Port, b: Port) -> Result<Port> {
        let kind = Kind(binary_layer(op).ok_or_else(|| unsupported(op.name()))?, 1);
        let shape = broadcast_shapes(&self.net.shape(a), &self.net.shape(b))?;
        let dtype = if op.is_comparison() { Bool } else { self.net.dtype(a) };
        Ok(self.net.add_with_outputs(kind, BROADCAST, &[a, b], vec![TensorType::new(dtype, shape)]))
    }

    pub(super) fn with_number(&mut self, op: Binary, x: Port, number: f64) -> Result<Port> {
        let number = self.number(number);
        self.binary(op, x, number)
    }

    pub(super) fn number(&mut self, value: f64) -> Port {
        let scalar = self.net.scalar(F16, value);
        self.net.reshape(scalar, &[1])
    }

    pub(super) fn clamp(&mut self, x: Port, min: f64, max: f64) -> Port {
        let (least, greatest) = F16.finite_range();
        let attributes = format!(r#"min="{:e}" max="{:e}""#, min.clamp(least, greatest), max.clamp(least, greatest));
        self.net.map(Kind("Clamp", 1), &attributes, &[x])
    }

    /// A layer that gives a truth value for each element of its first input.
    fn test(&mut self, kind: Kind, attributes: &str, inputs: &[Port]) -> Port {
        self.net.add_with_outputs(kind, attributes, inputs, vec![TensorType::new(Bool, self.net.shape(inputs[0]))])
    }

    pub(super) fn select(&mut self, operands: &[Port], shape: &[usize]) -> Port {
        // The layer's condition can't be larger than its choices.
        let mut inputs = operands.to_vec();
        let choices = broadcast_shapes(&self.net.shape(inputs[1]), &self.net.shape(inputs[2]));
        if !choices.is_ok_and(|choices| choices == shape) {
            inputs[1] = self.expand(inputs[1], shape);
        }
        let output = TensorType::new(self.net.dtype(inputs[1]), shape);
        self.net.add_with_outputs(Kind("Select", 1), BROADCAST, &inputs, vec![output])
    }

    pub(super) fn cast(&mut self, x: Port, to: DataType) -> Result<Port> {
        if self.net.dtype(x) == to {
            return Ok(x);
        }
        let x = self.net.convert(x, F16);
        match to {
            F16 => Ok(x),
            Bool => {
                let zero = self.number(0.0);
                Ok(self.test(Kind("NotEqual", 1), BROADCAST, &[x, zero]))
            }
            // How a `Convert` rounds and saturates is each device's own, so it is given only whole numbers in range.
            _ => {
                let (least, greatest) = to.finite_range();
                let inside = self.clamp(x, least, greatest);
                let size = self.unary(Unary::Abs, inside)?;
                let (whole, sign) = (self.unary(Unary::Floor, size)?, self.unary(Unary::Sign, inside)?);
                let truncated = self.binary(Binary::Mul, whole, sign)?;
                Ok(self.net.convert(truncated, to))
            }
        }
    }
}
