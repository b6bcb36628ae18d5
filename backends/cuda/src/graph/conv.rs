//! A Conv task as a [`Product`] over gathered windows, or as a [`Depthwise`].

use abreast_hal::Result;
use abreast_kernels::{Conv, View};

use super::matmul::{add, has_vector_output};
use super::{Planner, float_of, has_runs, is_addressable, padded_to, stride};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::activation::Activation;
use crate::ops::depthwise::{Depthwise, LONGEST_STRIDE, MOST_TAPS};
use crate::ops::product::{Image, MOST_BATCH, Product, ROW_GROUP, SHORTEST_SIDE, Strides, weight_row_len};
use crate::ops::unfold::Unfold;
use crate::program::Float;

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The most elements in one line of a window for which unfolding beats padding the channels.
const LONGEST_UNFOLDED_LINE: usize = 64;

pub(super) fn take(task: &Conv, limits: &Limits, planner: Planner) -> Result<bool> {
    let Some(mut product) = product_of(task) else { return Ok(false) };
    if product.n < SHORTEST_SIDE {
        return take_depthwise(task, product, limits, planner);
    }
    let operands = match unfolding(task, &product, planner) {
        Some((unfold, source)) => Some(unfolded(task, unfold, &source, &mut product, planner)?),
        None => aligned(task, &mut product, planner)?,
    };
    let Some([input, weights]) = operands else { return Ok(false) };
    add(product, [&input, &weights, &task.output], &task.epilogue, limits, planner)
}

fn take_depthwise(task: &Conv, mut product: Product, limits: &Limits, planner: Planner) -> Result<bool> {
    let Some(image) = product.image else { return Ok(false) };
    let Conv { input, weight, output, epilogue, .. } = task;
    let addends = || epilogue.bias.iter().chain(&epilogue.residual);
    let suits = [product.n, image.channels] == [1, 1]
        && product.batch.is_multiple_of(2)
        && [input, weight, output].into_iter().chain(addends()).all(|view| view.offset % 2 == 0)
        && product.k <= MOST_TAPS
        && image.dilations == [1, 1]
        && image.strides.iter().all(|&stride| stride <= LONGEST_STRIDE);
    if !suits {
        return Ok(false);
    }
    let weights = planner.arrange(weight, &[2, 3, 1, 0])?;
    product.b_is_constant = epilogue.bias.iter().chain([&weights]).all(|view| planner.is_constant(view));
    let reads: Vec<_> = [input, &weights].into_iter().chain(addends()).collect();
    let label = format!("depthwise {}x{}x{}", product.m, product.batch, product.k);
    planner.native(&label, Operation::tunable(Depthwise { product, image }, limits), &reads, &[output])?;
    Ok(true)
}

/// The product as it would be on the task's own tensors, which may not meet the kernels' needs yet.
fn product_of(task: &Conv) -> Option<Product> {
    let pair = |values: &[usize]| <[usize; 2]>::try_from(values).ok();
    let Conv { input, weight, output, groups, epilogue, .. } = task;
    let (channels, n) = (weight.shape[1], weight.shape[0] / groups);
    let image = Image {
        channels,
        input: pair(&input.shape[2..])?,
        output: pair(&output.shape[2..])?,
        taps: pair(&weight.shape[2..])?,
        strides: pair(&task.strides)?,
        dilations: pair(&task.dilations)?,
        pads_begin: pair(&task.pads_begin)?,
        pads_end: pair(&task.pads_end)?,
        line_stride: input.shape[3] * input.shape[1],
        image_stride: input.shape[1..].iter().product(),
    };
    let steps = [image.strides, image.dilations, image.pads_begin, image.pads_end];
    let suits = *groups <= MOST_BATCH && steps.as_flattened().iter().all(|&step| step < 1 << 15);
    let k = image.taps[0] * image.taps[1] * channels;
    suits.then_some(Product {
        float: float_of(output)?,
        batch: *groups,
        m: output.elements() / output.shape[1],
        n,
        k,
        a: Strides { row: input.shape[1], batch: channels },
        b: Strides { row: k, batch: n * k },
        output: Strides { row: output.shape[1], batch: n },
        image: Some(image),
        bias: epilogue.bias.as_ref().map(|_| n),
        residual: epilogue.residual.is_some(),
        activation: Activation::of(epilogue.activation)?,
        b_is_constant: true,
        vector_output: has_vector_output(n, output, epilogue),
    })
}

