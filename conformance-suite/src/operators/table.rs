//! Every operator, in the element types that models use it with.

use abreast_graph::DataType::{self, BF16, Bool, F16, F32, F64, I8, I32, I64, U8, U32};
use abreast_graph::ops::{
    ArgReduce, Attention, Binary, Combine, Concat, Conv, ConvTranspose, Cumulative, Distribution, Expand, Gather,
    GatherElements, GatherNd, LayerNorm, MatMul, MatMulInteger, Pad, PadMode, Pool, PoolKind, Random, Reduce,
    Reduction, Resample, ScatterElements, ScatterNd, Slice, Softmax, TopK, Transpose, Unary, Where, Window,
};
use abreast_graph::{Result, Tensor, ValueId};

use super::{Draft, GraphCase};

type Row = (&'static str, &'static [DataType], fn(&mut Draft, DataType) -> Result<Vec<ValueId>>);

const FLOATS: &[DataType] = &[F32, F16, BF16, F64];
const COMMON: &[DataType] = &[F32, F16];

pub(super) fn cases() -> Vec<GraphCase> {
    let rows = ELEMENTWISE.iter().chain(MOVEMENT).chain(REDUCTIONS).chain(LAYERS);
    let each_type = |&(name, dtypes, build): &Row| {
        dtypes.iter().map(move |&dtype| GraphCase::new(format!("table/{name}_{dtype}"), move |d| build(d, dtype)))
    };
    rows.flat_map(each_type).collect()
}

const ELEMENTWISE: &[Row] = &[
    ("rounding", FLOATS, |d, dtype| {
        let x = d.any(dtype, &[3, 37])?;
        d.each([Unary::Abs, Unary::Neg, Unary::Sign, Unary::Ceil, Unary::Floor, Unary::Round], &[x])
    }),
    ("powers", &[F32, F16, F64], |d, dtype| {
        let x = d.within(dtype, &[131], 1.0..8.0)?;
        d.each([Unary::Sqrt, Unary::Reciprocal, Unary::Exp, Unary::Log, Unary::Acosh], &[x])
    }),
    ("trigonometry", &[F32], |d, dtype| {
        use Unary::{Acos, Asin, Asinh, Atan, Atanh, Cos, Cosh, Sin, Sinh, Tan};
        let x = d.within(dtype, &[131], -0.95..0.95)?;
        d.each([Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Atanh], &[x])
    }),
    ("activations", COMMON, |d, dtype| {
        use Unary::{
            Clip, Elu, Erf, Gelu, GeluTanh, HardSigmoid, HardSwish, LeakyRelu, Relu, Sigmoid, Silu, Softplus, Tanh,
        };
        let x = d.within(dtype, &[5, 67], -6.0..6.0)?;
        let shaped = [
            HardSigmoid { alpha: 0.2, beta: 0.4 },
            LeakyRelu { alpha: 0.1 },
            Elu { alpha: 1.5 },
            Clip { min: -1.0, max: 2.5 },
        ];
        d.each([Erf, Tanh, Sigmoid, Relu, Softplus, Gelu, GeluTanh, Silu, HardSwish].into_iter().chain(shaped), &[x])
    }),
    ("arithmetic", &[F32, F16, BF16, F64, I32, I64, U8], |d, dtype| {
        let operands = [d.any(dtype, &[2, 3, 17])?, d.any(dtype, &[3, 1])?];
        d.each([Binary::Add, Binary::Sub, Binary::Mul, Binary::Max, Binary::Min], &operands)
    }),
    ("division", &[F32, I8, I32, U32], |d, dtype| {
        let operands = [d.within(dtype, &[4, 9], 0.0..20.0)?, d.within(dtype, &[9], 1.0..4.0)?];
        d.each([Binary::Div, Binary::Mod, Binary::Rem, Binary::Pow], &operands)
    }),
    ("comparison", &[F32, I64, U8], |d, dtype| {
        let operands = [d.within(dtype, &[4, 9], 0.0..3.0)?, d.within(dtype, &[4, 1], 0.0..3.0)?];
        d.each([Binary::Equal, Binary::Less, Binary::LessOrEqual, Binary::Greater, Binary::GreaterOrEqual], &operands)
    }),
    ("logic", &[Bool, I32], |d, dtype| {
        let operands = [d.any(dtype, &[3, 11])?, d.any(dtype, &[11])?];
        Ok([d.each([Binary::And, Binary::Or, Binary::Xor], &operands)?, d.each([Unary::Not], &operands[..1])?].concat())
    }),
    ("shifts", &[U8, U32], |d, dtype| {
        let operands = [d.any(dtype, &[45])?, d.within(dtype, &[45], 0.0..40.0)?];
        d.each([Binary::ShiftLeft, Binary::ShiftRight], &operands)
    }),
    ("where", &[F32, I64], |d, dtype| {
        let operands = [d.any(Bool, &[3, 1, 5])?, d.any(dtype, &[4, 5])?, d.any(dtype, &[])?];
        d.each([Where], &operands)
    }),
    ("cast", &[F32, I64], |d, dtype| {
        let x = d.within(dtype, &[77], -300.0..300.0)?;
        [F32, F16, I8, U8, I32, I64, Bool].into_iter().filter(|&to| to != dtype).map(|to| d.cast(x, to)).collect()
    }),
];

