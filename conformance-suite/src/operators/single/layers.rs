//! Products, convolutions, pools and attention.

use abreast_graph::DataType::{I8, U8};
use abreast_graph::ops::{Attention, Conv, ConvTranspose, MatMul, MatMulInteger, Pool, PoolKind, Window};

use super::operand::{Fill, Operand};
use super::{Types, Variant};

pub(super) fn variants() -> Vec<Variant> {
    [products(), integer_products(), convolutions(), transposed_convolutions(), pools(), attention()].concat()
}

fn products() -> Vec<Variant> {
    let variant = |name, [transpose_a, transpose_b]: [bool; 2], a: &[usize], b: &[usize]| {
        let op = MatMul { transpose_a, transpose_b };
        Variant::new(name, op, [Operand::of(a), Operand::of(b).filled(Fill::Weights(op.extents(a, b).1))])
    };
    let plain = [false; 2];
    let others = [
        variant("broadcast_batches", plain, &[3, 1, 5, 7], &[1, 5, 7, 3]).in_all_types(),
        variant("aligned", plain, &[2, 37, 72], &[1, 72, 48]),
        variant("vector", plain, &[1, 67], &[67, 19]),
        // Square, so that a device that ignores the attribute has nothing else to trip over.
        variant("transpose_a", [true, false], &[19, 19], &[19, 23]),
        variant("transpose_b", [false, true], &[23, 19], &[19, 19]),
        variant("transpose_both", [true; 2], &[3, 5, 19], &[3, 23, 5]),
    ];
    variant("odd", plain, &[19, 37], &[37, 23]).with_special_values(0).into_iter().chain(others).collect()
}

fn integer_products() -> Vec<Variant> {
    let variant = |name, weights, [a, b, a_zero, b_zero]: [&[usize]; 4]| {
        let any = |shape| Operand::of(shape).filled(Fill::WholeRange);
        let operands = [any(a), any(b).typed(weights), any(a_zero), any(b_zero).typed(weights)];
        Variant::new(name, MatMulInteger, operands).in_all_types()
    };
    vec![
        variant("zero_for_each_column", I8, [&[19, 131], &[131, 37], &[1, 1], &[1, 37]]),
        variant("zero_for_each_row", U8, [&[19, 67], &[67, 23], &[19, 1], &[1, 1]]),
        variant("broadcast_batches", I8, [&[3, 1, 5, 7], &[1, 5, 7, 3], &[3, 1, 1, 1], &[1, 5, 1, 3]]),
    ]
}

/// A window with the same padding at both ends of every axis.
pub(super) fn window(kernel: &[usize], stride: usize, padding: usize) -> Window {
    let each = |value| vec![value; kernel.len()];
    Window { strides: each(stride), pads_before: each(padding), pads_after: each(padding), ..Window::new(kernel) }
}

pub(super) fn dilated() -> Window {
    Window { dilations: vec![2, 3], ..Window::new(&[3, 2]) }
}

/// Its strides and its padding differ between the axes, and between their ends.
pub(super) fn uneven() -> Window {
    Window { strides: vec![2, 1], pads_before: vec![0, 2], pads_after: vec![1, 0], ..Window::new(&[2, 3]) }
}

/// The operands of a convolution whose weights start with these two extents, with a bias if it has this many filters.
fn conv_operands(
    x: &[usize],
    leading: [usize; 2],
    window: &Window,
    groups: usize,
    bias: Option<usize>,
) -> Vec<Operand> {
    let terms = x[1] / groups * window.kernel.iter().product::<usize>();
    let weights = Operand::of(&[&leading, &window.kernel[..]].concat()).filled(Fill::Weights(terms));
    [Operand::of(x), weights].into_iter().chain(bias.map(|filters| Operand::of(&[filters]))).collect()
}

fn convolutions() -> Vec<Variant> {
    let variant = |name, x: &[usize], filters, window: Window, groups, has_bias: bool| {
        let operands = conv_operands(x, [filters, x[1] / groups], &window, groups, has_bias.then_some(filters));
        Variant::new(name, Conv { window, groups }, operands)
    };
    // An integer convolution holds sums of 8-bit products, and so has no extremes.
    let [plain, nan, infinities, _] =
        variant("odd", &[1, 3, 7, 9], 5, window(&[3, 3], 1, 1), 1, true).with_special_values(0);
    let wide = variant("wide", &[2, 32, 14, 13], 40, window(&[3, 3], 1, 1), 1, true);
    let depthwise = variant("depthwise", &[2, 24, 9, 10], 24, window(&[3, 3], 2, 1), 24, true);
    let mut variants = vec![
        plain,
        nan,
        infinities,
        variant("first_layer", &[1, 3, 30, 27], 16, window(&[7, 7], 2, 3), 1, false),
        variant("pointwise", &[1, 19, 5, 7], 23, window(&[1, 1], 1, 0), 1, true),
        variant("grouped", &[1, 6, 5, 7], 9, window(&[3, 3], 1, 0), 3, false),
        variant("dilated", &[1, 3, 9, 8], 5, dilated(), 1, true),
        variant("uneven", &[1, 3, 7, 9], 5, uneven(), 1, true),
        variant("one_axis", &[2, 3, 37], 5, window(&[5], 2, 2), 1, true),
        variant("three_axes", &[1, 3, 3, 5, 5], 3, window(&[2, 3, 3], 1, 1), 1, false),
    ];
    // Back ends have other algorithms for these two, which may spread a NaN further than its window.
    for [plain, nan, ..] in [wide, depthwise].map(|variant| variant.with_special_values(0)) {
        variants.extend([plain.in_types(Types::Main), nan.in_types(Types::Main)]);
    }
    variants
}

