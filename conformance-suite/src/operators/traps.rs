//! Cases of the kinds that users of other runtimes have reported.

use abreast_graph::DataType::{Bool, F16, F32, I8, I16, I32, I64, U8};
use abreast_graph::ops::{
    Attention, Binary, Conv, ConvTranspose, Gather, LayerNorm, MatMul, Pad, PadMode, Pool, PoolKind, Reduce, Reduction,
    Softmax, Unary, Where, Window,
};
use abreast_graph::{DataType, Op, Result, Tensor, TensorType, ValueId};

use super::{Draft, GraphCase};
use crate::Tolerance;

type Row = (&'static str, fn(&mut Draft) -> Result<Vec<ValueId>>);

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

pub(super) fn cases() -> Vec<GraphCase> {
    let rows = NUMBERS.iter().chain(SIZES).chain(FUSIONS).chain(WINDOWS);
    rows.map(|&(name, build)| GraphCase::new(format!("trap/{name}"), build)).collect()
}

/// Values at the edges of their types.
const NUMBERS: &[Row] = &[
    ("activations_saturate", |d| {
        use Unary::{Elu, Erf, Gelu, GeluTanh, Sigmoid, Silu, Softplus, Tanh};
        let x = d.floats(&[10], &[-1e30, -1e4, -104.0, -89.0, -20.0, 20.0, 89.0, 104.0, 1e4, 1e30])?;
        d.each([Sigmoid, Tanh, Softplus, Elu { alpha: 1.0 }, Gelu, GeluTanh, Silu, Erf], &[x])
    }),
    ("nan_through_activations_and_extrema", |d| {
        let operands = [d.floats(&[5], &[NAN, 1.0, -1.0, NAN, INF])?, d.floats(&[5], &[0.0, NAN, -INF, NAN, 2.0])?];
        let unary = [
            Unary::Relu,
            Unary::Clip { min: 0.0, max: 6.0 },
            Unary::LeakyRelu { alpha: 0.1 },
            Unary::Tanh,
            Unary::IsNan,
        ];
        Ok([d.each(unary, &operands[..1])?, d.each([Binary::Max, Binary::Min], &operands)?].concat())
    }),
    ("nan_defeats_algebraic_identities", |d| {
        let x = d.floats(&[4], &[NAN, INF, 0.0, 3.0])?;
        Ok([d.each([Binary::Sub, Binary::Div, Binary::Equal], &[x, x])?, vec![d.scaled(x, 0.0)?]].concat())
    }),
    ("sums_and_products_are_not_rearranged", |d| {
        let (x, y) = (d.floats(&[4], &[NAN, INF, -INF, 3.0])?, d.floats(&[4], &[1.0, 2.0, 0.25, -3.0])?);
        let (sum, difference) = (d.add(Binary::Add, &[x, y])?, d.add(Binary::Sub, &[y, x])?);
        let (negated, one) = (d.add(Unary::Neg, &[x])?, d.floats(&[4], &[1.0, -1.0, 0.5, 2.0])?);
        let products = [d.add(Binary::Mul, &[x, y])?, d.add(Binary::Mul, &[x, one])?];
        let cancelled = [d.add(Binary::Sub, &[sum, x])?, d.add(Binary::Add, &[difference, x])?];
        Ok([&cancelled[..], &[d.add(Binary::Add, &[negated, x])?, d.add(Binary::Add, &products)?]].concat())
    }),
    ("nan_through_a_fused_relu", |d| {
        let operands = [d.floats(&[2, 2], &[NAN, 1.0, -1.0, 2.0])?, d.x(&[2, 9])?];
        let product = d.add(MatMul::default(), &operands)?;
        d.each([Unary::Relu], &[product])
    }),
    ("infinite_extrema", |d| {
        let x = d.floats(&[3, 3], &[-INF, -INF, -INF, INF, INF, INF, 1.0, NAN, 2.0])?;
        d.each([Reduction::Max, Reduction::Min].map(|kind| Reduce { kind, axes: vec![1] }), &[x])
    }),
    ("softmax_of_large_logits_and_nan", |d| {
        let x = d.floats(&[4, 3], &[1e4, 1e4, -1e4, -3e38, -3e38, -3e38, NAN, 0.0, 1.0, -INF, 0.5, 1.0])?;
        d.each([false, true].map(|log| Softmax { axis: 1, log }), &[x])
    }),
    ("layer_norm_of_a_large_mean", |d| {
        d.tolerance = Some(Tolerance::each(1e-4, 5e-3));
        let x = d.within(F32, &[4, 768], 998.0..1002.0)?;
        d.each([LayerNorm { axis: 1, epsilon: 1e-5, rms: false }], &[x])
    }),
    ("layer_norm_of_a_constant_row", |d| {
        let x = d.floats(&[1, 64], &[3.0; 64])?;
        d.each([LayerNorm { axis: 1, epsilon: 1e-12, rms: false }], &[x])
    }),
    ("half_precision_squares_overflow", |d| {
        let x = d.within(F16, &[3, 256], -2000.0..2000.0)?;
        d.each([LayerNorm { axis: 1, epsilon: 1e-5, rms: true }], &[x])
    }),
    ("attention_with_masked_rows", |d| {
        let shape = [1, 3, 2, 32];
        let (q, k, v) = (d.x(&shape)?, d.x(&shape)?, d.x(&shape)?);
        let mut masked = |fill, zero_nan_rows| {
            let mask = d.floats(&[1, 1, 3, 3], &[0.0, fill, 0.0, fill, fill, fill, fill, fill, 0.0])?;
            d.add(Attention { scale: 0.2, zero_nan_rows }, &[q, k, v, mask])
        };
        Ok(vec![masked(-INF, true)?, masked(-INF, false)?])
    }),
    // A device that multiplies in TF32 or f16 loses the low bits.
    ("products_keep_the_f32_mantissa", |d| {
        d.tolerance = Some(Tolerance::each(1e-5, 0.0));
        let (x, weights) = (d.floats(&[1, 64, 8, 8], &[1.0004; 4096])?, d.floats(&[64, 64, 1, 1], &[1.0004; 4096])?);
        let (left, right) = (d.reshape(x, &[64, 64])?, d.reshape(weights, &[64, 64])?);
        Ok(vec![
            d.add(Conv { window: Window::new(&[1, 1]), groups: 1 }, &[x, weights])?,
            d.matmul(left, right, false, true)?,
        ])
    }),
    ("int64_is_not_narrowed", |d| {
        let x = d.given(Tensor::vector(vec![(1i64 << 53) + 1, -(1 << 40) - 3, i64::MAX, 3_000_000_000]))?;
        let y = d.given(Tensor::vector(vec![1i64 << 53, 1 << 20, -7, 3]))?;
        d.each([Binary::Add, Binary::Mul, Binary::Div, Binary::Greater, Binary::Min], &[x, y])
    }),
    ("integer_division_signs_and_zero", |d| {
        let x = d.given(Tensor::vector(vec![7, -7, 7, -7, 5, i32::MIN]))?;
        let y = d.given(Tensor::vector(vec![2, 2, -2, -2, 0, -1]))?;
        d.each([Binary::Div, Binary::Mod, Binary::Rem], &[x, y])
    }),
    // A device that computes these in more bits must wrap each result before the next node reads it.
    ("int8_wraps_before_it_widens", |d| wrap_and_widen(d, I8)),
    ("int16_wraps_before_it_widens", |d| wrap_and_widen(d, I16)),
    ("int32_wraps_before_it_widens", |d| wrap_and_widen(d, I32)),
    ("cast_round_trips_are_lossy", |d| {
        d.tolerance = Some(Tolerance::each(0.0, 0.0));
        let x = d.floats(&[6], &[0.1, -2.7, 2049.0, 1e6, 0.0, -0.4])?;
        [F16, I32, Bool].into_iter().map(|through| d.cast(x, through).and_then(|narrow| d.cast(narrow, F32))).collect()
    }),
];

/// Each operation that can overflow, on a signed type's extremes, and then a cast or a mean that widens it.
fn wrap_and_widen(d: &mut Draft, dtype: DataType) -> Result<Vec<ValueId>> {
    let (least, greatest) = dtype.finite_range();
    let extremes = [least, least + 1.0, -1.0, 2.0, greatest];
    let operand = |d: &mut Draft, position: u32| {
        let repeats = extremes.len().pow(position);
        let values: Vec<f64> = (0..3 * 197).map(|index| extremes[index / repeats % extremes.len()]).collect();
        d.given(Tensor::from_wide(TensorType::new(dtype, [3, 197]), &values)?)
    };
    let unary = [Unary::Abs, Unary::Neg].map(|op| (Op::from(op), 1));
    let binary = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div].map(|op| (Op::from(op), 2));
    let mut results = Vec::new();
    for (op, count) in unary.into_iter().chain(binary) {
        // Each reader has its own, since a value with two is stored rather than fused.
        let mut wrapped = || {
            let operands = (0..count).map(|position| operand(d, position)).collect::<Result<Vec<_>>>()?;
            d.add(op.clone(), &operands)
        };
        let [first, second, third] = [wrapped()?, wrapped()?, wrapped()?];
        results.extend([d.cast(first, I64)?, d.cast(second, F32)?, d.reduce(Reduction::Mean, third, &[1])?]);
    }
    Ok(results)
}

