//! Softmax and the normalisations.

use super::prelude::*;
use super::reduce;
use super::shape::as_matrix;
use crate::ops::{ArgReduce, GroupNorm, LayerNorm, Pool, PoolKind, Softmax, Window};
use crate::tensor::broadcasts_to;

/// Applies `function` along the node's axis. Before opset 13 all the axes from there on count as one.
fn along_axis(
    b: &mut Builder,
    node: &Call,
    function: impl FnOnce(&mut Builder, ValueId, usize) -> Result<ValueId>,
) -> Result<ValueId> {
    let x = node.input(0)?;
    let axis = node.axis(if node.opset() < 13 { 1 } else { -1 }, b.rank(x))?;
    as_in_opset(b, x, axis, node.opset(), function)
}

/// Applies `function` along `axis`, as that opset's Softmax would.
pub(super) fn as_in_opset(
    b: &mut Builder,
    x: ValueId,
    axis: usize,
    opset: i64,
    function: impl FnOnce(&mut Builder, ValueId, usize) -> Result<ValueId>,
) -> Result<ValueId> {
    if opset >= 13 || axis + 1 == b.rank(x) {
        return function(b, x, axis);
    }
    let rows = as_matrix(b, x, axis)?;
    let result = function(b, rows, 1)?;
    b.reshape_to(result, &b.dims(x))
}

pub(super) fn softmax(b: &mut Builder, node: &Call, log: bool) -> Result<ValueId> {
    along_axis(b, node, |b, x, axis| b.add(Softmax { axis, log }, &[x]))
}

pub(super) fn hardmax(b: &mut Builder, node: &Call) -> Result<ValueId> {
    along_axis(b, node, |b, x, axis| {
        let best = b.add(ArgReduce { axis, greatest: true, last: false }, &[x])?;
        let positions = b.iota(b.symbolic_ty(x).shape[axis], axis, b.rank(x))?;
        let is_best = b.add(Binary::Equal, &[best, positions])?;
        b.cast_like(is_best, x)
    })
}

fn epsilon(node: &Call) -> Result<f32> {
    node.float_or("epsilon", 1e-5)
}

/// [`LayerNorm`] with a scale and a bias that need only broadcast.
pub(super) fn layer_norm(
    b: &mut Builder,
    op: LayerNorm,
    x: ValueId,
    scale: ValueId,
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let row = b.dims(x).split_off(op.axis);
    let parameters: Vec<ValueId> = [scale].into_iter().chain(bias).collect();
    if parameters
        .iter()
        .all(|&parameter| broadcasts_to(&b.symbolic_ty(parameter).shape, &row) && b.dtype(parameter) == b.dtype(x))
    {
        let whole = parameters.iter().map(|&parameter| b.expand_to(parameter, &row));
        let operands = [Ok(x)].into_iter().chain(whole).collect::<Result<Vec<_>>>()?;
        return b.add(op, &operands);
    }
    let normal = b.add(op, &[x])?;
    let normal = b.cast_like(normal, scale)?;
    let scaled = b.add(Binary::Mul, &[normal, scale])?;
    b.with_optional(Binary::Add, scaled, bias)
}

pub(super) fn layer(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let [x, scale] = node.inputs()?;
    let op = LayerNorm { axis: node.axis(-1, b.rank(x))?, epsilon: epsilon(node)?, rms: false };
    let mut results = vec![layer_norm(b, op, x, scale, node.optional(2))?];
    if node.output_count() > 1 {
        results.extend(statistics(b, op, x, stash_type(node)?)?);
    }
    Ok(results)
}

/// The type in which a node gives its statistics.
fn stash_type(node: &Call) -> Result<DataType> {
    Ok(node.dtype("stash_type")?.unwrap_or(DataType::F32))
}

