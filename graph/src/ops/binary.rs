//! Elementwise functions of two and three operands, which broadcast by NumPy's rule.

use super::lanes::{Number, map};
use super::{Operator, check_same_dtype, operands};
use crate::error::{Result, ensure};
use crate::symbolic::SymbolicType;
use crate::tensor::{DataType, Tensor, TensorType, broadcast_shapes};

/// An elementwise function of two operands of one element type.
///
/// Integer arithmetic wraps, and dividing an integer by zero gives zero. Comparisons give `Bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the plain variants are the functions of those names")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero.
    Div,
    /// The remainder with the divisor's sign, as in Python.
    Mod,
    /// The remainder with the dividend's sign, as in C.
    Rem,
    /// C's `pow`. An integer to a negative power is the true result rounded toward zero, or zero.
    Pow,
    /// NaN if either operand is.
    Max,
    /// NaN if either operand is.
    Min,
    /// Bitwise, on integers and `Bool`.
    And,
    /// Bitwise, on integers and `Bool`.
    Or,
    /// Bitwise, on integers and `Bool`.
    Xor,
    /// On unsigned integers. A shift by the type's width or more gives zero.
    ShiftLeft,
    /// On unsigned integers. A shift by the type's width or more gives zero.
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

kinds!(
    Binary: Add Sub Mul Div Mod Rem Pow Max Min And Or Xor ShiftLeft ShiftRight
    Equal Less LessOrEqual Greater GreaterOrEqual
);

impl Binary {
    /// Whether the result is `Bool` whatever the operands are.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual)
    }

    /// The functions that are written the same way for both wide types.
    fn of_numbers<N: Number>(self, a: N, b: N) -> N {
        let holds = match self {
            Self::Add => return a.plus(b),
            Self::Mul => return a.times(b),
            Self::Max => return a.greater(b),
            Self::Min => return a.lesser(b),
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
            _ => a == b,
        };
        if holds { N::ONE } else { N::default() }
    }

    fn of_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Sub => a - b,
            Self::Div => a / b,
            Self::Mod if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
            Self::Mod | Self::Rem => a % b,
            Self::Pow => a.powf(b),
            _ => self.of_numbers(a, b),
        }
    }

    fn of_integers(self, a: i128, b: i128) -> i128 {
        match self {
            Self::Sub => a - b,
            Self::Div | Self::Mod | Self::Rem if b == 0 => 0,
            Self::Div => a / b,
            Self::Mod => (a % b + b) % b,
            Self::Rem => a % b,
            Self::Pow => integer_power(a, b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a << b.min(64),
            Self::ShiftRight => a >> b.min(64),
            _ => self.of_numbers(a, b),
        }
    }
}

fn integer_power(mut base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut left) = (1i128, exponent.unsigned_abs());
    while left > 0 {
        if left & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        left >>= 1;
    }
    result
}

impl Operator for Binary {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [a, b] = operands(inputs)?;
        check_same_dtype(inputs)?;
        let accepted = match self {
            Self::And | Self::Or | Self::Xor => !a.dtype.is_float(),
            Self::ShiftLeft | Self::ShiftRight => a.dtype.is_integer() && !a.dtype.is_signed_integer(),
            Self::Equal => true,
            _ => a.dtype != DataType::Bool,
        };
        ensure!(accepted, "{} is not defined on {}", self.name(), a.dtype);
        let dtype = if self.is_comparison() { DataType::Bool } else { a.dtype };
        Ok(SymbolicType::new(dtype, &broadcast_shapes(&a.shape, &b.shape)?))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        match self {
            _ if !inputs[0].dtype().is_float() => map(inputs, output, |[a, b]| self.of_integers(a, b)),
            // Its own loop, since every weight that a BatchNorm folds into comes through here.
            Self::Mul => map(inputs, output, |[a, b]: [f64; 2]| a * b),
            _ => map(inputs, output, |[a, b]| self.of_floats(a, b)),
        }
    }
}

/// `(condition: Bool, a, b)`: `a` where the condition holds, else `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Where;

impl Operator for Where {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [condition, a, b] = operands(inputs)?;
        ensure!(condition.dtype == DataType::Bool, "the condition must be bool, not {}", condition.dtype);
        check_same_dtype(&[a, b])?;
        let shape = broadcast_shapes(&a.shape, &b.shape)?;
        Ok(SymbolicType::new(a.dtype, &broadcast_shapes(&shape, &condition.shape)?))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        fn choose<N: Number>([condition, a, b]: [N; 3]) -> N {
            if condition == N::ONE { a } else { b }
        }
        match output.dtype.is_float() {
            true => map(inputs, output, choose::<f64>),
            false => map(inputs, output, choose::<i128>),
        }
    }
}