const MOVEMENT: &[Row] = &[
    ("transpose", &[F32, F16, U8, I64], |d, dtype| {
        d.apply(Transpose { perm: vec![2, 0, 3, 1] }, dtype, &[&[2, 35, 3, 33]])
    }),
    ("expand", &[F32], |d, dtype| d.apply(Expand { shape: vec![2, 3, 4, 5] }, dtype, &[&[3, 1, 5]])),
    ("slice", &[F32, U8], |d, dtype| {
        d.apply(Slice { starts: vec![1, 8, 0], steps: vec![1, -3, 2], shape: vec![2, 3, 4] }, dtype, &[&[3, 9, 7]])
    }),
    ("concat", &[F32, I64], |d, dtype| d.apply(Concat { axis: 1 }, dtype, &[&[2, 3, 5], &[2, 1, 5], &[2, 4, 5]])),
    ("pad", &[F32], |d, dtype| {
        let operands = [d.any(dtype, &[2, 4, 5])?, d.any(dtype, &[])?];
        let modes = [PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap];
        d.each(modes.map(|mode| Pad { mode, before: vec![0, 3, 1], after: vec![1, 0, 4] }), &operands)
    }),
    ("gather", &[F32, F16], |d, dtype| {
        let operands = [d.any(dtype, &[3, 7, 6])?, d.indices(&[2, 4], 7)?];
        d.each([Gather { axis: 1 }], &operands)
    }),
    ("gather_elements", &[F32], |d, dtype| {
        let operands = [d.any(dtype, &[3, 7, 6])?, d.indices(&[2, 9, 5], 7)?];
        d.each([GatherElements { axis: 1 }], &operands)
    }),
    ("gather_nd", &[F32], |d, dtype| {
        let operands = [d.any(dtype, &[2, 4, 4, 3])?, d.indices(&[2, 5, 2], 4)?];
        d.each([GatherNd { batch_axes: 1 }], &operands)
    }),
    // Many updates meet at each element.
    ("scatter_elements", &[F32, I32], |d, dtype| {
        let operands = [d.any(dtype, &[3, 4])?, d.indices(&[3, 9], 4)?, d.any(dtype, &[3, 9])?];
        let combines = [Combine::Replace, Combine::Add, Combine::Max];
        d.each(combines.map(|combine| ScatterElements { axis: 1, combine }), &operands)
    }),
    ("scatter_nd", &[F32], |d, dtype| {
        let operands = [d.any(dtype, &[3, 3, 5])?, d.indices(&[8, 2], 3)?, d.any(dtype, &[8, 5])?];
        d.each([Combine::Replace, Combine::Mul, Combine::Min].map(|combine| ScatterNd { combine }), &operands)
    }),
    ("resample", COMMON, |d, dtype| {
        let blend = Resample {
            axis: 2,
            taps: 2,
            indices: [0, 1, 1, 2, 3, 3].into(),
            weights: [0.25, 0.75, 0.5, 0.5, 1.5, -0.5].into(),
        };
        let nearest = Resample { axis: 3, taps: 1, indices: [0, 0, 1, 2, 2, 4].into(), weights: [1.0; 6].into() };
        let x = d.any(dtype, &[2, 3, 4, 5])?;
        d.each([blend, nearest], &[x])
    }),
    ("random", &[F32], |d, _| {
        let seed = d.given(Tensor::scalar(7u64))?;
        d.each(
            [Distribution::Uniform, Distribution::Normal]
                .map(|distribution| Random { distribution, shape: vec![3, 50] }),
            &[seed],
        )
    }),
];