/// The mean and the inverse deviation that `op` uses, as `dtype`. RMS normalisation takes the mean to be zero.
pub(super) fn statistics(b: &mut Builder, op: LayerNorm, x: ValueId, dtype: DataType) -> Result<[ValueId; 2]> {
    let x = b.cast(x, if dtype == DataType::F64 { dtype } else { DataType::F32 })?;
    let axes: Vec<usize> = (op.axis..b.rank(x)).collect();
    let (mean, variance) = if op.rms {
        let square = b.add(Binary::Mul, &[x, x])?;
        let mean_square = b.reduce(Reduction::Mean, square, &axes)?;
        (b.filled(dtype, &b.dims(mean_square), 0.0)?, mean_square)
    } else {
        moments(b, x, &axes)?
    };
    let deviation = deviation(b, variance, op.epsilon)?;
    let inverse = b.add(Unary::Reciprocal, &[deviation])?;
    Ok([b.cast(mean, dtype)?, b.cast(inverse, dtype)?])
}

fn moments(b: &mut Builder, x: ValueId, axes: &[usize]) -> Result<(ValueId, ValueId)> {
    let mean = b.reduce(Reduction::Mean, x, axes)?;
    let centered = b.add(Binary::Sub, &[x, mean])?;
    let square = b.add(Binary::Mul, &[centered, centered])?;
    Ok((mean, b.reduce(Reduction::Mean, square, axes)?))
}

fn deviation(b: &mut Builder, variance: ValueId, epsilon: f32) -> Result<ValueId> {
    let variance = b.with_scalar(Binary::Add, variance, epsilon.into())?;
    b.add(Unary::Sqrt, &[variance])
}

/// Gives the result and, as SimplifiedLayerNormalization may, the inverse deviation.
pub(super) fn rms(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let [x, scale] = node.inputs()?;
    let op = LayerNorm { axis: node.axis(-1, b.rank(x))?, epsilon: epsilon(node)?, rms: true };
    let mut results = vec![layer_norm(b, op, x, scale, None)?];
    if node.wants_output(1) {
        let [_, inverse_deviation] = statistics(b, op, x, stash_type(node)?)?;
        results.push(inverse_deviation);
    }
    Ok(results)
}

/// `x * scale + bias`, with one entry of each for a channel.
fn per_channel(b: &mut Builder, x: ValueId, scale: ValueId, bias: ValueId) -> Result<ValueId> {
    let mut result = x;
    for (op, parameter) in [(Binary::Mul, scale), (Binary::Add, bias)] {
        let count = b.elements(parameter);
        ensure!(b.dim(x, 1) == count, "{} doesn't have {count} channels", b.symbolic_ty(x));
        let parameter = b.cast_like(parameter, x)?;
        let parameter = b.along(parameter, b.rank(x).clamp(1, 2) - 1, b.rank(x))?;
        result = b.add(op, &[result, parameter])?;
    }
    Ok(result)
}

pub(super) fn batch(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let [x, scale, bias, old_mean, old_variance] = node.inputs()?;
    let wide = if b.dtype(x) == DataType::F64 { DataType::F64 } else { DataType::F32 };
    let (scale, bias) = (b.cast(scale, wide)?, b.cast(bias, wide)?);
    let (mut mean, mut variance) = (b.cast(old_mean, wide)?, b.cast(old_variance, wide)?);
    let mut running = Vec::new();
    if node.flag("training_mode", false)? {
        let momentum = f64::from(node.float_or("momentum", 0.9)?);
        let widened = b.cast(x, wide)?;
        let measured = moments(b, widened, &(0..b.rank(x)).filter(|&axis| axis != 1).collect::<Vec<_>>())?;
        for (old, new) in [(&mut mean, measured.0), (&mut variance, measured.1)] {
            let new = b.reshape_to(new, &b.dims(*old))?;
            let parts = [b.scaled(*old, momentum)?, b.scaled(new, 1.0 - momentum)?];
            let blend = b.add(Binary::Add, &parts)?;
            running.push(b.cast_like(blend, old_mean)?);
            *old = new;
        }
    }
    let deviation = deviation(b, variance, epsilon(node)?)?;
    let factor = b.add(Binary::Div, &[scale, deviation])?;
    let offset = b.add(Binary::Mul, &[mean, factor])?;
    let shift = b.add(Binary::Sub, &[bias, offset])?;
    // Before opset 9, `spatial = 0` gives each element of an item parameters of its own.
    let result = if node.flag("spatial", true)? {
        per_channel(b, x, factor, shift)?
    } else {
        let rows = as_matrix(b, x, b.rank(x).min(1))?;
        let result = per_channel(b, rows, factor, shift)?;
        b.reshape_to(result, &b.dims(x))?
    };
    Ok([vec![result], running].concat())
}

