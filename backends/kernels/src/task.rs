//! The fused work that a driver may take over.
//!
//! A task's views are never empty, have no negative strides, and share one floating-point type unless they say otherwise.
//! Its output overlaps nothing that it reads. Their extents may be symbolic, so that one task stands for a family of shapes.

use abreast_graph::ops::{self, Unary};

use crate::{Codes, PackedMatrix, Rescaling, View};

/// How many columns of a [`Task::GatedMatMul`]'s gate lie side by side.
pub const GATED_RUN: usize = 4;

/// A heavy operator with what has been fused into it.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant holds the type of its name")]
pub enum Task {
    MatMul(MatMul),
    /// A gated linear unit in 16 bits. The columns of `b` and of the bias are [`GATED_RUN`] gates, as many values, and so on in
    /// turn. The output has half as many, in aligned vectors: each gate's activation times its value. There is no residual.
    GatedMatMul(MatMul),
    PackedMatMul(Box<PackedMatMul>),
    Conv(Conv),
    Attention(Attention),
    Decode(Box<Decode>),
    LayerNorm(LayerNorm),
    Recurrent(Box<Recurrent>),
}

impl Task {
    pub(crate) fn views_mut(&mut self) -> Vec<&mut View> {
        match self {
            Self::MatMul(MatMul { a, b, output, epilogue })
            | Self::GatedMatMul(MatMul { a, b, output, epilogue })
            | Self::Conv(Conv { input: a, weight: b, output, epilogue, .. }) => {
                [a, b, output].into_iter().chain(epilogue.views_mut()).collect()
            }
            Self::PackedMatMul(task) => task.views_mut(),
            Self::Attention(task) => task.views_mut(),
            Self::Recurrent(task) => {
                let Recurrent { x, weights, bias, state, lengths, output, .. } = &mut **task;
                [x, weights, bias, output].into_iter().chain(state).chain(lengths).collect()
            }
            Self::Decode(task) => {
                let of_token = task.new_token.iter_mut().flat_map(NewToken::views_mut);
                task.attention.views_mut().into_iter().chain(of_token).collect()
            }
            Self::LayerNorm(LayerNorm { input, residual, scale, bias, output, quantized, .. }) => {
                let optional = [residual, scale, bias, output].into_iter().flatten();
                [input].into_iter().chain(optional).chain(quantized.iter_mut().map(|(view, _)| view)).collect()
            }
        }
    }
}

/// `activation(product + bias + residual)`. A task that is declined with an activation is offered
/// again without it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Epilogue {
    /// Dense, with one element for each column or output channel.
    pub bias: Option<View>,
    /// It has the output's shape and strides.
    pub residual: Option<View>,
    /// Applied last.
    pub activation: Option<Unary>,
    /// Present if the operands are 8-bit codes.
    pub rescaling: Option<Box<Rescaling>>,
}

impl Epilogue {
    fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let rescaling = self.rescaling.as_deref_mut().into_iter();
        let vectors = rescaling.flat_map(|Rescaling { offsets, scales, .. }| offsets.iter_mut().chain([scales]));
        self.bias.iter_mut().chain(&mut self.residual).chain(vectors)
    }
}

/// A batch of matrix products. When all share `b`, the batch is folded into `M`.
///
/// Products of one operand with several weights arrive as one, and so do convolutions whose windows
/// tile the input.
#[derive(Clone, Debug, PartialEq)]
pub struct MatMul {
    /// `[batch, M, K]`. Transposition and broadcasting are in the strides.
    pub a: View,
    /// `[batch, K, N]`.
    pub b: View,
    /// `[batch, M, N]`, dense but perhaps for gaps between its rows.
    pub output: View,
    /// What follows the product.
    pub epilogue: Epilogue,
}

