//! Small graphs that reach every path of a back end's own kernels, at extents that fill no tile.

#[path = "decoder_cases.rs"]
mod decoder;
#[path = "quantized_cases.rs"]
mod quantized;

use abreast_graph::DataType::{F8E4M3, I8, U8};
use abreast_graph::ops::{
    Attention, Binary, Cast, Cell, Conv, GroupNorm, LayerNorm, MaskedAttention, MatMul, Recurrent, Reshape, Slice,
    Unary, Window,
};
use abreast_graph::{Builder, DataType, Graph, Result, Tensor, TensorType, ValueId};

use self::decoder::CAUSAL;
use self::quantized::Ending::{Codes, Floats, FloatsPlusCodes, FloatsThenCodes, ResidualOfCodes};

pub type Build = fn(&mut Draft) -> Result<ValueId>;

pub const ALL: &[(&str, Build)] = &[
    ("linear_deep", |d| d.linear([150, 136, 1096], true, Unary::Gelu)),
    ("linear_of_a_few_tiles", |d| d.linear([770, 200, 200], true, Unary::Gelu)),
    ("linear_of_many_tiles", |d| d.linear([5300, 776, 72], true, Unary::Gelu)),
    ("linear_narrow_of_many_tiles", |d| d.linear([44_001, 56, 136], true, Unary::Gelu)),
    ("linear_of_prime_sizes", |d| d.linear([67, 37, 131], false, Unary::Silu)),
    ("linear_of_rows_in_fours", |d| d.linear([5300, 316, 72], true, Unary::Gelu)),
    ("linear_gated", |d| d.gated_unit([150, 136, 200], false)),
    ("linear_gated_from_one_matrix_of_many_tiles", |d| d.gated_unit([5300, 392, 72], true)),
    ("linear_of_one_row", |d| d.linear([1, 1000, 520], true, Unary::Gelu)),
    ("linear_under_a_large_residual", under_a_large_residual),
    ("matmul_of_inputs", |d| d.matmul(&[40, 72], &[72, 48], MatMul::default())),
    ("matmul_transposed", |d| d.matmul(&[72, 40], &[64, 72], MatMul { transpose_a: true, transpose_b: true })),
    ("matmul_batched", |d| d.matmul(&[5, 33, 50], &[5, 50, 24], MatMul::default())),
    ("matmul_sharing_its_left", |d| d.matmul(&[1, 33, 64], &[3, 64, 24], MatMul::default())),
    ("matmul_of_a_misaligned_slice", misaligned_slice),
    ("conv_3x3", |d| d.conv([2, 64, 14, 15], 72, 1, square(3, 1, 1))),
    ("conv_of_many_tiles", |d| d.conv([9, 8, 65, 67], 64, 1, square(3, 1, 1))),
    ("conv_1x1_strided", |d| d.conv([3, 136, 9, 9], 40, 1, square(1, 2, 0))),
    ("conv_asymmetric", |d| d.conv([3, 72, 19, 23], 40, 1, window([3, 2], [2, 1], [1, 3], [2, 0], [0, 1]))),
    ("conv_beyond_the_copy_engine", |d| {
        d.conv([1, 16, 1, 40_000], 16, 1, window([1, 3], [1, 9], [1, 200], [0, 200], [0, 7]))
    }),
    ("conv_of_odd_channels", |d| d.conv([2, 27, 9, 10], 40, 1, square(3, 1, 1))),
    ("conv_grouped", |d| d.conv([2, 48, 9, 10], 72, 3, square(3, 2, 1))),
    ("conv_of_groups_of_four", |d| d.conv([2, 40, 19, 35], 40, 10, square(3, 1, 1))),
    ("conv_of_groups_asymmetric", |d| d.conv([3, 120, 23, 9], 60, 5, window([3, 2], [2, 1], [1, 3], [2, 0], [0, 1]))),
    ("conv_keeps_a_nan_to_its_group", nan_in_a_group),
    ("conv_of_three_filters", |d| d.conv([2, 32, 14, 15], 3, 1, square(3, 1, 1))),
    ("conv_of_a_few_filters_and_many_tiles", |d| d.conv([3, 96, 65, 67], 22, 1, square(3, 1, 1))),
    ("conv_depthwise", |d| d.conv([2, 38, 15, 17], 38, 38, square(5, 1, 2))),
    ("conv_depthwise_asymmetric", |d| d.conv([3, 8, 12, 31], 8, 8, window([2, 3], [1, 2], [1, 1], [0, 2], [1, 0]))),
    ("conv_depthwise_with_residual", depthwise_with_residual),
    ("conv_first_layer", |d| d.conv([2, 3, 37, 41], 64, 1, square(7, 2, 3))),
    ("conv_of_one_channel", |d| d.conv([2, 1, 20, 23], 16, 1, window([2, 5], [1, 2], [2, 1], [1, 3], [0, 1]))),
    ("conv_of_four_channels", |d| d.conv([1, 4, 19, 18], 24, 1, square(4, 1, 2))),
    ("conv_of_one_narrow_tap", |d| d.conv([2, 3, 9, 9], 16, 1, square(1, 2, 0))),
    ("conv_of_a_volume", |d| d.volume(16, [3, 3, 3], 1)),
    ("conv_of_a_volume_strided", |d| d.volume(16, [3, 1, 2], 2)),
    ("conv_of_a_volumes_planes", |d| d.volume(16, [1, 3, 3], 1)),
    ("conv_through_a_volumes_planes", |d| d.volume(16, [3, 1, 1], 1)),
    ("conv_of_a_volume_of_many_channels", |d| d.volume(72, [3, 2, 3], 1)),
    ("conv_of_a_volume_of_many_channels_strided", |d| d.volume(64, [3, 3, 1], 2)),
    ("conv_in_a_dense_block", dense_block),
    ("conv_keeps_a_nan_to_its_windows", nan_in_first_layer),
    ("attention_plain", |d| d.attention([2, 197, 197, 2, 2, 64, 64], None, false)),
    ("attention_masked", |d| d.attention([2, 136, 136, 3, 3, 32, 32], Some([2, 1, 136, 136]), false)),
    ("attention_of_shared_heads", |d| d.attention([1, 19, 77, 4, 2, 80, 40], Some([1, 4, 1, 77]), false)),
    ("attention_of_ragged_heads", |d| d.attention([2, 260, 270, 4, 2, 26, 26], Some([2, 1, 1, 270]), false)),
    ("attention_of_ragged_values", |d| d.attention([1, 500, 530, 2, 2, 32, 10], None, false)),
    ("attention_deep", |d| d.attention([1, 70, 300, 1, 1, 128, 128], None, false)),
    ("attention_with_hidden_rows", |d| d.attention([2, 40, 72, 2, 2, 32, 32], Some([2, 1, 40, 1]), false)),
    ("attention_with_zeroed_rows", |d| d.attention([2, 40, 72, 2, 2, 32, 32], Some([2, 1, 40, 1]), true)),
    ("attention_of_many_keys", |d| d.attention([2, 270, 790, 4, 2, 40, 40], None, false)),
    ("attention_with_a_constant_bias", |d| {
        let (heads, bias) = ([2, 49, 3, 32], d.weights(&[1, 3, 49, 49], 1)?);
        let operands = [d.input(&heads)?, d.input(&heads)?, d.input(&heads)?, bias];
        d.builder.add(Attention { scale: 0.2, zero_nan_rows: false }, &operands)
    }),
    ("attention_in_a_masked_band", |d| banded_attention(d, f64::NEG_INFINITY)),
    ("attention_in_a_band_of_finite_masks", |d| banded_attention(d, -65504.0)),
    ("attention_of_one_query", |d| d.attention([2, 1, 333, 6, 2, 80, 80], Some([2, 1, 1, 333]), false)),
    ("decoder_linear_of_a_few_rows", |d| d.linear([13, 200, 1096], true, Unary::Gelu)),
    ("decoder_packed_row", |d| d.packed_linear([1, 200, 4352], (4, 32, false))),
    ("decoder_packed_ragged_rows", |d| d.packed_linear([3, 75, 584], (4, 64, true))),
    ("decoder_packed_batch", |d| d.packed_linear([21, 136, 1152], (4, 128, false))),
    ("decoder_packed_bytes", |d| d.packed_linear([6, 40, 1120], (8, 32, true))),
    ("decoder_packed_prompt", |d| d.packed_linear([150, 328, 1088], (4, 32, false))),
    ("decoder_packed_ragged_prompt", |d| d.packed_linear([300, 75, 584], (4, 64, true))),
    ("decoder_gate_of_one_row", |d| d.packed_gate([1, 204, 2048], (4, 32, true))),
    ("decoder_gate_of_a_batch", |d| d.packed_gate([16, 72, 576], (4, 32, false))),
    ("decoder_packed_prompt_with_zero_points", |d| d.packed_linear([270, 520, 584], (4, 64, true))),
    ("decoder_gate_of_a_prompt", |d| d.packed_gate([140, 264, 1280], (4, 128, true))),
    ("decoder_step", |d| d.cached_attention([2, 1, 1500, 8, 2, 64], CAUSAL)),
    ("decoder_step_of_a_short_cache", |d| d.cached_attention([2, 1, 40, 8, 2, 64], CAUSAL)),
    ("decoder_step_in_a_window", |d| {
        d.cached_attention([3, 1, 300, 12, 1, 256], MaskedAttention { before: Some(70), soft_cap: Some(2.0), ..CAUSAL })
    }),
    ("decoder_step_of_three_tokens", |d| {
        d.cached_attention([2, 3, 200, 3, 3, 96], MaskedAttention { has_sinks: true, ..CAUSAL })
    }),
    ("decoder_prompt", |d| d.cached_attention([2, 197, 400, 4, 2, 128], CAUSAL)),
    ("decoder_prompt_in_a_window", |d| {
        d.cached_attention([2, 150, 333, 2, 1, 64], MaskedAttention { before: Some(70), soft_cap: Some(2.0), ..CAUSAL })
    }),
    ("decoder_prompt_with_sinks", |d| {
        d.cached_attention([1, 70, 70, 2, 2, 32], MaskedAttention { has_sinks: true, after: Some(-40), ..CAUSAL })
    }),
    ("decoder_prompt_of_wide_heads", |d| d.cached_attention([1, 70, 100, 2, 1, 256], CAUSAL)),
    ("quantized_linear_deep", |d| d.quantized_linear([150, 144, 1096], (U8, 3.0), Codes((I8, -5.0)))),
    ("quantized_linear_of_many_tiles", |d| {
        d.quantized_linear([5300, 768, 64], (U8, 0.0), ResidualOfCodes((U8, 101.0)))
    }),
    ("quantized_linear_of_prime_sizes", |d| d.quantized_linear([67, 37, 131], (I8, 0.0), ResidualOfCodes((I8, 1.0)))),
    ("quantized_linear_to_floats", |d| d.quantized_linear([770, 200, 520], (I8, -7.0), Floats)),
    ("quantized_linear_through_floats", |d| d.quantized_linear([300, 256, 256], (I8, 0.0), FloatsThenCodes((I8, 0.0)))),
    ("quantized_fp8_linear", |d| d.quantized_linear([770, 200, 1096], (F8E4M3, 0.0), Floats)),
    ("quantized_fp8_linear_to_codes", |d| {
        d.quantized_linear([300, 256, 256], (F8E4M3, 0.0), FloatsThenCodes((F8E4M3, 0.0)))
    }),
    ("quantized_fp8_linear_plus_codes", |d| {
        d.quantized_linear([90, 72, 144], (F8E4M3, 0.0), FloatsPlusCodes((F8E4M3, 0.0)))
    }),
    ("quantized_conv_3x3", |d| {
        d.quantized_conv([2, 64, 14, 15], [128, 1], square(3, 1, 1), (I8, -128.0), Codes((I8, -128.0)))
    }),
    ("quantized_conv_asymmetric", |d| {
        let window = window([3, 2], [2, 1], [2, 3], [3, 1], [1, 4]);
        d.quantized_conv([3, 200, 9, 5], [40, 1], window, (U8, 77.0), ResidualOfCodes((U8, 128.0)))
    }),
    ("quantized_conv_grouped", |d| d.quantized_conv([2, 48, 9, 10], [72, 3], square(3, 2, 1), (U8, 9.0), Floats)),
    ("quantized_conv_of_odd_channels", |d| {
        d.quantized_conv([2, 27, 9, 10], [21, 1], square(3, 1, 1), (U8, 0.0), Floats)
    }),
    ("quantized_conv_first_layer", |d| {
        d.quantized_conv([2, 3, 37, 41], [64, 1], square(7, 2, 3), (U8, 115.0), Codes((U8, 0.0)))
    }),
    ("quantized_conv_of_two_channels", |d| {
        d.quantized_conv([2, 2, 20, 23], [16, 1], square(3, 1, 1), (I8, -3.0), Codes((U8, 90.0)))
    }),
    ("quantized_conv_of_a_wide_image", |d| {
        d.quantized_conv([1, 3, 21, 150], [77, 1], square(5, 1, 2), (I8, 7.0), Floats)
    }),
    ("quantized_attention", |d| {
        let attended = d.attention([2, 70, 70, 2, 2, 64, 64], None, false)?;
        d.quantize_result(attended, (I8, 3.0))
    }),
    ("quantized_layer_norm", |d| {
        let normalized = d.layer_norm([77, 392], false)?;
        d.quantize_result(normalized, (U8, 120.0))
    }),
    ("group_norm", |d| d.group_norm([2, 9, 7, 30], 3, 0.0)),
    ("group_norm_of_large_groups", |d| d.group_norm([2, 75, 90, 20], 2, 20.0)),
    ("group_norm_of_each_channel", |d| d.group_norm([2, 70, 61, 8], 8, 0.0)),
    ("lstm", |d| d.recurrent(Cell::Lstm { input_forget: false, has_peepholes: false }, [9, 11, 500], false)),
    ("gru_of_several_lengths", |d| d.recurrent(Cell::Gru { linear_before_reset: true }, [6, 5, 90], true)),
    ("gru_of_many_units", |d| d.recurrent(Cell::Gru { linear_before_reset: true }, [3, 1, 400], false)),
    ("layer_norm", |d| d.layer_norm([77, 392], false)),
    ("rms_norm_of_long_rows", |d| d.layer_norm([5, 4104], true)),
];

pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    /// Whether it quantises floats that a device may round otherwise than the reference does.
    pub is_inexact: bool,
}

impl Case {
    pub fn new(dtype: DataType, build: impl FnOnce(&mut Draft) -> Result<ValueId>) -> Result<Self> {
        let mut draft = Draft {
            builder: Builder::new(),
            dtype,
            inputs: Vec::new(),
            is_inexact: false,
            rng: fastrand::Rng::with_seed(7),
        };
        let output = build(&mut draft)?;
        Ok(Self { graph: draft.builder.finish(&[output])?, inputs: draft.inputs, is_inexact: draft.is_inexact })
    }
}

/// A graph being built, with seeded values for its inputs.
pub struct Draft {
    pub builder: Builder,
    dtype: DataType,
    inputs: Vec<Tensor>,
    is_inexact: bool,
    rng: fastrand::Rng,
}

impl Draft {
    /// Uniform, with a deviation of about `scale`.
    fn values(&mut self, shape: &[usize], scale: f64) -> Vec<f64> {
        (0..shape.iter().product()).map(|_| (self.rng.f64() - 0.5) * 3.5 * scale).collect()
    }

    fn given(&mut self, dtype: DataType, shape: &[usize], values: &[f64]) -> Result<ValueId> {
        let ty = TensorType::new(dtype, shape);
        self.inputs.push(Tensor::from_wide(ty.clone(), values)?);
        self.builder.input(ty)
    }

