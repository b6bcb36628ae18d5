//! MatMul and Conv tasks as products of rows that are whole vectors.

use std::sync::Arc;

use abreast_graph::{Extent, Instance, Strided, extents};
use abreast_hal::Result;
use abreast_kernels::{Conv, Epilogue, Label, MatMul, Planner, View};

use super::{Taken, allows_groups, has_separate_rows, is_vectors, step, vector_of};
use crate::operation::{VulkanDriver, Work};
use crate::ops::product::{Activation, Product, Rows, Windows};
use crate::ops::quantized::{self, Quantized};
use crate::ops::{Limits, Tiling, VECTOR};

/// With fewer columns or terms than this, nearly all of a tile would be wasted.
const SHORTEST_SIDE: usize = 8;

/// The shaders divide by multiplying, which is exact while the sum's length times a divisor stays under this.
const EXACT_DIVISION: usize = 1 << 30;

/// The largest extent, stride, dilation or padding of an image, so that its coordinates can't overflow.
const MAX_COORDINATE: usize = 1 << 24;

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const CHANNELS_SECOND: [usize; 4] = [0, 3, 1, 2];

/// A [`Product`] for every instance.
struct SymbolicProduct {
    batch: Extent,
    extents: [Extent; 3],
    /// The start, and the strides of a row and a matrix, of `a`, `b` and the result.
    rows: [[Extent; 3]; 3],
    activation: Activation,
    is_gated: bool,
    /// With the sizes of the input and the output, which the windows themselves lack.
    windows: Option<(Windows, [[Extent; 2]; 2])>,
}

impl SymbolicProduct {
    /// Adds the step, with the epilogue's operands.
    fn add(
        self,
        [a, b, output]: [&View; 3],
        epilogue: &Epilogue,
        limits: &Arc<Limits>,
        planner: &mut Planner<impl VulkanDriver>,
    ) -> Result<bool> {
        let Self { batch, extents: [m, n, _], .. } = self;
        let label = Label::sized(if self.windows.is_some() { "convolution" } else { "product" }, self.extents);
        let starts = [&epilogue.bias, &epilogue.residual].map(|view| view.as_ref().map(|view| view.offset));
        let (mut quantized, mut vectors) = (None, Vec::new());
        if let Some(rescaling) = &epilogue.rescaling {
            let mut runs = starts.into_iter().flatten().chain([n, output.offset]);
            let (filters, numbers) = ((batch * n).fix(), quantized::numbers(rescaling));
            let (tag, bytes) = (format!("vulkan constants {numbers:?}"), size_of_val(&numbers) + 4 * filters);
            let constants = planner.pack(b, &tag, bytes, move |codes| quantized::constants(numbers, codes, filters));
            quantized = Quantized::of(a.dtype, rescaling).map(|quantized| (quantized, rescaling.padding as u8));
            vectors.extend(rescaling.offsets.iter().chain([&rescaling.scales]).cloned().chain(constants));
            if quantized.is_none() || !runs.all(|start| start.is_always_multiple_of(VECTOR)) {
                return Ok(false);
            }
        }
        let views =
            [a, b].into_iter().chain(&vectors).chain(&epilogue.bias).chain(&epilogue.residual).chain([output]).cloned();
        let serves =
            |tiling: Tiling| allows_groups(limits, [n.div_ceil(tiling.tile()[1]), m.div_ceil(tiling.tile()[0]), batch]);
        let problem_at = Box::new(move |instance: &Instance| Work::Product(self.at(starts, quantized, instance)));
        Taken { label, problem_at, views: views.collect() }.add(limits, serves, planner)
    }

    fn at(
        &self,
        [bias, residual]: [Option<Extent>; 2],
        quantized: Option<(Quantized, u8)>,
        instance: &Instance,
    ) -> Product {
        let size = |extent| instance.size(extent);
        let (mut rows, mut extents) = (self.rows.map(|rows| rows.map(size)), self.extents.map(size));
        let codes_an_element = if quantized.is_some() { 2 } else { 1 };
        rows[..2].as_flattened_mut().iter_mut().chain(&mut extents[2..]).for_each(|count| *count /= codes_an_element);
        let [a, b, result] = rows.map(|[start, row, batch]| Rows { start, row, batch });
        let sized = |(windows, [input, output]): (Windows, [[Extent; 2]; 2])| Windows {
            input: input.map(size),
            output: output.map(size),
            channels: windows.channels / codes_an_element,
            ..windows
        };
        Product {
            batch: size(self.batch),
            extents,
            quantized,
            a,
            b,
            result,
            bias: bias.map(size),
            residual: residual.map(size),
            activation: self.activation,
            is_gated: self.is_gated,
            windows: self.windows.map(sized),
        }
    }
}

/// The view itself if its last axis is aligned vectors, or else a dense copy, padded with zeros to make it so.
fn as_vectors(matrices: &View, planner: &mut Planner<impl VulkanDriver>) -> Result<View> {
    if is_vectors(matrices) && has_separate_rows(matrices, 1) {
        return Ok(matrices.clone());
    }
    dense_runs(matrices, &[0, 1, 2], vector_of(matrices), planner)
}

/// The view with its axes in `order`, dense and aligned, with zeros that make the last whole runs of `len`.
fn dense_runs(view: &View, order: &[usize], len: usize, planner: &mut Planner<impl VulkanDriver>) -> Result<View> {
    let (innermost, before) = (order[order.len() - 1], vec![Extent::ZERO; order.len()]);
    let (mut after, mut shape) = (before.clone(), view.shape.clone());
    shape[innermost] = shape[innermost].next_multiple_of(len);
    after[innermost] = shape[innermost] - view.shape[innermost];
    // A dense view that only starts badly would stay where it is, unless it grew.
    after[order[0]] += usize::from(view.is_dense(order) && !view.offset.is_always_multiple_of(vector_of(view)));
    Ok(planner.arrange_padded(view, order, &before, &after)?.resized(&shape).transposed(order))
}