/// A product with quantised weights: `norm(x) · weightsᵀ`, times `activation(norm(x) · gateᵀ)`.
///
/// If many rows are declined, they are offered again as a [`MatMul`] with a temporary copy of the weights in floats.
#[derive(Clone, Debug, PartialEq)]
pub struct PackedMatMul {
    /// `[M, K]`, whose last stride is 1. `K` is constant.
    pub x: View,
    /// What is applied to each row first. The example then has only a few.
    pub norm: Option<RmsNorm>,
    /// `[N, K]`.
    pub weights: PackedMatrix,
    /// A second product, whose activation multiplies the first.
    pub gate: Option<Gate>,
    /// `[M, N]`, dense.
    pub output: View,
    /// What follows the product and its gate.
    pub epilogue: Epilogue,
}

/// `x / sqrt(mean(x²) + epsilon) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct RmsNorm {
    /// `[K]`, dense.
    pub scale: View,
    /// Added to the mean.
    pub epsilon: f32,
}

/// The gate of a gated linear unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    /// They have the shape, the codes' width and the blocks of the other weights.
    pub weights: PackedMatrix,
    /// Applied to the gate's product.
    pub activation: Unary,
}

impl PackedMatMul {
    /// The weights, and then the gate's.
    pub fn matrices(&self) -> impl Iterator<Item = &PackedMatrix> {
        [&self.weights].into_iter().chain(self.gate.as_ref().map(|gate| &gate.weights))
    }

    /// What a profile calls it.
    pub fn name(&self) -> String {
        let norm = if self.norm.is_some() { "rms norm + " } else { "" };
        let gated = if self.gate.is_some() { "gated " } else { "" };
        format!("{norm}{gated}{}-bit product", self.weights.bits)
    }

    fn views_mut(&mut self) -> Vec<&mut View> {
        let mut views = vec![&mut self.x, &mut self.output];
        views.extend(self.norm.as_mut().map(|norm| &mut norm.scale));
        views.extend(self.weights.views_mut());
        views.extend(self.gate.iter_mut().flat_map(|gate| gate.weights.views_mut()));
        views.extend(self.epilogue.views_mut());
        views
    }
}

/// A convolution over two or more spatial axes. One over a single axis arrives with a height of 1. Most over three
/// arrive with two, or are offered again with two.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    /// `[N, C, ...]`, dense with the channels last in memory. With one group and two axes, it may have
    /// [gaps between its pixels](View::pixel_pitch).
    pub input: View,
    /// `[O, C / groups, ...kernel]`, in any layout.
    pub weight: View,
    /// `[N, O, ...]`, laid out in the same way.
    pub output: View,
    /// The distance between windows, on each spatial axis.
    pub strides: Vec<usize>,
    /// The distance between taps.
    pub dilations: Vec<usize>,
    /// Zeros before the input.
    pub pads_begin: Vec<usize>,
    /// Zeros after the input.
    pub pads_end: Vec<usize>,
    /// How many independent sets the channels form.
    pub groups: usize,
    /// What follows the convolution.
    pub epilogue: Epilogue,
}

impl Conv {
    /// Whether matrix units beat the portable kernel even with so few filters that their tiles are mostly empty.
    pub fn has_long_sums_of_halves(&self) -> bool {
        const LONG_SUM: usize = 128;
        let terms = self.weight.elements() / self.weight.shape[0];
        self.groups == 1 && self.input.dtype.size() == 2 && terms.likely_reaches(LONG_SUM)
    }
}