fn transposed_convolutions() -> Vec<Variant> {
    let variant = |name, x: &[usize], filters, window: Window, groups, added| {
        let bias = (groups == 1).then_some(filters);
        let operands = conv_operands(x, [x[1], filters / groups], &window, groups, bias);
        Variant::new(name, ConvTranspose { window, groups, output_padding: vec![added; x.len() - 2] }, operands)
    };
    let [plain, nan, infinities, _] =
        variant("odd", &[1, 3, 5, 7], 5, window(&[3, 3], 2, 1), 1, 0).with_special_values(0);
    vec![
        plain,
        nan,
        infinities,
        variant("doubling", &[1, 8, 5, 6], 4, window(&[2, 2], 2, 0), 1, 0),
        variant("output_padding", &[1, 3, 5, 7], 5, window(&[3, 3], 2, 1), 1, 1),
        variant("grouped", &[2, 6, 3, 5], 9, window(&[3, 3], 1, 0), 3, 0),
        variant("dilated", &[1, 3, 5, 4], 5, dilated(), 1, 0),
        variant("uneven", &[1, 3, 5, 7], 5, uneven(), 1, 0),
        variant("dilated_and_strided", &[1, 3, 5, 4], 5, Window { strides: vec![3, 6], ..dilated() }, 1, 0),
        variant("stride_past_the_kernel", &[1, 3, 3, 5], 5, window(&[2, 1], 3, 0), 1, 0),
        variant("one_axis", &[2, 3, 19], 5, window(&[4], 2, 1), 1, 0),
    ]
}

fn pools() -> Vec<Variant> {
    let pool =
        |name, kind, x: &[usize], window, ceil| Variant::new(name, Pool { kind, window, ceil }, [Operand::of(x)]);
    let mut variants = Vec::new();
    for kind in [PoolKind::Max, PoolKind::MaxIndex, PoolKind::Average { count_padding: false }, PoolKind::Sum] {
        variants.extend(pool("odd", kind, &[1, 3, 9, 13], window(&[3, 3], 2, 1), false).with_special_values(0));
        variants.extend([
            pool("halving", kind, &[2, 8, 6, 16], window(&[2, 2], 2, 0), false),
            pool("ceil", kind, &[1, 3, 8, 6], window(&[3, 3], 2, 0), true),
            pool("dilated", kind, &[1, 3, 9, 8], dilated(), false),
            pool("uneven", kind, &[1, 3, 7, 9], uneven(), false),
            pool("one_axis", kind, &[2, 3, 37], window(&[3], 2, 1), false),
            pool("three_axes", kind, &[1, 3, 3, 5, 5], window(&[2, 3, 3], 1, 0), false),
        ]);
    }
    let counting = PoolKind::Average { count_padding: true };
    variants.push(pool("counting_padding", counting, &[1, 3, 9, 13], window(&[3, 3], 2, 1), false));
    variants
}

fn attention() -> Vec<Variant> {
    let variant = |name, scale, zero_nan_rows, shapes: [&[usize]; 3], mask: Option<Operand>| {
        let [q, k, v] = shapes.map(Operand::of);
        // Scores of about unit variance, as in a trained model.
        let operands = [q, k.filled(Fill::Within(-1.5, 1.5)), v];
        Variant::new(name, Attention { scale, zero_nan_rows }, operands.into_iter().chain(mask))
    };
    let odd: [&[usize]; 3] = [&[1, 5, 3, 13], &[1, 9, 3, 13], &[1, 9, 3, 7]];
    let aligned: [&[usize]; 3] = [&[2, 19, 4, 64], &[2, 70, 4, 64], &[2, 70, 4, 64]];
    // Every other query has no key at all.
    let hiding = || Some(Operand::of(&[1, 1, 5, 1]).filled(Fill::Cycle(&[0.0, f64::NEG_INFINITY])));
    let others = [
        variant("broadcast_mask", 0.3, false, odd, Some(Operand::of(&[1, 3, 1, 9]))).in_all_types(),
        variant("aligned", 0.125, false, aligned, Some(Operand::of(&[2, 1, 1, 70]))),
        variant("grouped", 0.3, false, [&[1, 5, 6, 12], &[1, 9, 2, 12], &[1, 9, 2, 7]], None),
        variant("one_query", 0.2, false, [&[2, 1, 4, 32], &[2, 37, 4, 32], &[2, 37, 4, 32]], None),
        variant("hidden_rows", 0.3, false, odd, hiding()),
        variant("hidden_rows_zeroed", 0.3, true, odd, hiding()),
    ];
    variant("odd", 0.3, false, odd, None).with_special_values(0).into_iter().chain(others).collect()
}
