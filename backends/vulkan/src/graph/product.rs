//! MatMul and Conv tasks as products of rows that are whole vectors.

use abreast_hal::Result;
use abreast_kernels::{Conv, Epilogue, MatMul, View};

use super::{Planner, Taken, is_vectors, step};
use crate::operation::Work;
use crate::ops::VECTOR;
use crate::ops::product::{Activation, NARROW_PIXEL, Product, Rows, Windows};

/// With fewer columns or terms than this, nearly all of a tile would be wasted.
const SHORTEST_SIDE: usize = 8;

/// The shaders divide by multiplying, which is exact while the sum's length times a divisor stays under this.
const EXACT_DIVISION: usize = 1 << 30;

/// The largest extent, stride, dilation or padding of an image, so that its coordinates can't overflow.
const MAX_COORDINATE: usize = 1 << 24;

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The view itself if its last axis is aligned vectors, or else a dense copy, padded with zeros to make it so.
fn as_vectors(view: &View, planner: Planner) -> Result<View> {
    let (rank, len) = (view.shape.len(), view.shape[view.shape.len() - 1]);
    if is_vectors(view) && (view.shape[rank - 2] == 1 || step(view, rank - 2) >= len) {
        return Ok(view.clone());
    }
    dense_runs(view, &[0, 1, 2], VECTOR, planner)
}

/// The view with its axes in `order`, dense and aligned, with zeros that make the last whole runs of `len`.
fn dense_runs(view: &View, order: &[usize], len: usize, planner: Planner) -> Result<View> {
    let innermost = order[order.len() - 1];
    let (before, mut after, mut shape) = (vec![0; order.len()], vec![0; order.len()], view.shape.clone());
    shape[innermost] = shape[innermost].next_multiple_of(len);
    after[innermost] = shape[innermost] - view.shape[innermost];
    // A dense view that only starts badly would stay where it is, unless it grew.
    after[order[0]] += usize::from(view.is_dense(order) && !(view.offset as usize).is_multiple_of(VECTOR));
    Ok(View { shape, ..planner.arrange_padded(view, order, &before, &after)? }.transposed(order))
}

fn rows_of(matrices: &View) -> Rows {
    Rows { start: matrices.offset as usize, row: step(matrices, 1).max(matrices.shape[2]), batch: step(matrices, 0) }
}

pub(super) fn of_matmul(task: &MatMul, planner: Planner) -> Result<Option<Taken>> {
    let &[batch, m, n] = &task.output.shape[..] else { return Ok(None) };
    let is_wide = n.min(task.a.shape[2]) >= SHORTEST_SIDE && (batch == 1 || m >= SHORTEST_SIDE);
    let Some(activation) = Activation::of(task.epilogue.activation).filter(|_| is_wide) else { return Ok(None) };
    let mut operand = |view: &View| {
        // One matrix that the batch repeats is copied once.
        let distinct = if step(view, 0) == 0 { 1 } else { batch };
        as_vectors(&View { shape: vec![distinct, view.shape[1], view.shape[2]], ..view.clone() }, planner)
    };
    let (a, b) = (operand(&task.a)?, operand(&task.b.transposed(&[0, 2, 1]))?);
    let product = Product {
        batch,
        extents: [m, n, a.shape[2]],
        a: rows_of(&a),
        b: rows_of(&b),
        result: rows_of(&task.output),
        bias: None,
        residual: None,
        activation,
        windows: None,
    };
    Ok(Some(finished("product", product, [a, b], &task.epilogue, &task.output)))
}

pub(super) fn of_conv(task: &Conv, planner: Planner) -> Result<Option<Taken>> {
    let (groups, filters, channels) = (task.groups, task.weight.shape[0], task.weight.shape[1]);
    let suits = filters / groups >= SHORTEST_SIDE && (groups == 1 || channels.is_multiple_of(VECTOR));
    let (Some(windows), Some(activation), true) = (windows_of(task), Activation::of(task.epilogue.activation), suits)
    else {
        return Ok(None);
    };
    let input = dense_runs(&task.input, &CHANNELS_LAST, windows.channels, planner)?;
    let (n, k) = (filters / groups, windows.taps[0] * windows.taps[1] * windows.channels);
    let weight = dense_runs(&task.weight, &CHANNELS_LAST, windows.channels, planner)?;
    // An odd number of narrow pixels ends in half a vector.
    let rows = View { shape: vec![filters, k], strides: vec![k as isize, 1], ..weight };
    let weight = dense_runs(&rows, &[0, 1], VECTOR, planner)?;
    let product = Product {
        batch: groups,
        extents: [task.output.elements() / filters, n, k],
        a: Rows { start: input.offset as usize, row: input.shape[3], batch: windows.channels },
        b: Rows { start: weight.offset as usize, row: weight.shape[1], batch: n * weight.shape[1] },
        result: Rows { start: task.output.offset as usize, row: filters, batch: n },
        bias: None,
        residual: None,
        activation,
        windows: Some(windows),
    };
    Ok(Some(finished("convolution", product, [input, weight], &task.epilogue, &task.output)))
}

/// `None` unless it has two spatial axes, within what the shader's arithmetic is exact for.
fn windows_of(task: &Conv) -> Option<Windows> {
    let pair =
        |values: &[usize]| <[usize; 2]>::try_from(values).ok().filter(|pair| pair[0].max(pair[1]) < MAX_COORDINATE);
    let channels = task.weight.shape[1];
    let windows = Windows {
        channels: if channels <= NARROW_PIXEL { NARROW_PIXEL } else { channels.next_multiple_of(VECTOR) },
        taps: pair(&task.weight.shape[2..])?,
        input: pair(&task.input.shape[2..])?,
        output: pair(&task.output.shape[2..])?,
        strides: pair(&task.strides)?,
        dilations: pair(&task.dilations)?,
        pads: pair(&task.pads_begin)?,
    };
    let factors = [windows.taps[0], windows.taps[1], windows.channels, windows.channels.max(windows.taps[1])];
    (factors.into_iter().fold(1, usize::saturating_mul) < EXACT_DIVISION).then_some(windows)
}

/// The product with its bias and residual.
fn finished(name: &str, mut product: Product, operands: [View; 2], epilogue: &Epilogue, output: &View) -> Taken {
    let [m, n, k] = product.extents;
    product.bias = epilogue.bias.as_ref().map(|bias| bias.offset as usize);
    product.residual = epilogue.residual.as_ref().map(|residual| residual.offset as usize);
    let rest = epilogue.bias.iter().chain(&epilogue.residual).chain([output]).cloned();
    Taken {
        label: format!("{name} {m}x{n}x{k}"),
        problem: Work::Product(product),
        views: operands.into_iter().chain(rest).collect(),
    }
}