    pub fn input(&mut self, shape: &[usize]) -> Result<ValueId> {
        let values = self.values(shape, 1.0);
        self.given(self.dtype, shape, &values)
    }

    /// Weights that keep the scale of a sum of `terms` terms.
    pub fn weights(&mut self, shape: &[usize], terms: usize) -> Result<ValueId> {
        let values = self.values(shape, (terms as f64).powf(-0.5));
        Ok(self.builder.constant(Tensor::from_wide(TensorType::new(self.dtype, shape), &values)?))
    }

    pub fn linear(&mut self, [m, n, k]: [usize; 3], residual: bool, activation: Unary) -> Result<ValueId> {
        let (x, weights, bias) = (self.input(&[m, k])?, self.weights(&[k, n], k)?, self.weights(&[n], 1)?);
        let product = self.builder.add(MatMul::default(), &[x, weights])?;
        let mut sum = self.builder.add(Binary::Add, &[product, bias])?;
        if residual {
            let residual = self.input(&[m, n])?;
            sum = self.builder.add(Binary::Add, &[sum, residual])?;
        }
        self.builder.add(activation, &[sum])
    }

    fn gated_unit(&mut self, [m, n, k]: [usize; 3], has_one_matrix: bool) -> Result<ValueId> {
        let x = self.input(&[m, k])?;
        let mut project = |columns: usize, has_bias: bool| {
            let (weights, bias) = (self.weights(&[k, columns], k)?, self.weights(&[columns], 1)?);
            let product = self.builder.add(MatMul::default(), &[x, weights])?;
            self.builder.with_optional(Binary::Add, product, has_bias.then_some(bias))
        };
        let [value, gate] = if has_one_matrix {
            let both = project(2 * n, true)?;
            [self.builder.narrow(both, 1, 0, n)?, self.builder.narrow(both, 1, n, n)?]
        } else {
            [project(n, false)?, project(n, true)?]
        };
        let activated = self.builder.add(Unary::Silu, &[gate])?;
        self.builder.add(Binary::Mul, &[value, activated])
    }