/// [`MaskedAttention`](abreast_graph::ops::MaskedAttention), of which plain attention is a case. The last stride of `q`, `k` and `v` is 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// `[B, S, H, D]`.
    pub q: View,
    /// `[B, T, G, D]`.
    pub k: View,
    /// `[B, T, G, E]`.
    pub v: View,
    /// `[B, H, S, T]`, with strides of zero where it is broadcast.
    pub mask: Option<View>,
    /// `[B, S, 2]` of `I32`: the first key that each query sees, and the one after its last. Both are from 0 to `T`.
    /// Its pairs are aligned, and it starts where its storage does.
    pub ranges: Option<View>,
    /// `[H]`: each head's score for attending to nothing.
    pub sinks: Option<View>,
    /// `[B, S, H, E]`, dense.
    pub output: View,
    /// The output's, if it is codes. A task that is declined with them is offered again without.
    pub output_codes: Option<Codes>,
    /// Multiplies the scores.
    pub scale: f32,
    /// Turns each scaled score `s` into `cap * tanh(s / cap)`, before the mask is added.
    pub soft_cap: Option<f32>,
    /// Whether a row whose softmax is NaN has weights of zero.
    pub zero_nan_rows: bool,
}

impl Attention {
    fn views_mut(&mut self) -> Vec<&mut View> {
        let optional = [&mut self.mask, &mut self.ranges, &mut self.sinks].into_iter().flatten();
        [&mut self.q, &mut self.k, &mut self.v, &mut self.output].into_iter().chain(optional).collect()
    }
}

/// Attention of a few queries over many keys, as in decoding. One that is declined with a new token is offered again without.
#[derive(Clone, Debug, PartialEq)]
pub struct Decode {
    /// Its queries are few in the example. Another instance may have any number, unless there is a new token.
    pub attention: Attention,
    /// What is written to the keys and the values first. There is then one query.
    pub new_token: Option<NewToken>,
}

/// A token's key and value, which join the KV cache.
#[derive(Clone, Debug, PartialEq)]
pub struct NewToken {
    /// `[B, 1, G, D]`, whose last stride is 1.
    pub key: View,
    /// `[B, 1, G, E]`, whose last stride is 1.
    pub value: View,
    /// `[B, 1]` of `I32`: where they go along the keys' axis, or −1 for nowhere. The cache may go on past `T`.
    pub positions: View,
    /// The rotary embedding that is first applied to the query and the key.
    pub rotary: Option<Rotary>,
}

/// A [`RotaryEmbedding`](abreast_graph::ops::RotaryEmbedding).
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    /// `[B, 1, P]`, whose last stride is 1.
    pub cosines: View,
    /// The same.
    pub sines: View,
    /// Whether a pair's features are neighbours, rather than `P` apart.
    pub interleaved: bool,
}

impl NewToken {
    fn views_mut(&mut self) -> Vec<&mut View> {
        let tables = self.rotary.iter_mut().flat_map(|rotary| [&mut rotary.cosines, &mut rotary.sines]);
        [&mut self.key, &mut self.value, &mut self.positions].into_iter().chain(tables).collect()
    }
}

/// [`LayerNorm`](abreast_graph::ops::LayerNorm) of `input + residual`. Every view is dense.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerNorm {
    /// `[rows, width]`.
    pub input: View,
    /// `[rows, width]`. One that follows a product is in that product's epilogue instead.
    pub residual: Option<View>,
    /// `[width]`.
    pub scale: Option<View>,
    /// `[width]`.
    pub bias: Option<View>,
    /// `[rows, width]`, unless only its codes are wanted.
    pub output: Option<View>,
    /// `[rows, width]`: the result as codes. A task that is declined with them is offered again without.
    pub quantized: Option<(View, Codes)>,
    /// Added to the variance.
    pub epsilon: f32,
    /// Whether the mean is taken as zero.
    pub rms: bool,
}

/// One direction of a recurrent layer that has no peepholes.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrent {
    /// What it computes.
    pub op: ops::Recurrent,
    /// `[T, B, G * H]`.
    pub x: View,
    /// `[G, H, H]`.
    pub weights: View,
    /// `[G * H]`.
    pub bias: View,
    /// The hidden state, and then an LSTM's cell state. Each is `[B, H]`.
    pub state: Vec<View>,
    /// `[B]` of `I32`, dense: each item's steps, from 0 to `T`.
    pub lengths: Option<View>,
    /// `[T + states, B, H]`, dense.
    pub output: View,
}