/// The input and weights with each pixel's channels padded to whole vectors.
fn aligned(task: &Conv, product: &mut Product, planner: Planner) -> Result<Option<[View; 2]>> {
    let Some(image) = &mut product.image else { return Ok(None) };
    let (float, groups) = (product.float, product.batch);
    let channels = image.channels.next_multiple_of(float.vector());
    let outputs = if groups == 1 { product.n.next_multiple_of(ROW_GROUP) } else { groups * product.n };
    let input_shape = [task.input.shape[0], image.input[0], image.input[1], groups * channels];
    let weight_shape = [outputs, image.taps[0], image.taps[1], channels];
    if groups > 1 && channels != image.channels || !is_addressable(&input_shape) || !is_addressable(&weight_shape) {
        return Ok(None);
    }

    let mut input = task.input.transposed(&CHANNELS_LAST);
    if !has_runs(&input, float.vector()) {
        input = padded_to(&input, &input_shape, float, planner)?;
    }
    let weights = padded_to(&task.weight.transposed(&CHANNELS_LAST), &weight_shape, float, planner)?;

    image.channels = channels;
    image.line_stride = input_shape[2..].iter().product();
    image.image_stride = input_shape[1..].iter().product();
    product.k = weight_shape[1..].iter().product();
    product.a.row = input_shape[3];
    product.b = Strides { row: product.k, batch: product.n * product.k };
    product.b_is_constant = planner.is_constant(&weights);
    Ok(Some([input, weights]))
}

/// How to unfold an input of few channels, and where from: a first layer reads the model's own input.
fn unfolding(task: &Conv, product: &Product, planner: Planner) -> Option<(Unfold, View)> {
    let image = product.image?;
    let suits = product.batch == 1
        && !image.channels.is_multiple_of(product.float.vector())
        && (image.channels + 1..=LONGEST_UNFOLDED_LINE).contains(&(image.taps[1] * image.channels))
        && image.dilations[0] == 1
        && planner.is_constant(&task.weight);
    if !suits {
        return None;
    }
    let source = planner.origin(&task.input).filter(|view| float_of(view).is_some());
    let source = source.unwrap_or_else(|| task.input.clone());
    let unfold = Unfold {
        source: float_of(&source)?,
        float: product.float,
        images: source.shape[0],
        image,
        strides: [0, 1, 2, 3].map(|axis| stride(&source, axis)),
    };
    is_addressable(&[unfold.images, image.output[1], unfold.strip_len()]).then_some((unfold, source))
}

/// The unfolded input, and weights laid out to match it.
fn unfolded(task: &Conv, unfold: Unfold, source: &View, product: &mut Product, planner: Planner) -> Result<[View; 2]> {
    let (float, image) = (product.float, unfold.unfolded());
    let input = planner.workspace(unfold.output_len() * float.bytes());
    planner.native("unfold", Operation::fixed(unfold), &[source], &[&input])?;

    product.k = image.channels;
    product.a.row = unfold.strip_len();
    product.b.row = weight_row_len(product.k, float);
    product.image = Some(image);

    let (row_len, rows) = (product.b.row, product.n.next_multiple_of(ROW_GROUP));
    let bytes = rows * row_len * float.bytes();
    let pack = move |weights: &[u8]| pack_lines(weights, &unfold, float, row_len, bytes);
    let weights = planner.pack(&task.weight.transposed(&CHANNELS_LAST), "cuda unfolded", bytes, pack);
    Ok([input, weights.ok_or_else(|| abreast_hal::Error::Unsupported("unfolding with run-time weights".into()))?])
}

/// Spaces out channels-last weights, so that each line of a filter is as long as an unfolded one.
fn pack_lines(weights: &[u8], unfold: &Unfold, float: Float, row_len: usize, bytes: usize) -> Vec<u8> {
    let [lines, taps] = unfold.image.taps;
    let mut packed = vec![0; bytes];
    for (index, line) in weights.chunks(taps * unfold.image.channels * float.bytes()).enumerate() {
        let start = index / lines * row_len + index % lines * unfold.line_len();
        packed[start * float.bytes()..][..line.len()].copy_from_slice(line);
    }
    packed
}