/// Extents that are odd, tiny, empty, or past a driver's limits.
const SIZES: &[Row] = &[
    ("bytes_of_odd_lengths", |d| {
        let mut shuffled = |dtype| {
            let parts = [d.any(dtype, &[3, 3])?, d.any(dtype, &[3, 2])?];
            let joined = d.concat(&parts, 1)?;
            let cut = d.narrow(joined, 1, 1, 3)?;
            d.transpose(cut, &[1, 0])
        };
        Ok(vec![shuffled(Bool)?, shuffled(U8)?, shuffled(I8)?])
    }),
    ("scalars", |d| {
        let operands = [d.any(Bool, &[])?, d.x(&[])?, d.x(&[])?];
        let chosen = d.add(Where, &operands)?;
        Ok(vec![chosen, d.expand(chosen, &[2, 3])?])
    }),
    ("empty_tensors", |d| {
        let (x, none, nothing) = (d.x(&[2, 3])?, d.x(&[2, 0])?, d.x(&[0, 3])?);
        let (joined, zeros) = (d.concat(&[none, x, none], 1)?, d.matmul(none, nothing, false, false)?);
        Ok(vec![
            d.add(Binary::Add, &[joined, zeros])?,
            d.add(Unary::Relu, &[nothing])?,
            d.reduce(Reduction::Product, none, &[1])?,
        ])
    }),
    ("high_rank", |d| {
        let operands = [d.x(&[2, 1, 3, 2, 1, 2, 3, 2])?, d.x(&[2, 1, 2, 3, 1, 3, 1])?];
        let difference = d.add(Binary::Sub, &operands)?;
        let moved = d.transpose(difference, &[7, 2, 5, 0, 3, 6, 1, 4])?;
        Ok(vec![d.add(Softmax { axis: 4, log: false }, &[moved])?, d.reduce(Reduction::Mean, moved, &[1, 5])?])
    }),
    ("matmul_of_prime_sizes_and_vectors", |d| {
        let product = |(rows, depth, columns)| {
            let operands = [d.x(&[rows, depth])?, d.weights(F32, &[depth, columns], depth)?];
            d.add(MatMul::default(), &operands)
        };
        [(1, 257, 131), (131, 67, 1), (1, 1, 1), (67, 1, 13), (97, 521, 101)].into_iter().map(product).collect()
    }),
    ("matmul_broadcasts_batches", |d| d.apply(MatMul::default(), F32, &[&[2, 1, 3, 5, 4], &[1, 4, 3, 4, 6]])),
    ("long_sums", |d| {
        d.tolerance = Some(Tolerance::each(2e-4, 0.0));
        let x = d.within(F32, &[1, 1024], 0.09..0.11)?;
        let long = d.expand(x, &[4096, 1024])?;
        let row = d.reshape(long, &[1, 1 << 22])?;
        Ok(vec![d.reduce(Reduction::Sum, row, &[1])?, d.reduce(Reduction::Mean, long, &[0])?])
    }),
    ("long_half_precision_mean", |d| {
        let x = d.within(F16, &[2, 70_000], 0.5..1.5)?;
        Ok(vec![d.reduce(Reduction::Mean, x, &[1])?])
    }),
    ("long_softmax_and_dot", |d| {
        d.tolerance = Some(Tolerance::each(2e-4, 0.0));
        let x = d.within(F32, &[1, 150_000], 0.5..1.5)?;
        Ok(vec![d.add(Softmax { axis: 1, log: false }, &[x])?, d.matmul(x, x, false, true)?])
    }),
    ("over_65535_groups", |d| {
        let operands = [d.any(U8, &[4200, 1])?, d.any(U8, &[1, 4099])?];
        let table = d.add(Binary::Add, &operands)?;
        Ok(vec![d.concat(&[table, operands[0]], 1)?])
    }),
    ("over_65535_rows_and_batches", |d| {
        let x = d.x(&[70_001, 2, 2])?;
        Ok(vec![d.add(Softmax { axis: 2, log: false }, &[x])?, d.matmul(x, x, false, false)?])
    }),
];