    fn matmul(&mut self, a: &[usize], b: &[usize], op: MatMul) -> Result<ValueId> {
        let operands = [self.input(a)?, self.input(b)?];
        self.builder.add(op, &operands)
    }

    fn conv(&mut self, shape: [usize; 4], outputs: usize, groups: usize, window: Window) -> Result<ValueId> {
        let x = self.input(&shape)?;
        self.convolve(x, outputs, groups, window)
    }

    fn volume(&mut self, channels: usize, kernel: [usize; 3], stride: usize) -> Result<ValueId> {
        let (x, pads) = (self.input(&[2, channels, 5, 7, 9])?, Vec::from(kernel.map(|taps| taps / 2)));
        let window =
            Window { strides: vec![stride; 3], pads_before: pads.clone(), pads_after: pads, ..Window::new(&kernel) };
        self.convolve(x, 40, 1, window)
    }

    fn convolve(&mut self, x: ValueId, outputs: usize, groups: usize, window: Window) -> Result<ValueId> {
        let shape = [&[outputs, self.builder.ty(x).shape[1] / groups], &window.kernel[..]].concat();
        let (weights, bias) = (self.weights(&shape, shape[1..].iter().product())?, self.weights(&[outputs], 1)?);
        let sum = self.builder.add(Conv { window, groups }, &[x, weights, bias])?;
        self.builder.add(Unary::Relu, &[sum])
    }