pub(super) fn instance(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let channels = b.elements(node.input(1)?).fix();
    in_groups(b, node, channels.max(1), false)
}

pub(super) fn group(b: &mut Builder, node: &Call) -> Result<ValueId> {
    // Opset 18 has a scale and a bias for each group; 21, for each channel.
    in_groups(b, node, node.size("num_groups", None)?, node.opset() < 21)
}

fn in_groups(b: &mut Builder, node: &Call, groups: usize, has_parameters_by_group: bool) -> Result<ValueId> {
    let [x, scale, bias] = node.inputs()?;
    ensure!(b.rank(x) >= 2, "{} has no channels", b.symbolic_ty(x));
    let repeats = if has_parameters_by_group { b.dim(x, 1) / groups.max(1) } else { Extent::ONE };
    let [scale, bias] = [scale, bias].map(|parameter| {
        let parameter = b.cast_like(parameter, x)?;
        b.repeat_each(parameter, repeats)
    });
    b.add(GroupNorm { groups, epsilon: epsilon(node)? }, &[x, scale?, bias?])
}

pub(super) fn mean_variance(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let input = node.input(0)?;
    let x = b.widen(input)?;
    let mut axes = axes_in(node.ints("axes")?.unwrap_or(&[0, 2, 3]), b.rank(x))?;
    if axes.is_empty() {
        axes.extend(0..b.rank(x));
    }
    axes.sort_unstable();
    let (mean, variance) = moments(b, x, &axes)?;
    let deviation = b.add(Unary::Sqrt, &[variance])?;
    let operands = [
        b.add(Binary::Sub, &[x, mean])?,
        b.with_scalar(Binary::Add, deviation, node.float_or("epsilon", 1e-9)?.into())?,
    ];
    let result = b.add(Binary::Div, &operands)?;
    b.cast_like(result, input)
}

pub(super) fn lp(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let input = node.input(0)?;
    let x = b.widen(input)?;
    let axes = [node.axis(-1, b.rank(x))?];
    let norm = match node.int_or("p", 2)? {
        1 => reduce::l1(b, x, &axes)?,
        2 => reduce::l2(b, x, &axes)?,
        other => return Err(unsupported!("{other} as attribute p").with_advice("ONNX defines only 1 and 2")),
    };
    let is_zero = b.with_scalar(Binary::Equal, norm, 0.0)?;
    let quotient = b.add(Binary::Div, &[x, norm])?;
    let result = b.add(Where, &[is_zero, norm, quotient])?;
    b.cast_like(result, input)
}

pub(super) fn local_response(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let (input, size) = (node.input(0)?, node.size("size", None)?);
    let x = b.widen(input)?;
    ensure!(b.rank(x) >= 2 && size > 0, "{} has no window of {size} channels", b.symbolic_ty(x));
    let (batch, channels, plane) = b.symbolic_ty(x).around(1);
    let square = b.add(Binary::Mul, &[x, x])?;
    let square = b.reshape_to(square, &[batch, Extent::ONE, channels, plane])?;
    let window =
        Window { pads_before: vec![(size - 1) / 2, 0], pads_after: vec![size / 2, 0], ..Window::new(&[size, 1]) };
    let total = b.add(Pool { kind: PoolKind::Sum, window, ceil: false }, &[square])?;
    let total = b.reshape_to(total, &b.dims(x))?;
    let total = b.scaled(total, f64::from(node.float_or("alpha", 1e-4)?) / size as f64)?;
    let base = b.with_scalar(Binary::Add, total, node.float_or("bias", 1.0)?.into())?;
    let divisor = b.with_scalar(Binary::Pow, base, node.float_or("beta", 0.75)?.into())?;
    let result = b.add(Binary::Div, &[x, divisor])?;
    b.cast_like(result, input)
}