fn conv(d: &mut Draft, x: ValueId) -> Result<ValueId> {
    let weights = d.fixed(&[4, d.ty(x).shape[1], 1, 3])?;
    d.add(
        Conv { window: Window { pads_before: vec![0, 1], pads_after: vec![0, 1], ..Window::new(&[1, 3]) }, groups: 1 },
        &[x, weights],
    )
}

/// A product, its bias, a residual and an activation, which back ends make one kernel.
fn dense_layer(d: &mut Draft, dtype: DataType) -> Result<Vec<ValueId>> {
    let (x, weights, bias) = (d.any(dtype, &[1, 33, 64])?, d.weights(dtype, &[1, 64, 64], 64)?, d.any(dtype, &[64])?);
    let product = d.matmul(x, weights, false, false)?;
    let biased = d.add(Binary::Add, &[product, bias])?;
    let sum = d.add(Binary::Add, &[biased, x])?;
    d.each([Unary::Gelu], &[sum])
}

/// Graphs that look as if they could be fused, cancelled or aliased further than they can.
const FUSIONS: &[Row] = &[
    ("dense_layer_float32", |d| dense_layer(d, F32)),
    ("dense_layer_float16", |d| dense_layer(d, F16)),
    ("intermediates_escape", |d| {
        let (x, shift) = (d.x(&[2, 4, 4, 4])?, d.fixed(&[4, 1, 1])?);
        let convolved = conv(d, x)?;
        let shifted = d.add(Binary::Add, &[convolved, shift])?;
        let active = d.add(Unary::Relu, &[shifted])?;
        Ok(vec![convolved, active, d.add(Binary::Sub, &[active, shifted])?])
    }),
    ("an_addend_is_not_always_a_bias_or_a_residual", |d| {
        let x = d.x(&[1, 4, 4, 4])?;
        let addends = [d.fixed(&[4])?, d.fixed(&[4, 1])?, d.x(&[4, 1, 1])?, d.x(&[3, 4, 4, 4])?];
        let sum = |addend| {
            let convolved = conv(d, x)?;
            let total = d.add(Binary::Add, &[addend, convolved])?;
            d.add(Unary::Relu, &[total])
        };
        addends.into_iter().map(sum).collect()
    }),
    ("weights_are_shared_but_scaled_apart", |d| {
        let operands = [d.x(&[1, 4, 3, 3])?, d.fixed(&[4, 4, 1, 1])?];
        let others = [d.x(&[1, 4, 3, 3])?, operands[1]];
        let scaled = |(operands, factor): ([ValueId; 2], f64)| {
            let convolved = d.add(Conv { window: Window::new(&[1, 1]), groups: 1 }, &operands)?;
            d.scaled(convolved, factor)
        };
        [(operands, 2.0), (others, -3.0)].into_iter().map(scaled).collect()
    }),
    ("consumers_see_through_channels_last", |d| {
        let x = d.x(&[2, 3, 4, 5])?;
        let y = conv(d, x)?;
        let (flat, row) = (d.reshape(y, &[2, 80])?, d.narrow(y, 2, 1, 2)?);
        let joined = d.concat(&[y, x], 1)?;
        Ok(vec![flat, row, d.add(Softmax { axis: 3, log: false }, &[y])?, d.reduce(Reduction::Mean, joined, &[1, 2])?])
    }),
    ("padding_does_not_always_fold", |d| {
        let x = d.within(F32, &[1, 2, 4, 4], -3.0..-1.0)?;
        let mut padded = |mode, fill| {
            let fill = d.scalar(F32, fill)?;
            d.add(Pad { mode, before: vec![0, 0, 1, 1], after: vec![0, 0, 1, 1] }, &[x, fill])
        };
        let (zeros, ones, edges) =
            (padded(PadMode::Constant, 0.0)?, padded(PadMode::Constant, 1.0)?, padded(PadMode::Edge, 0.0)?);
        let pooled = d.add(Pool { kind: PoolKind::Max, window: Window::new(&[3, 3]), ceil: false }, &[zeros])?;
        Ok(vec![pooled, conv(d, zeros)?, conv(d, ones)?, conv(d, edges)?])
    }),
    ("transposes_do_not_always_cancel", |d| {
        let x = d.x(&[3, 3, 3])?;
        let once = d.transpose(x, &[1, 2, 0])?;
        let twice = d.transpose(once, &[1, 2, 0])?;
        Ok(vec![d.add(Binary::Sub, &[once, x])?, d.matmul(twice, once, false, false)?])
    }),
    ("views_and_twins_stay_distinct", |d| {
        let (x, _unused, constant) = (d.x(&[2, 6])?, d.x(&[3])?, d.fixed(&[5])?);
        let y = d.add(Unary::Tanh, &[x])?;
        let view = d.reshape(y, &[3, 4])?;
        let slopes = d.each([0.1, 0.2].map(|alpha| Unary::LeakyRelu { alpha }), &[view])?;
        Ok([vec![y, view, y, x, constant], slopes].concat())
    }),
    ("a_near_miss_of_layer_norm", |d| {
        let x = d.x(&[6, 6])?;
        let mean = d.reduce(Reduction::Mean, x, &[0])?;
        let centered = d.add(Binary::Sub, &[x, mean])?;
        let square = d.add(Binary::Mul, &[centered, centered])?;
        let variance = d.reduce(Reduction::Mean, square, &[1])?;
        let variance = d.with_scalar(Binary::Add, variance, 0.25)?;
        let deviation = d.add(Unary::Sqrt, &[variance])?;
        Ok(vec![d.add(Binary::Div, &[centered, deviation])?, variance])
    }),
    ("attention_weights_escape", |d| {
        let (q, k, v) = (d.x(&[2, 5, 8])?, d.x(&[2, 5, 8])?, d.x(&[2, 5, 8])?);
        let scores = d.matmul(q, k, false, true)?;
        let weights = d.add(Softmax { axis: 2, log: false }, &[scores])?;
        Ok(vec![d.matmul(weights, v, false, false)?, weights])
    }),
    ("sibling_products_keep_their_own_weights", |d| {
        let (x, table) = (d.x(&[5, 16])?, d.x(&[7, 16])?);
        let product = |columns| {
            let weights = d.fixed(&[16, columns])?;
            d.matmul(x, weights, false, false)
        };
        let mut outputs = [16, 16, 3].into_iter().map(product).collect::<Result<Vec<_>>>()?;
        let ids = d.given(Tensor::vector(vec![-7i64, 6, -1, 0, 0]))?;
        let rows = d.add(Gather { axis: 0 }, &[table, ids])?;
        outputs[1] = d.add(Binary::Add, &[outputs[1], rows])?;
        Ok(outputs)
    }),
];

