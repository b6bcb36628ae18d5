//! Rewriting a graph so that each node is one ONNX operator with the same meaning.

use crate::builder::Builder;
use crate::error::Result;
use crate::graph::{Graph, ValueId};
use crate::ops::{Binary, Cast, LayerNorm, MatMul, Op, Pool, PoolKind, Reduce, Reduction, Unary, Where};
use crate::tensor::DataType;

pub(super) fn standardize(graph: &Graph) -> Result<Graph> {
    let is_foreign = |op: &Op| match op {
        Op::Unary(op) => matches!(op, Unary::Gelu | Unary::GeluTanh | Unary::Silu),
        Op::LayerNorm(norm) => norm.rms,
        _ => op.is_high_level() || matches!(op, Op::Attention(_) | Op::Resample(_) | Op::MatMulInteger(_)),
    };
    let mut parts = graph.decompose(|node| is_foreign(&graph[node].op))?;
    // The parts of a composite may be composites too.
    while parts.nodes().iter().any(|node| is_foreign(&node.op)) {
        parts = parts.decompose(|node| is_foreign(&parts[node].op))?;
    }
    parts.rebuild(&[], |b, node, operands| respell(b, &parts[node].op, operands))
}

fn respell(b: &mut Builder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let x = operands[0];
    let result = match op {
        Op::MatMul(product) if *product != MatMul::default() => {
            let mut swap: Vec<usize> = (0..b.rank(x)).collect();
            swap.swap(b.rank(x) - 2, b.rank(x) - 1);
            let mut plain = |x, transposed| if transposed { b.transpose(x, &swap) } else { Ok(x) };
            let operands = [plain(x, product.transpose_a)?, plain(operands[1], product.transpose_b)?];
            let plain = Op::from(MatMul::default());
            widened(b, &plain, &operands, wider_type_for(&plain, b.dtype(x)).unwrap_or(b.dtype(x)))
        }
        Op::LayerNorm(norm @ LayerNorm { axis, .. }) if operands.len() == 1 => {
            let ones = b.full(b.dtype(x), &b.shape(x)[*axis..], 1.0)?;
            b.add(*norm, &[x, ones])
        }
        Op::Binary(Binary::Mod) if b.dtype(x).is_float() => floored_remainder(b, x, operands[1]),
        Op::Binary(Binary::Pow) if b.dtype(x).is_integer() && !matches!(b.dtype(x), DataType::I32 | DataType::I64) => {
            let exponent = signed_exponent(b, operands[1])?;
            let wide = [b.cast(x, DataType::I64)?, exponent];
            let power = b.add(Binary::Pow, &wide)?;
            b.cast_like(power, x)
        }
        Op::Cast(cast) if b.dtype(x).is_float() && (cast.saturate || cast.to.is_integer()) => {
            saturating_cast(b, x, cast.to)
        }
        // ONNX has these two only for signed types.
        Op::Unary(Unary::Relu) if is_unsigned(b.dtype(x)) => b.with_scalar(Binary::Max, x, 0.0),
        Op::Unary(Unary::Neg) if is_unsigned(b.dtype(x)) => {
            let zero = b.scalar(b.dtype(x), 0.0)?;
            b.add(Binary::Sub, &[zero, x])
        }
        _ if let Some(wider) = wider_type_for(op, b.dtype(x)) => widened(b, op, operands, wider),
        Op::GatherNd(_) | Op::ScatterNd(_) => {
            let mut operands = operands.to_vec();
            operands[1] = b.cast(operands[1], DataType::I64)?;
            b.add(op.clone(), &operands)
        }
        // ONNX's index counts through the whole tensor, and ours through one plane.
        Op::Pool(Pool { kind: PoolKind::MaxIndex, .. }) => {
            let index = b.add(op.clone(), &[x])?;
            b.with_scalar(Binary::Mod, index, b.ty(x).around(1).2 as f64)
        }
        Op::Pool(pool) if pool.kind == PoolKind::Sum && !pool.ceil => {
            let mean = b.add(Pool { kind: PoolKind::Average { count_padding: true }, ..pool.clone() }, &[x])?;
            b.scaled(mean, pool.window.kernel.iter().product::<usize>() as f64)
        }
        _ => return Ok(None),
    };
    result.map(Some)
}