    /// A third of the mask is minus infinity.
    fn attention(&mut self, extents: [usize; 7], mask: Option<[usize; 4]>, zero_nan_rows: bool) -> Result<ValueId> {
        let [batch, queries, keys, heads, key_heads, depth, value_depth] = extents;
        let mut operands = vec![
            self.input(&[batch, queries, heads, depth])?,
            self.input(&[batch, keys, key_heads, depth])?,
            self.input(&[batch, keys, key_heads, value_depth])?,
        ];
        if let Some(shape) = mask {
            let hide = |value| if value < -0.6 { f64::NEG_INFINITY } else { value };
            let values: Vec<_> = self.values(&shape, 1.0).into_iter().map(hide).collect();
            operands.push(self.given(self.dtype, &shape, &values)?);
        }
        self.builder.add(Attention { scale: 1.5 / (depth as f32).sqrt(), zero_nan_rows }, &operands)
    }

    /// Of an image that is given channels-last, with this mean.
    fn group_norm(&mut self, shape: [usize; 4], groups: usize, mean: f64) -> Result<ValueId> {
        let [_, _, _, channels] = shape;
        let (mut values, offsets) = (self.values(&shape, 1.0), self.values(&[channels], 1.0));
        values.iter_mut().zip(offsets.iter().cycle()).for_each(|(value, offset)| *value += mean + offset);
        let pixels = self.given(self.dtype, &shape, &values)?;
        let image = self.builder.transpose(pixels, &[0, 3, 1, 2])?;
        let operands = [image, self.weights(&[channels], 1)?, self.input(&[channels])?];
        let normal = self.builder.add(GroupNorm { groups, epsilon: 1e-5 }, &operands)?;
        self.builder.add(Unary::Silu, &[normal])
    }