/// Windows that hang over their tensors' edges.
const WINDOWS: &[Row] = &[
    ("average_pool_divisors", |d| {
        let window =
            Window { strides: vec![2, 3], pads_before: vec![1, 0], pads_after: vec![0, 2], ..Window::new(&[3, 3]) };
        let x = d.x(&[1, 2, 7, 8])?;
        let pool =
            |count_padding| Pool { kind: PoolKind::Average { count_padding }, window: window.clone(), ceil: true };
        d.each([pool(false), pool(true)], &[x])
    }),
    ("ceil_drops_a_window_that_starts_in_the_padding", |d| {
        let window = Window { strides: vec![2], pads_before: vec![1], pads_after: vec![1], ..Window::new(&[2]) };
        d.apply(Pool { kind: PoolKind::Max, window, ceil: true }, F32, &[&[1, 3, 5]])
    }),
    ("conv_over_three_axes", |d| {
        let window = Window { dilations: vec![1, 2, 1], pads_before: vec![1, 0, 2], ..Window::new(&[2, 2, 3]) };
        d.apply(Conv { window, groups: 2 }, F32, &[&[2, 4, 3, 5, 4], &[6, 2, 2, 2, 3], &[6]])
    }),
    ("conv_transpose_dilated_and_grouped", |d| {
        let window =
            Window { strides: vec![3, 2], dilations: vec![2, 1], pads_before: vec![1, 2], ..Window::new(&[2, 3]) };
        d.apply(
            ConvTranspose { window, groups: 2, output_padding: vec![2, 1] },
            F32,
            &[&[1, 4, 3, 4], &[4, 3, 2, 3], &[6]],
        )
    }),
];
