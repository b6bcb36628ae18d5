//! A Conv task as a [`Product`] over gathered windows, or as a [`Depthwise`].

use abreast_graph::{Extent, Instance, extents};
use abreast_hal::{Error, Result};
use abreast_kernels::{Codes, Conv, Driver, Label, View};

use super::matmul::{add, output_run, reads_of, types_of};
use super::{Planner, float_of, has_runs, is_addressable, padded_to, stride, vector_of};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::activation::Activation;
use crate::ops::depthwise::{Depthwise, LONGEST_STRIDE, MOST_TAPS};
use crate::ops::product::first_layer::{self, FirstLayer};
use crate::ops::product::quantized::{border_count, border_table};
use crate::ops::product::{Image, MOST_BATCH, Product, SHORTEST_SIDE, Strides, grouped, row_group, weight_row_len};
use crate::ops::unfold::Unfold;
use crate::program::Float;

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const CHANNELS_SECOND: [usize; 4] = [0, 3, 1, 2];

/// The most elements in one line of a window for which unfolding beats padding the channels.
const LONGEST_UNFOLDED_LINE: usize = 64;

/// The most ways for a window to overhang for which a table is made. A 9 by 9 window with its usual padding has 625.
const MOST_BORDERS: usize = 1024;

/// What varies between a convolution's instances. Everything else is planned on an image of one pixel.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub images: Extent,
    pub input: [Extent; 2],
    pub output: [Extent; 2],
}

impl Sizes {
    fn pixels(&self) -> Extent {
        self.images * self.output[0] * self.output[1]
    }

    /// An image of one pixel, grown to its size in an instance.
    fn image_at(&self, pixel: Image, instance: &Instance) -> Image {
        let [input, output] = [self.input, self.output].map(|pair| pair.map(|extent| instance.size(extent)));
        let line_stride = input[1] * pixel.line_stride;
        Image { input, output, line_stride, image_stride: input[0] * line_stride, ..pixel }
    }

    /// The product for an image of one pixel, grown in the same way.
    pub fn product_at(&self, pixel: Product, instance: &Instance) -> Product {
        let m = [self.images, self.output[0], self.output[1]].into_iter().map(|extent| instance.size(extent)).product();
        Product { m, image: pixel.image.map(|image| self.image_at(image, instance)), ..pixel }
    }

    pub fn label(&self, name: &str, n: usize, k: usize) -> Label {
        Label::sized(name, [self.pixels(), n.into(), k.into()])
    }
}

pub(super) fn take(task: &Conv, limits: Limits, planner: Planner<impl Driver<Native = Operation>>) -> Result<bool> {
    let (&[images, _, height, width], Some(mut product)) = (&task.input.shape[..], product_of(task, &limits)) else {
        return Ok(false);
    };
    let sizes = Sizes { images, input: [height, width], output: [task.output.shape[2], task.output.shape[3]] };
    if product.n < SHORTEST_SIDE && !task.has_long_sums_of_halves() && !grouped::always_fits(&product) {
        return take_depthwise(task, product, sizes, limits, planner);
    }
    if let (Some(rescaling), Some(image)) = (&task.epilogue.rescaling, product.image)
        && product.batch == 1
        && first_layer::suits(&image)
    {
        return take_first_layer(task, rescaling.padding, (product, image), sizes, limits, planner);
    }
    if let Some((unfold, source)) = unfolding(task, &product, sizes, planner) {
        return take_unfolded(task, unfold, source, product, sizes, limits, planner);
    }
    let mut borders = None;
    let padding = task.epilogue.rescaling.as_ref().map_or(0, |rescaling| rescaling.padding);
    if let (Some(quantized), Some(image), true) = (&mut product.quantized, product.image, padding != 0)
        && border_count(&image) > 1
    {
        if border_count(&image) > MOST_BORDERS {
            return Ok(false);
        }
        let tag = format!("cuda borders {:?}", (padding, image.dilations, image.pads_begin, image.pads_end));
        let bytes = border_count(&image) * product.batch * product.n * size_of::<i32>();
        let table = move |weights: &[u8]| border_table(weights, &image, padding);
        borders = planner.pack(&task.weight.transposed(&CHANNELS_LAST), &tag, bytes, table);
        quantized.has_borders = borders.is_some();
    }
    let Some([input, weights]) = aligned(task, &mut product, planner)? else { return Ok(false) };
    planner.operands_are([&input, &weights].map(|view| view.transposed(&CHANNELS_SECOND)).each_ref());
    let product_at = move |instance: &Instance| sizes.product_at(product, instance);
    let label = sizes.label("convolution", product.n, product.k);
    add(label, product_at, [&input, &weights, &task.output], borders.as_ref(), &task.epilogue, limits, planner)
}