    /// With `has_lengths`, it runs backward from each item's own length.
    fn recurrent(&mut self, cell: Cell, [steps, batch, units]: [usize; 3], has_lengths: bool) -> Result<ValueId> {
        let gates = cell.gates() * units;
        let mut operands = vec![
            self.input(&[steps, batch, gates])?,
            self.weights(&[gates, units], units)?,
            self.weights(&[gates], 1)?,
        ];
        for _ in 0..cell.states() {
            operands.push(self.input(&[batch, units])?);
        }
        if has_lengths {
            let lengths: Vec<_> = (0..batch).map(|item| (2 * item) as f64).collect();
            operands.push(self.given(DataType::I64, &[batch], &lengths)?);
        }
        let activations = cell.default_activations().to_vec();
        self.builder.add(Recurrent { cell, activations, clip: None, reverse: has_lengths }, &operands)
    }

    fn layer_norm(&mut self, shape: [usize; 2], rms: bool) -> Result<ValueId> {
        let addends = [self.input(&shape)?, self.input(&shape)?];
        let mut operands = vec![self.builder.add(Binary::Add, &addends)?, self.weights(&shape[1..], 1)?];
        if !rms {
            operands.push(self.input(&shape[1..])?);
        }
        self.builder.add(LayerNorm { axis: 1, epsilon: 1e-5, rms }, &operands)
    }
}

fn window(
    kernel: [usize; 2],
    strides: [usize; 2],
    dilations: [usize; 2],
    before: [usize; 2],
    after: [usize; 2],
) -> Window {
    let [kernel, strides, dilations, pads_before, pads_after] =
        [kernel, strides, dilations, before, after].map(Vec::from);
    Window { kernel, strides, dilations, pads_before, pads_after }
}

fn square(kernel: usize, stride: usize, pad: usize) -> Window {
    window([kernel; 2], [stride; 2], [1; 2], [pad; 2], [pad; 2])
}

/// Taking the residual away again shows whether every term was rounded to its scale.
fn under_a_large_residual(draft: &mut Draft) -> Result<ValueId> {
    let (x, weights) = (draft.input(&[16, 2048])?, draft.weights(&[2048, 32], 2048)?);
    let values = draft.values(&[16, 32], if draft.dtype == DataType::F32 { 40.0 } else { 0.5 });
    let residual = draft.given(draft.dtype, &[16, 32], &values)?;
    let product = draft.builder.add(MatMul::default(), &[x, weights])?;
    let sum = draft.builder.add(Binary::Add, &[product, residual])?;
    draft.builder.add(Binary::Sub, &[sum, residual])
}