const REDUCTIONS: &[Row] = &[
    ("reduce_rows", &[F32, F16, I64], |d, dtype| {
        let x = d.within(dtype, &[5, 131], -3.0..3.0)?;
        d.each([Reduction::Sum, Reduction::Mean, Reduction::Max].map(|kind| Reduce { kind, axes: vec![1] }), &[x])
    }),
    ("reduce_scattered_axes", &[F32], |d, dtype| {
        let x = d.any(dtype, &[3, 4, 2, 19])?;
        d.each([Reduction::Sum, Reduction::Min, Reduction::Product].map(|kind| Reduce { kind, axes: vec![0, 2] }), &[x])
    }),
    ("reduce_truth", &[Bool], |d, dtype| d.apply(Reduce { kind: Reduction::Min, axes: vec![1] }, dtype, &[&[9, 2]])),
    // Few distinct values, so there are ties.
    ("arg_reduce", &[F32, I32], |d, dtype| {
        let x = d.within(I32, &[4, 70, 3], 0.0..9.0)?;
        let x = d.cast(x, dtype)?;
        d.each(
            [ArgReduce { axis: 1, greatest: true, last: false }, ArgReduce { axis: 1, greatest: false, last: true }],
            &[x],
        )
    }),
    ("top_k", &[F32, I32], |d, dtype| {
        let x = d.within(dtype, &[3, 41], 0.0..20.0)?;
        d.each([true, false].map(|greatest| TopK { axis: 1, count: 7, greatest }), &[x])
    }),
    ("cumulative", &[F32, I64], |d, dtype| {
        let x = d.within(dtype, &[3, 21, 2], -1.0..2.0)?;
        d.each([false, true].map(|odd| Cumulative { axis: 1, product: false, exclusive: odd, reverse: odd }), &[x])
    }),
    ("softmax", FLOATS, |d, dtype| d.apply(Softmax { axis: 1, log: false }, dtype, &[&[7, 131]])),
    ("log_softmax_inner_axis", &[F32], |d, dtype| d.apply(Softmax { axis: 1, log: true }, dtype, &[&[2, 13, 5]])),
    ("layer_norm", FLOATS, |d, dtype| {
        d.apply(LayerNorm { axis: 2, epsilon: 1e-5, rms: false }, dtype, &[&[2, 5, 136], &[136], &[136]])
    }),
    ("rms_norm_two_axes", COMMON, |d, dtype| {
        d.apply(LayerNorm { axis: 1, epsilon: 1e-6, rms: true }, dtype, &[&[3, 5, 7], &[5, 7]])
    }),
];

