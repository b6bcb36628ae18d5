//! Each elementwise function, as one line of the dialect.
//!
//! A formula's operands are `x`, `y` and `z`, and its attributes `alpha` and `beta`. `$T(..)` converts to
//! the type that it computes with, and `$U(..)` to the unsigned type of that size.

use abreast_graph::DataType;
use abreast_graph::ops::{Binary, Cast, PadMode, Unary};

use super::types::{Compute, rounded, wrapped};
use crate::expr::Function;

fn float_unary(unary: Unary) -> Option<&'static str> {
    Some(match unary {
        Unary::Abs => "fabs(x)",
        Unary::Neg => "-x",
        Unary::Sign => "x > $T(0) ? $T(1) : x < $T(0) ? $T(-1) : x",
        Unary::Ceil => "ceil(x)",
        Unary::Floor => "floor(x)",
        Unary::Round => "rint(x)",
        Unary::Sqrt => "sqrt(x)",
        Unary::Reciprocal => "QUOTIENT($T(1), x)",
        Unary::Exp => "exp(x)",
        Unary::Log => "log(x)",
        Unary::Erf => "erf(x)",
        Unary::Sin => "sin(x)",
        Unary::Cos => "cos(x)",
        Unary::Tan => "tan(x)",
        Unary::Asin => "asin(x)",
        Unary::Acos => "acos(x)",
        Unary::Atan => "atan(x)",
        Unary::Sinh => "sinh(x)",
        Unary::Cosh => "cosh(x)",
        Unary::Tanh => "tanh(x)",
        Unary::Asinh => "asinh(x)",
        Unary::Acosh => "acosh(x)",
        Unary::Atanh => "atanh(x)",
        Unary::Sigmoid => "$T(1) / ($T(1) + exp(-x))",
        Unary::Relu => "AT_LEAST(x, $T(0))",
        Unary::Softplus => "AT_LEAST(x, $T(0)) + log1p(exp(-fabs(x)))",
        Unary::Gelu => "$T(0.5) * x * ($T(1) + erf(x * $T(0.7071067811865476)))",
        Unary::GeluTanh => "x / ($T(1) + exp($T(-1.5957691216057308) * (x + $T(0.044715) * x * x * x)))",
        Unary::Silu => "x / ($T(1) + exp(-x))",
        Unary::HardSwish => "x * CLAMP(x * $T(0.16666666666666666) + $T(0.5), $T(0), $T(1))",
        Unary::HardSigmoid { .. } => "CLAMP(alpha * x + beta, $T(0), $T(1))",
        Unary::LeakyRelu { .. } => "x < $T(0) ? alpha * x : x",
        Unary::Elu { .. } => "x < $T(0) ? alpha * expm1(x) : x",
        Unary::Clip { .. } => "CLAMP(x, alpha, beta)",
        Unary::IsNan => "isnan(x)",
        _ => return None,
    })
}

/// For `f16`, whose rounding hides the error of a GPU's approximate instructions.
fn half_unary(unary: Unary) -> Option<&'static str> {
    match unary {
        Unary::Sigmoid => Some("QUICK_SIGMOID(x)"),
        Unary::Silu => Some("x * QUICK_SIGMOID(x)"),
        _ => float_unary(unary),
    }
}

fn integer_unary(unary: Unary, dtype: DataType) -> Option<&'static str> {
    Some(match unary {
        Unary::Not if dtype == DataType::Bool => "!x",
        Unary::Not => "~x",
        Unary::Abs => "x < $T(0) ? $T($U(OPAQUE_ZERO) - $U(x)) : x",
        Unary::Neg => "$T($U(OPAQUE_ZERO) - $U(x))",
        Unary::Sign => "x > $T(0) ? $T(1) : x < $T(0) ? $T(-1) : x",
        Unary::Relu => "AT_LEAST(x, $T(0))",
        _ => return None,
    })
}

