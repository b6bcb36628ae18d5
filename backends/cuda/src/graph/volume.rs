//! A Conv task over three axes as a [`Product`], whose windows Hopper's copy engine gathers.

use abreast_graph::{Instance, extents};
use abreast_hal::Result;
use abreast_kernels::{Conv, Driver};

use super::conv::{Sizes, product_of};
use super::matmul::add;
use super::{Planner, has_runs, is_addressable, padded_to};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::product::{Planes, Product, Strides, row_group};

const CHANNELS_LAST: [usize; 5] = [0, 2, 3, 4, 1];
const CHANNELS_SECOND: [usize; 5] = [0, 4, 1, 2, 3];

/// With fewer channels the copy engine moves short rows, and stacking the planes first is quicker.
const LEAST_CHANNELS: usize = 64;

pub(super) fn take(task: &Conv, limits: Limits, planner: Planner<impl Driver<Native = Operation>>) -> Result<bool> {
    let (&[images, _, depth, height, width], &[_, _, planes_out, height_out, width_out]) =
        (&task.input.shape[..], &task.output.shape[..])
    else {
        return Ok(false);
    };
    let Some(plane) = product_of(&one_plane(task), &limits) else { return Ok(false) };
    let mut weight_shape: Vec<_> = CHANNELS_LAST.iter().map(|&axis| task.weight.shape[axis].fix()).collect();
    weight_shape[0] = weight_shape[0].next_multiple_of(row_group(plane.operand_bytes()));
    let planes = Planes {
        input: 1,
        output: 1,
        taps: weight_shape[1],
        stride: task.strides[0],
        dilation: task.dilations[0],
        pads: [task.pads_begin[0], task.pads_end[0]],
    };
    let k = plane.k * planes.taps;
    let product = Product { k, b: Strides { row: k, batch: 0 }, planes: Some(planes), ..plane };
    let input = task.input.transposed(&CHANNELS_LAST);
    let suits = product.quantized.is_none()
        && weight_shape[4] >= LEAST_CHANNELS
        && product.suits_hopper(&limits)
        && has_runs(&input.layout, product.float.vector())
        && planner.is_constant(&task.weight)
        && is_addressable(&extents(&weight_shape));
    if !suits {
        return Ok(false);
    }

    let weights = padded_to(&task.weight.transposed(&CHANNELS_LAST), &extents(&weight_shape), planner)?;
    planner.operands_are([&task.input, &weights.transposed(&CHANNELS_SECOND)]);
    let sizes = Sizes { images: images * planes_out, input: [height, width], output: [height_out, width_out] };
    let product_at = move |instance: &Instance| {
        let planes = Planes { input: instance.size(depth), output: instance.size(planes_out), ..planes };
        Product { planes: Some(planes), ..sizes.product_at(product, instance) }
    };
    let label = sizes.label("convolution", product.n, product.k);
    add(label, product_at, [&input, &weights, &task.output], None, &task.epilogue, limits, planner)
}

/// The task without its first spatial axis.
fn one_plane(task: &Conv) -> Conv {
    let mut plane = task.clone();
    for view in [&mut plane.input, &mut plane.weight, &mut plane.output] {
        view.shape.remove(2);
        view.strides.remove(2);
    }
    for values in [&mut plane.strides, &mut plane.dilations, &mut plane.pads_begin, &mut plane.pads_end] {
        values.remove(0);
    }
    plane
}
