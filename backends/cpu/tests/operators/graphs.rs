//! Whole random graphs, for what goes wrong between kernels: fusions, layouts and reused memory.

use abreast_graph::ops::{Binary, Conv, Cumulative, LayerNorm, Pad, PadMode, Pool, PoolKind, Softmax, Unary, Window};
use abreast_graph::{DataType, Result, ValueId};

use crate::case::Case;

/// Every value is `[2, side, side, side]`, so that any can meet any other, in any order of axes.
pub fn mixed(case: &mut Case) -> Result<ValueId> {
    let side = case.pick(&[3, 8, 9, 17]);
    let shape = [2, side, side, side];
    case.tolerance = (1e-4, 1e-4);
    let mut values = vec![case.input(DataType::F32, &shape)?];
    for _ in 0..case.random.usize(2..30) {
        let latest = values[values.len() - 1];
        let (x, other) = (if case.one_in(4) { case.pick(&values) } else { latest }, case.pick(&values));
        let value = grow(case, x, other, side)?;
        if case.one_in(10) {
            case.escaping.push(value);
        }
        values.push(value);
    }
    Ok(values[values.len() - 1])
}

fn grow(case: &mut Case, x: ValueId, other: ValueId, side: usize) -> Result<ValueId> {
    let (shape, axis) = (case.builder.shape(x), case.random.usize(1..4));
    let same_size = |taps: usize| Window {
        pads_before: vec![taps / 2; 2],
        pads_after: vec![taps / 2; 2],
        ..Window::new(&[taps; 2])
    };
    match case.random.usize(..16) {
        0 | 1 => {
            let (taps, groups) = (case.pick(&[1, 1, 3]), case.pick(&[1, 1, side]));
            let weights = small_weights(case, &[side, side / groups, taps, taps])?;
            case.add(Conv { window: same_size(taps), groups }, &[x, weights])
        }
        2 | 3 => {
            let rows = case.builder.reshape(x, &[2 * side * side, side])?;
            let weights = small_weights(case, &[side, side])?;
            let product = case.builder.matmul(rows, weights, false, false)?;
            case.builder.reshape(product, &shape)
        }
        4 => {
            let bounded = case.add(Unary::Sigmoid, &[other])?;
            case.builder.matmul(x, bounded, false, case.random.bool())
        }
        5..=8 => case.add(Binary::Add, &[x, other]),
        9 => {
            let op = case.pick(&[Unary::Relu, Unary::Neg, Unary::Silu, Unary::Abs]);
            case.add(op, &[x])
        }
        10 => {
            let perm: Vec<_> = [0].into_iter().chain(case.permutation(3).into_iter().map(|axis| axis + 1)).collect();
            case.builder.transpose(x, &perm)
        }
        11 => {
            let halves = [case.builder.narrow(x, axis, 1, side - 1)?, case.builder.narrow(other, axis, 0, 1)?];
            case.builder.concat(&halves, axis)
        }
        12 => case.add(Pool { kind: PoolKind::Max, window: same_size(3), ceil: false }, &[x]),
        13 => {
            let normal = case.add(LayerNorm { axis, epsilon: 1.0, rms: false }, &[x])?;
            let gate = case.add(Softmax { axis, log: false }, &[normal])?;
            case.add(Binary::Mul, &[gate, other])
        }
        14 => case.add(Cumulative { axis: 0, product: false, exclusive: false, reverse: false }, &[x]),
        _ => {
            // Longer than one expression may be.
            (0..30).try_fold(x, |value, round| {
                case.add(if round % 2 == 0 { Binary::Max } else { Binary::Sub }, &[value, other])
            })
        }
    }
}

fn small_weights(case: &mut Case, shape: &[usize]) -> Result<ValueId> {
    let weights = case.weights(DataType::F32, shape)?;
    let depth: usize = shape[1..].iter().product();
    case.builder.with_scalar(Binary::Mul, weights, (depth as f64).sqrt().recip())
}

/// Empty operands whose results are not, and an empty result.
pub fn empty(case: &mut Case) -> Result<ValueId> {
    let (dtype, rows) = (case.float_type(), case.extent(9));
    let (a, b) = (case.input(dtype, &[rows, 0])?, case.weights(dtype, &[0, 5])?);
    let nothing = case.add(Unary::Relu, &[a])?;
    case.escaping.push(nothing);
    let product = case.builder.matmul(a, b, false, false)?;
    let x = case.input(dtype, &[rows, 5])?;
    let sum = case.add(Binary::Add, &[product, x])?;
    let (pad, value) =
        (Pad { mode: PadMode::Constant, before: vec![0, 2], after: vec![0, 0] }, case.input(dtype, &[])?);
    let padded = case.add(pad, &[a, value])?;
    case.builder.concat(&[a, sum, padded], 1)
}