fn float_binary(binary: Binary) -> Option<&'static str> {
    Some(match binary {
        Binary::Add => "SUM(x, y)",
        Binary::Sub => "DIFFERENCE(x, y)",
        Binary::Mul => "x * y",
        Binary::Div => "QUOTIENT(x, y)",
        Binary::Mod => "fmod(x, y) != $T(0) && (x < $T(0)) != (y < $T(0)) ? fmod(x, y) + y : fmod(x, y)",
        Binary::Rem => "fmod(x, y)",
        Binary::Pow => "y == $T(2) ? x * x : y == $T(3) ? x * x * x : pow(x, y)",
        Binary::Max => "MAX_OR_NAN(x, y)",
        Binary::Min => "isnan(x) || x < y ? x : y",
        _ => return comparison(binary),
    })
}

/// Dividing the least integer by -1 traps on some processors, and GLSL's `%` needs positive operands.
fn integer_binary(binary: Binary, dtype: DataType) -> Option<&'static str> {
    let signed = dtype.is_signed_integer();
    Some(match binary {
        Binary::Add => "$T($U(x) + $U(y))",
        Binary::Sub => "$T($U(x) - $U(y))",
        Binary::Mul => "$T($U(x) * $U(y))",
        Binary::Div if signed => "y == $T(0) ? y : y == $T(-1) ? $T($U(OPAQUE_ZERO) - $U(x)) : x / y",
        Binary::Div => "y == $T(0) ? y : x / y",
        Binary::Rem if signed => "y == $T(0) || y == $T(-1) ? $T(0) : x - x / y * y",
        Binary::Mod if signed => {
            "y == $T(0) || y == $T(-1) || x == x / y * y ? $T(0) : x - x / y * y + ((x ^ y) < $T(0) ? y : $T(0))"
        }
        Binary::Mod | Binary::Rem => "y == $T(0) ? y : x % y",
        Binary::Pow if signed => "y < $T(0) && x != $T(1) && x != $T(-1) ? $T(0) : $T($power($U(x), $U(y)))",
        Binary::Pow => "$T($power($U(x), $U(y)))",
        Binary::Max => "x > y ? x : y",
        Binary::Min => "x < y ? x : y",
        Binary::And => "x & y",
        Binary::Or => "x | y",
        Binary::Xor => "x ^ y",
        Binary::ShiftLeft => "y >= $T($bits) ? $T(0) : $T($U(x) << $U(y))",
        Binary::ShiftRight => "y >= $T($bits) ? $T(0) : x >> y",
        _ => return comparison(binary),
    })
}

fn bool_binary(binary: Binary) -> Option<&'static str> {
    Some(match binary {
        Binary::And | Binary::Min | Binary::Mul => "x && y",
        Binary::Or | Binary::Max | Binary::Add => "x || y",
        Binary::Xor => "x != y",
        Binary::Equal => "x == y",
        _ => return None,
    })
}

fn comparison(binary: Binary) -> Option<&'static str> {
    Some(match binary {
        Binary::Equal => "x == y",
        Binary::Less => "x < y",
        Binary::LessOrEqual => "x <= y",
        Binary::Greater => "x > y",
        Binary::GreaterOrEqual => "x >= y",
        _ => return None,
    })
}

fn padding(mode: PadMode) -> &'static str {
    match mode {
        PadMode::Constant | PadMode::Edge => "CLAMP(x, 0, y - 1)",
        PadMode::Wrap => "x < 0 ? y - 1 - (-x - 1) % y : x % y",
        PadMode::Reflect => "y == 1 ? 0 : y - 1 - CAST(int, abs(CAST(int, $U(abs(x)) % ($U(y - 1) * 2u)) - (y - 1)))",
    }
}

fn cast(from: DataType, Cast { to, saturate }: Cast) -> String {
    let target = Compute::of(to);
    let converted = |value: &str| format!("CAST({}, {value})", target.name());
    let (low, high) = to.finite_range();
    let (low, high) = (format!("$T({low:e})"), format!("$T({high:e})"));
    match to.integer_range() {
        _ if to == DataType::Bool => "x != $T(0)".into(),
        Some((least, greatest)) if from.is_float() => {
            let (least, greatest, zero) = (target.literal(least), target.literal(greatest), target.literal(0));
            format!("isnan(x) ? {zero} : x <= {low} ? {least} : x >= {high} ? {greatest} : {}", converted("x"))
        }
        None if saturate && from.is_float() && from.finite_range().1 > to.finite_range().1 => {
            rounded(to, &converted(&format!("isinf(x) ? x : CLAMP(x, {low}, {high})")))
        }
        _ => rounded(to, &converted("x")),
    }
}