fn depthwise_with_residual(draft: &mut Draft) -> Result<ValueId> {
    let (x, weights) = (draft.conv([2, 8, 9, 10], 24, 1, square(3, 1, 1))?, draft.weights(&[24, 1, 3, 3], 9)?);
    let filtered = draft.builder.add(Conv { window: square(3, 1, 1), groups: 24 }, &[x, weights])?;
    draft.builder.add(Binary::Add, &[filtered, x])
}

/// Each layer reads the results of all before it, which lie side by side.
fn dense_block(draft: &mut Draft) -> Result<ValueId> {
    let mut parts = vec![draft.conv([2, 8, 9, 10], 16, 1, square(3, 1, 1))?];
    for window in [square(3, 1, 1), square(1, 1, 0)] {
        let (x, weights) =
            (draft.builder.concat(&parts, 1)?, [16, 16 * parts.len(), window.kernel[0], window.kernel[1]]);
        let weights = draft.weights(&weights, weights[1..].iter().product())?;
        let y = draft.builder.add(Conv { window, groups: 1 }, &[x, weights])?;
        parts.push(draft.builder.add(Binary::Add, &[y, parts[0]])?);
    }
    let whole = draft.builder.concat(&parts, 1)?;
    draft.convolve(whole, 24, 1, square(3, 2, 1))
}

fn nan_in_a_group(draft: &mut Draft) -> Result<ValueId> {
    let shape = [1, 16, 8, 8];
    let mut values = draft.values(&shape, 1.0);
    values[(5 * 8 + 4) * 8 + 4] = f64::NAN;
    let image = draft.given(draft.dtype, &shape, &values)?;
    draft.convolve(image, 16, 4, square(3, 1, 1))
}

/// Each query sees the keys near it, but for some that see none or a far one. Queries of zero keep a row whose mask is
/// finite throughout exact.
fn banded_attention(draft: &mut Draft, fill: f64) -> Result<ValueId> {
    let (tokens, depth) = (328, 32);
    let is_blind = |query: usize| query % 150 == 20;
    let sees = |query: usize, key: usize| !is_blind(query) && (query.abs_diff(key) < 30 || (query, key) == (270, 3));
    let mask: Vec<_> = (0..tokens * tokens).map(|at| if sees(at / tokens, at % tokens) { 0.0 } else { fill }).collect();
    let shape = [2, tokens, 2, depth];
    let mut queries = draft.values(&shape, 1.0);
    for (_, query) in queries.chunks_mut(2 * depth).enumerate().filter(|(row, _)| is_blind(row % tokens)) {
        query.fill(0.0);
    }
    let operands = [
        draft.given(draft.dtype, &shape, &queries)?,
        draft.input(&shape)?,
        draft.input(&shape)?,
        draft.given(draft.dtype, &[1, 1, tokens, tokens], &mask)?,
    ];
    draft.builder.add(Attention { scale: 0.2, zero_nan_rows: true }, &operands)
}

fn misaligned_slice(draft: &mut Draft) -> Result<ValueId> {
    let (flat, weights) = (draft.input(&[3 + 40 * 64])?, draft.weights(&[64, 32], 64)?);
    let slice = draft.builder.add(Slice { starts: vec![3], steps: vec![1], shape: vec![40 * 64] }, &[flat])?;
    let rows = draft.builder.add(Reshape { shape: vec![40, 64] }, &[slice])?;
    draft.builder.add(MatMul::default(), &[rows, weights])
}

/// The input is f32 whatever the precision, as a model's is.
fn nan_in_first_layer(draft: &mut Draft) -> Result<ValueId> {
    let shape = [1, 3, 32, 32];
    let mut values = draft.values(&shape, 1.0);
    values[16 * 32 + 16] = f64::NAN;
    let image = draft.given(DataType::F32, &shape, &values)?;
    let image = draft.builder.add(Cast { to: draft.dtype, saturate: true }, &[image])?;
    draft.convolve(image, 64, 1, square(7, 2, 3))
}