fn is_unsigned(dtype: DataType) -> bool {
    dtype.is_integer() && !dtype.is_signed_integer()
}

/// The type to compute in, if ONNX's operator doesn't take the operand's own.
fn wider_type_for(op: &Op, dtype: DataType) -> Option<DataType> {
    let is_short_integer = dtype.is_integer() && dtype.bits() < 32;
    match (op, dtype) {
        (Op::Reduce(_) | Op::ArgReduce(_) | Op::TopK(_), DataType::Bool) => Some(DataType::I32),
        (Op::TopK(_), DataType::BF16) => Some(DataType::F32),
        // Of the integers under 32 bits, ONNX reduces only bytes, and only to their extremes.
        (Op::Reduce(Reduce { kind: Reduction::Max | Reduction::Min, .. }), DataType::I8 | DataType::U8) => None,
        (Op::Reduce(_), _) if is_short_integer => Some(DataType::I64),
        (Op::MatMul(_) | Op::Cumulative(_), _) if is_short_integer => Some(DataType::I32),
        _ => None,
    }
}

/// The operator on its operands in a wider type, with a result of the type that it would have had.
fn widened(b: &mut Builder, op: &Op, operands: &[ValueId], wider: DataType) -> Result<ValueId> {
    let result_type = op.infer(&operands.iter().map(|&operand| b.ty(operand)).collect::<Vec<_>>())?.dtype;
    let wide = operands.iter().map(|&operand| b.cast(operand, wider)).collect::<Result<Vec<_>>>()?;
    let result = b.add(op.clone(), &wide)?;
    b.cast(result, result_type)
}

/// An integer exponent as an `I64` that gives the same powers, once they have wrapped.
fn signed_exponent(b: &mut Builder, mut exponent: ValueId) -> Result<ValueId> {
    if b.dtype(exponent) == DataType::U64 {
        // In 64 bits, an odd number's powers repeat every 2⁶², and an even number's are zero long before.
        let period = 2f64.powi(62);
        let within_period = b.with_scalar(Binary::Mod, exponent, period)?;
        let equivalent = b.with_scalar(Binary::Add, within_period, period)?;
        exponent = b.add(Binary::Min, &[exponent, equivalent])?;
    }
    b.cast(exponent, DataType::I64)
}

fn floored_remainder(b: &mut Builder, x: ValueId, divisor: ValueId) -> Result<ValueId> {
    let remainder = b.add(Binary::Rem, &[x, divisor])?;
    let signs = [b.add(Unary::Sign, &[remainder])?, b.add(Unary::Sign, &[divisor])?];
    let sign = b.add(Binary::Mul, &signs)?;
    let operands = [b.with_scalar(Binary::Less, sign, 0.0)?, b.add(Binary::Add, &[remainder, divisor])?, remainder];
    b.add(Where, &operands)
}

/// ONNX leaves a value that is out of range undefined. The ranges of wider integers aren't floats, and are left so.
fn saturating_cast(b: &mut Builder, x: ValueId, to: DataType) -> Result<ValueId> {
    let (least, greatest) = to.finite_range();
    let mut x = b.widen(x)?;
    if to.size() < 4 && to != DataType::Bool {
        let clipped = b.add(Unary::Clip { min: least as f32, max: greatest as f32 }, &[x])?;
        let magnitude = b.add(Unary::Abs, &[x])?;
        let is_infinite = b.with_scalar(Binary::Equal, magnitude, f64::INFINITY)?;
        x = if to.is_float() { b.add(Where, &[is_infinite, x, clipped])? } else { clipped };
    }
    b.add(Cast { to, saturate: false }, &[x])
}