/// For floats of the type `from`. The product of a quantised operator comes with a scale of 1.
fn quantize(from: DataType, to: DataType, saturate: bool) -> String {
    let quotient = rounded(from, "(y == $T(1) ? x : QUOTIENT(x, y))");
    let (least, greatest) = to.finite_range();
    let range = format!("$T({least:e}), $T({greatest:e})");
    match to.is_integer() {
        true => format!("nearest_code({quotient}, $T(z), {range})"),
        false if saturate => rounded(to, &format!("clamped({quotient} + z, {range})")),
        false => rounded(to, &format!("({quotient} + z)")),
    }
}

/// A function's formula for operands of this type, if kernels have one.
pub(crate) fn formula(function: Function, dtype: DataType) -> Option<String> {
    let text = match function {
        Function::Unary(unary) if dtype == DataType::F16 => half_unary(unary)?.into(),
        Function::Unary(unary) if dtype.is_float() => float_unary(unary)?.into(),
        Function::Unary(unary) => wrapped(dtype, integer_unary(unary, dtype)?),
        Function::Binary(binary) if dtype.is_float() => float_binary(binary)?.into(),
        Function::Binary(binary) if dtype == DataType::Bool => bool_binary(binary)?.into(),
        Function::Binary(binary) if binary.is_comparison() => comparison(binary)?.into(),
        Function::Binary(binary) => wrapped(dtype, integer_binary(binary, dtype)?),
        Function::Where => "x ? y : z".into(),
        Function::Cast(to) => wrapped(to.to, &cast(dtype, to)),
        Function::Quantize { to, saturate } => quantize(dtype, to, saturate),
        Function::Dequantize => "($T(x) - $T(z)) * y".into(),
        Function::Padding(mode) => padding(mode).into(),
        Function::Repeated => "y == 2 ? x >> 1 : $T($U(x) / $U(y))".into(),
        Function::TapsWithin => "x <= 0 ? 0 : min(y == 1 ? x : (x - 1) / y + 1, z)".into(),
    };
    let compute = Compute::of(dtype);
    let unsigned = compute.unsigned().name();
    let text = text.replace("$T(", &format!("CAST({}, ", compute.name())).replace("$U(", &format!("CAST({unsigned}, "));
    Some(text.replace("$power", &format!("power_{unsigned}")).replace("$bits", &dtype.bits().to_string()))
}

/// The values of `alpha` and `beta`, as far as a function has them.
pub(super) fn attributes(function: Function) -> impl Iterator<Item = (&'static str, f32)> {
    let values = match function {
        Function::Unary(Unary::HardSigmoid { alpha, beta } | Unary::Clip { min: alpha, max: beta }) => {
            vec![alpha, beta]
        }
        Function::Unary(Unary::LeakyRelu { alpha } | Unary::Elu { alpha }) => vec![alpha],
        _ => Vec::new(),
    };
    ["alpha", "beta"].into_iter().zip(values)
}

/// Whether a rounding error in an operand can change the result by much more than itself.
///
/// Fused operators pass half-precision values on unrounded, except to these.
pub(super) fn is_discontinuous(function: Function) -> bool {
    match function {
        Function::Unary(unary) => matches!(unary, Unary::Sign | Unary::Ceil | Unary::Floor | Unary::Round),
        Function::Binary(binary) => binary.is_comparison() || matches!(binary, Binary::Mod | Binary::Rem),
        Function::Cast(cast) => !cast.to.is_float(),
        Function::Quantize { .. } => true,
        Function::Where | Function::Dequantize | Function::Padding(_) | Function::Repeated | Function::TapsWithin => {
            false
        }
    }
}