fn take_depthwise(
    task: &Conv,
    mut product: Product,
    sizes: Sizes,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let Some(image) = product.image else { return Ok(false) };
    let Conv { input, weight, output, epilogue, .. } = task;
    let addends = || epilogue.bias.iter().chain(&epilogue.residual);
    let suits = [product.n, image.channels] == [1, 1]
        && [product.a.row, product.output.row] == [product.batch; 2]
        && product.quantized.is_none()
        && product.batch.is_multiple_of(2)
        && [input, weight, output].into_iter().chain(addends()).all(|view| view.offset.is_always_multiple_of(2))
        && product.k <= MOST_TAPS
        && image.dilations == [1, 1]
        && image.strides.iter().all(|&stride| stride <= LONGEST_STRIDE);
    if !suits {
        return Ok(false);
    }
    let weights = planner.arrange(weight, &[2, 3, 1, 0])?;
    product.b_is_constant = epilogue.bias.iter().chain([&weights]).all(|view| planner.is_constant(view));
    let reads: Vec<_> = [input, &weights].into_iter().chain(addends()).collect();
    let make = move |instance: &Instance| {
        let depthwise =
            Depthwise { product: sizes.product_at(product, instance), image: sizes.image_at(image, instance) };
        Operation::new(depthwise, limits)
    };
    planner.native(sizes.label("depthwise", product.batch, product.k), make, &reads, &[output])?;
    Ok(true)
}

/// Adds the step that quantises an image of few channels, if it is still floats, and convolves it.
fn take_first_layer(
    task: &Conv,
    padding: i32,
    (mut product, image): (Product, Image),
    sizes: Sizes,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    // Floats are padded with 0, which becomes their own zero point. The kernel has only one 16-bit type.
    let is_readable = |view: &View| float_of(view).is_some_and(|float| !float.is_half() || float == product.float);
    let floats = planner.unquantized(&task.input).filter(|(view, codes)| codes.zero == padding && is_readable(view));
    let (source, codes) = floats.unwrap_or_else(|| {
        let stored = planner.origin(&task.input).unwrap_or_else(|| task.input.clone());
        (stored, Codes { dtype: task.input.dtype, scale: 1.0, zero: padding })
    });
    let shape = [product.n.next_multiple_of(row_group(1)), image.taps[0], first_layer::TAPS_X, first_layer::CHANNELS];
    let weights = padded_to(&task.weight.transposed(&CHANNELS_LAST), &extents(&shape), planner)?;
    product.b.row = shape[1..].iter().product();

    let (strides, float) = ([0, 1, 2, 3].map(|axis| stride(&source.layout, axis)), float_of(&source));
    let make = move |instance: &Instance| {
        let (product, image) = (sizes.product_at(product, instance), sizes.image_at(image, instance));
        let strides = strides.map(|stride| instance.size(stride));
        Operation::new(FirstLayer { product, image, source: float, codes, strides }, limits)
    };
    let reads = reads_of([&source, &weights], None, &task.epilogue);
    planner.native(sizes.label("first layer", product.n, product.k), make, &reads, &[&task.output])?;
    Ok(true)
}

/// The product for one pixel of the task's own tensors, which may not meet the kernels' needs yet.
pub(super) fn product_of(task: &Conv, limits: &Limits) -> Option<Product> {
    let pair = |values: &[usize]| <[usize; 2]>::try_from(values).ok();
    let Conv { weight, output, groups, epilogue, .. } = task;
    let weight_shape: Vec<usize> = weight.shape.iter().map(|extent| extent.fix()).collect();
    let (channels, n) = (weight_shape[1], weight_shape[0] / groups);
    let [input_pitch, output_pitch] =
        [(&task.input, channels), (output, n)].map(|(image, each)| image.pixel_pitch().unwrap_or(groups * each));
    let image = Image {
        channels,
        input: [1; 2],
        output: [1; 2],
        taps: pair(&weight_shape[2..])?,
        strides: pair(&task.strides)?,
        dilations: pair(&task.dilations)?,
        pads_begin: pair(&task.pads_begin)?,
        pads_end: pair(&task.pads_end)?,
        line_stride: input_pitch,
        image_stride: input_pitch,
    };
    let steps = [image.strides, image.dilations, image.pads_begin, image.pads_end];
    let suits = *groups <= MOST_BATCH && steps.as_flattened().iter().all(|&step| step < 1 << 15);
    let k = image.taps[0] * image.taps[1] * channels;
    let (float, quantized) = types_of([&task.input, weight, output], epilogue, limits)?;
    suits.then_some(Product {
        float,
        quantized,
        batch: *groups,
        m: 1,
        n,
        k,
        a: Strides { row: input_pitch, batch: channels },
        b: Strides { row: k, batch: n * k },
        output: Strides { row: output_pitch, batch: n },
        image: Some(image),
        planes: None,
        is_gated: false,
        bias: epilogue.bias.as_ref().map(|_| n),
        residual: epilogue.residual.is_some(),
        activation: Activation::of(epilogue.activation)?,
        b_is_constant: true,
        output_run: output_run([n, output_pitch].map(Extent::from), output, epilogue),
    })
}

