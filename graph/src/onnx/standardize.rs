//! Rewriting a graph so that each node is one ONNX operator with the same meaning.

use crate::builder::Builder;
use crate::error::Result;
use crate::graph::{Graph, ValueId};
use crate::ops::{Binary, Cast, LayerNorm, MatMul, Op, Pool, PoolKind, Reduction, Unary, Where};
use crate::tensor::DataType;

pub(super) fn standardize(graph: &Graph) -> Result<Graph> {
    let is_foreign = |op: &Op| match op {
        Op::Unary(op) => matches!(op, Unary::Gelu | Unary::GeluTanh | Unary::Silu),
        Op::LayerNorm(norm) => norm.rms,
        _ => matches!(op, Op::Attention(_) | Op::Resample(_) | Op::MatMulInteger(_)),
    };
    let parts = graph.decompose(|node| is_foreign(&graph[node].op))?;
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
            b.add(MatMul::default(), &operands)
        }
        Op::LayerNorm(norm @ LayerNorm { axis, .. }) if operands.len() == 1 => {
            let ones = b.full(b.dtype(x), &b.shape(x)[*axis..], 1.0)?;
            b.add(*norm, &[x, ones])
        }
        Op::Binary(Binary::Mod) if b.dtype(x).is_float() => floored_remainder(b, x, operands[1]),
        Op::Binary(Binary::Pow) if b.dtype(x).is_integer() && !matches!(b.dtype(x), DataType::I32 | DataType::I64) => {
            let wide = [b.cast(x, DataType::I64)?, b.cast(operands[1], DataType::I64)?];
            let power = b.add(Binary::Pow, &wide)?;
            b.cast_like(power, x)
        }
        Op::Cast(cast) if b.dtype(x).is_float() && (cast.saturate || cast.to.is_integer()) => {
            saturating_cast(b, x, cast.to)
        }
        Op::Reduce(reduce) if let Some(wider) = wider_type_for(reduce.kind, b.dtype(x)) => {
            let wide = b.cast(x, wider)?;
            let reduced = b.add(op.clone(), &[wide])?;
            b.cast_like(reduced, x)
        }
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

/// The type to reduce in, if not the operand's own.
fn wider_type_for(kind: Reduction, dtype: DataType) -> Option<DataType> {
    match (dtype, kind) {
        (DataType::Bool, _) => Some(DataType::I32),
        // Of the integers under 32 bits, ONNX reduces only bytes, and only to their extremes.
        (DataType::I8 | DataType::U8, Reduction::Max | Reduction::Min) => None,
        _ => (dtype.is_integer() && dtype.bits() < 32).then_some(DataType::I64),
    }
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