fn rows_of(matrices: &View) -> [Extent; 3] {
    [matrices.offset, step(&matrices.layout, 1).max(matrices.shape[2]), step(&matrices.layout, 0)]
}

pub(super) fn take_matmul(
    task: &MatMul,
    is_gated: bool,
    limits: &Arc<Limits>,
    planner: &mut Planner<impl VulkanDriver>,
) -> Result<bool> {
    let (batch, m, n) = (task.output.shape[0], task.output.shape[1], task.b.shape[2]);
    let is_wide = n.min(task.a.shape[2]).likely_reaches(SHORTEST_SIDE)
        && (!batch.likely_reaches(2) || m.likely_reaches(SHORTEST_SIDE));
    let Some(activation) = Activation::of(task.epilogue.activation).filter(|_| is_wide) else { return Ok(false) };
    let mut operand = |view: &View| {
        // One matrix that the batch repeats is copied once.
        let distinct = if step(&view.layout, 0).is_always(0) { Extent::ONE } else { batch };
        as_vectors(&view.resized(&[distinct, view.shape[1], view.shape[2]]), planner)
    };
    let (a, b) = (operand(&task.a)?, operand(&task.b.transposed(&[0, 2, 1]))?);
    planner.operands_are([&a, &b.transposed(&[0, 2, 1])]);
    let operands = [&a, &b, &task.output];
    let product = SymbolicProduct {
        batch,
        extents: [m, n, a.shape[2]],
        rows: operands.map(rows_of),
        activation,
        is_gated,
        windows: None,
    };
    product.add(operands, &task.epilogue, limits, planner)
}

pub(super) fn take_conv(task: &Conv, limits: &Arc<Limits>, planner: &mut Planner<impl VulkanDriver>) -> Result<bool> {
    let (groups, filters, channels) = (task.groups, task.weight.shape[0].fix(), task.weight.shape[1].fix());
    let is_wide = filters / groups >= SHORTEST_SIDE || task.has_long_sums_of_halves();
    let suits = is_wide && (groups == 1 || channels.is_multiple_of(vector_of(&task.input)));
    let (Some(windows), Some(activation), true) = (windows_of(task), Activation::of(task.epilogue.activation), suits)
    else {
        return Ok(false);
    };
    let sizes = [&task.input, &task.output].map(|image| [image.shape[2], image.shape[3]]);
    if sizes.as_flattened().iter().any(|&side| side >= MAX_COORDINATE) {
        return Ok(false);
    }
    let [input_pitch, output_pitch] = [&task.input, &task.output].map(|image| image.pixel_pitch().map(Extent::from));
    let (input, input_pitch) = match (task.input.transposed(&CHANNELS_LAST), input_pitch) {
        (pixels, Some(pitch)) if is_vectors(&pixels) => (pixels, pitch),
        _ => (dense_runs(&task.input, &CHANNELS_LAST, windows.channels, planner)?, (groups * windows.channels).into()),
    };
    let [filters, n, k] =
        [filters, filters / groups, windows.taps[0] * windows.taps[1] * windows.channels].map(Extent::from);
    let weight = dense_runs(&task.weight, &CHANNELS_LAST, windows.channels, planner)?;
    // An odd number of narrow pixels ends in half a vector.
    let weight = dense_runs(&weight.as_row_major(&[filters, k]), &[0, 1], vector_of(&weight), planner)?;
    let strides = [vec![weight.shape[1]], extents(&[1, windows.taps[1] * windows.channels, windows.channels])].concat();
    let as_filters = weight.with(Strided { offset: weight.offset, shape: task.weight.shape.clone(), strides });
    planner.operands_are([&input.transposed(&CHANNELS_SECOND), &as_filters]);
    let product = SymbolicProduct {
        batch: groups.into(),
        extents: [task.output.shape[0] * sizes[1][0] * sizes[1][1], n, k],
        rows: [
            [input.offset, input_pitch, windows.channels.into()],
            [weight.offset, weight.shape[1], n * weight.shape[1]],
            [task.output.offset, output_pitch.unwrap_or(filters), n],
        ],
        activation,
        is_gated: false,
        windows: Some((windows, sizes)),
    };
    product.add([&input, &weight, &task.output], &task.epilogue, limits, planner)
}

/// The windows of an image of one pixel. `None` unless it has two spatial axes, within what the shader's arithmetic is
/// exact for.
fn windows_of(task: &Conv) -> Option<Windows> {
    let pair =
        |values: &[usize]| <[usize; 2]>::try_from(values).ok().filter(|pair| pair[0].max(pair[1]) < MAX_COORDINATE);
    let weight_shape: Vec<usize> = task.weight.shape.iter().map(|extent| extent.fix()).collect();
    let (channels, vector) = (weight_shape[1], vector_of(&task.input));
    let windows = Windows {
        channels: if channels <= vector / 2 { vector / 2 } else { channels.next_multiple_of(vector) },
        taps: pair(&weight_shape[2..])?,
        input: [1; 2],
        output: [1; 2],
        strides: pair(&task.strides)?,
        dilations: pair(&task.dilations)?,
        pads: pair(&task.pads_begin)?,
    };
    let factors = [windows.taps[0], windows.taps[1], windows.channels, windows.channels.max(windows.taps[1])];
    (factors.into_iter().fold(1, usize::saturating_mul) < EXACT_DIVISION).then_some(windows)
}