/// The input and weights with each pixel's channels padded to whole vectors.
fn aligned(
    task: &Conv,
    product: &mut Product,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<Option<[View; 2]>> {
    let (vector, groups, needs_no_padding) = (vector_of(&task.input), product.batch, grouped::always_fits(product));
    let Some(image) = &mut product.image else { return Ok(None) };
    let channels = if needs_no_padding { image.channels } else { image.channels.next_multiple_of(vector) };
    let outputs =
        if groups == 1 { product.n.next_multiple_of(row_group(task.weight.dtype.size())) } else { groups * product.n };
    let mut input = task.input.transposed(&CHANNELS_LAST);
    let input_shape = [input.shape[0], input.shape[1], input.shape[2], (groups * channels).into()];
    let weight_shape = extents(&[outputs, image.taps[0], image.taps[1], channels]);
    if groups > 1 && channels != image.channels || !is_addressable(&input_shape) || !is_addressable(&weight_shape) {
        return Ok(None);
    }

    if !has_runs(&input.layout, vector) {
        input = padded_to(&input, &input_shape, planner)?;
        product.a.row = groups * channels;
    }
    let weights = padded_to(&task.weight.transposed(&CHANNELS_LAST), &weight_shape, planner)?;

    image.channels = channels;
    (image.line_stride, image.image_stride) = (product.a.row, product.a.row);
    product.k = image.taps[0] * image.taps[1] * channels;
    product.b = Strides { row: product.k, batch: product.n * product.k };
    product.b_is_constant = planner.is_constant(&weights);
    Ok(Some([input, weights]))
}

/// How to unfold one pixel of an input of few channels, and where from: a first layer reads the model's own input.
fn unfolding(
    task: &Conv,
    product: &Product,
    sizes: Sizes,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Option<(Unfold, View)> {
    let image = product.image?;
    let suits = product.batch == 1
        && product.quantized.is_none()
        && !image.channels.is_multiple_of(product.float.vector())
        && (image.channels + 1..=LONGEST_UNFOLDED_LINE).contains(&(image.taps[1] * image.channels))
        && image.dilations[0] == 1
        && planner.is_constant(&task.weight);
    if !suits {
        return None;
    }
    let source = planner.origin(&task.input).filter(|view| float_of(view).is_some());
    let source = source.unwrap_or_else(|| task.input.clone());
    let unfold = Unfold { source: float_of(&source)?, float: product.float, images: 1, image, strides: [0; 4] };
    is_addressable(&[unfolded_len(&unfold, sizes)]).then_some((unfold, source))
}

/// The elements of the unfolded input. Each further row of results makes a strip longer by one step of the window.
fn unfolded_len(pixel: &Unfold, sizes: Sizes) -> Extent {
    let strip_len = (sizes.output[0] - 1) * pixel.unfolded().line_stride + pixel.strip_len();
    sizes.images * sizes.output[1] * strip_len
}

/// Adds the step that unfolds the input, and the product with weights that are laid out to match.
fn take_unfolded(
    task: &Conv,
    pixel: Unfold,
    source: View,
    mut product: Product,
    sizes: Sizes,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let float = product.float;
    let input = planner.workspace(unfolded_len(&pixel, sizes) * float.bytes());
    let strides = [0, 1, 2, 3].map(|axis| stride(&source.layout, axis));
    let unfold_at = move |instance: &Instance| Unfold {
        images: instance.size(sizes.images),
        image: sizes.image_at(pixel.image, instance),
        strides: strides.map(|stride| instance.size(stride)),
        ..pixel
    };
    planner.native("unfold", move |instance| Operation::new(unfold_at(instance), limits), &[&source], &[&input])?;

    product.k = pixel.unfolded().channels;
    product.b.row = weight_row_len(product.k, float.bytes());
    let (row_len, rows) = (product.b.row, product.n.next_multiple_of(row_group(float.bytes())));
    let bytes = rows * row_len * float.bytes();
    let pack = move |weights: &[u8]| pack_lines(weights, &pixel, float, row_len, bytes);
    let weights = planner.pack(&task.weight.transposed(&CHANNELS_LAST), "cuda unfolded", bytes, pack);
    let weights = weights.ok_or_else(|| Error::Unsupported("unfolding with run-time weights".into()))?;

    let product_at = move |instance: &Instance| {
        let (unfold, product) = (unfold_at(instance), sizes.product_at(product, instance));
        Product { a: Strides { row: unfold.strip_len(), ..product.a }, image: Some(unfold.unfolded()), ..product }
    };
    let label = sizes.label("convolution", product.n, product.k);
    add(label, product_at, [&input, &weights, &task.output], None, &task.epilogue, limits, planner)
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