const LAYERS: &[Row] = &[
    ("matmul", FLOATS, |d, dtype| {
        let operands = [d.any(dtype, &[2, 37, 72])?, d.weights(dtype, &[1, 72, 48], 72)?];
        d.each([MatMul::default()], &operands)
    }),
    ("matmul_transposed", &[F32, F16, I32], |d, dtype| {
        d.apply(MatMul { transpose_a: true, transpose_b: true }, dtype, &[&[3, 5, 19], &[3, 23, 5]])
    }),
    ("matmul_integer", &[U8, I8], |d, dtype| {
        let operands =
            [d.any(dtype, &[19, 131])?, d.any(I8, &[131, 37])?, d.any(dtype, &[1, 1])?, d.any(I8, &[1, 37])?];
        d.each([MatMulInteger], &operands)
    }),
    ("dense_layer", COMMON, |d, dtype| {
        let (x, weights, bias) =
            (d.any(dtype, &[1, 33, 64])?, d.weights(dtype, &[1, 64, 64], 64)?, d.any(dtype, &[64])?);
        let product = d.matmul(x, weights, false, false)?;
        let biased = d.add(Binary::Add, &[product, bias])?;
        let sum = d.add(Binary::Add, &[biased, x])?;
        d.each([Unary::Gelu], &[sum])
    }),
    ("conv", &[F32, F16, F64], |d, dtype| {
        let window = Window { pads_before: vec![1, 1], pads_after: vec![1, 1], ..Window::new(&[3, 3]) };
        let operands = [d.any(dtype, &[2, 32, 14, 13])?, d.weights(dtype, &[40, 32, 3, 3], 288)?, d.any(dtype, &[40])?];
        d.each([Conv { window, groups: 1 }], &operands)
    }),
    ("conv_first_layer", COMMON, |d, dtype| {
        let window =
            Window { strides: vec![2, 2], pads_before: vec![3, 3], pads_after: vec![3, 3], ..Window::new(&[7, 7]) };
        let operands = [d.any(dtype, &[1, 3, 30, 27])?, d.weights(dtype, &[16, 3, 7, 7], 147)?];
        d.each([Conv { window, groups: 1 }], &operands)
    }),
    ("conv_depthwise", COMMON, |d, dtype| {
        let operands = [d.any(dtype, &[2, 24, 9, 10])?, d.weights(dtype, &[24, 1, 3, 3], 9)?, d.any(dtype, &[24])?];
        d.each([Conv { window: Window { strides: vec![2, 1], ..Window::new(&[3, 3]) }, groups: 24 }], &operands)
    }),
    ("conv_transpose", COMMON, |d, dtype| {
        let window = Window { strides: vec![2, 2], ..Window::new(&[2, 2]) };
        let operands = [d.any(dtype, &[1, 8, 5, 6])?, d.weights(dtype, &[8, 4, 2, 2], 8)?, d.any(dtype, &[4])?];
        d.each([ConvTranspose { window, groups: 1, output_padding: vec![0, 0] }], &operands)
    }),
    ("pool", COMMON, |d, dtype| {
        let window =
            Window { strides: vec![2, 2], pads_before: vec![1, 1], pads_after: vec![1, 1], ..Window::new(&[3, 3]) };
        let x = d.any(dtype, &[2, 8, 9, 12])?;
        let kinds = [PoolKind::Max, PoolKind::MaxIndex, PoolKind::Average { count_padding: false }, PoolKind::Sum];
        d.each(kinds.map(|kind| Pool { kind, window: window.clone(), ceil: false }), &[x])
    }),
    ("attention", COMMON, |d, dtype| {
        let (q, kv): (&[usize], &[usize]) = (&[2, 19, 4, 64], &[2, 70, 4, 64]);
        d.apply(Attention { scale: 0.125, zero_nan_rows: false }, dtype, &[q, kv, kv, &[2, 1, 1, 70]])
    }),
    ("attention_grouped", COMMON, |d, dtype| {
        d.apply(Attention { scale: 0.3, zero_nan_rows: false }, dtype, &[&[1, 5, 6, 12], &[1, 9, 2, 12], &[1, 9, 2, 7]])
    }),
];
