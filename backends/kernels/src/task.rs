//! The fused work that a driver may take over.
//!
//! A task's views are never empty, have no negative strides, and share one floating-point type.
//! Its output overlaps nothing that it reads. Their extents may be symbolic, so that one task stands for a family of shapes.

use abreast_graph::ops::Unary;

use crate::View;

/// A heavy operator with what has been fused into it.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant holds the type of its name")]
pub enum Task {
    MatMul(MatMul),
    Conv(Conv),
    Attention(Attention),
    LayerNorm(LayerNorm),
}

impl Task {
    pub(crate) fn views_mut(&mut self) -> Vec<&mut View> {
        let (required, optional) = match self {
            Self::MatMul(MatMul { a, b, output, epilogue })
            | Self::Conv(Conv { input: a, weight: b, output, epilogue, .. }) => {
                (vec![a, b, output], vec![&mut epilogue.bias, &mut epilogue.residual])
            }
            Self::Attention(Attention { q, k, v, mask, output, .. }) => (vec![q, k, v, output], vec![mask]),
            Self::LayerNorm(LayerNorm { input, residual, scale, bias, output, .. }) => {
                (vec![input, output], vec![residual, scale, bias])
            }
        };
        required.into_iter().chain(optional.into_iter().flatten()).collect()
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
    /// `[batch, M, N]`, dense.
    pub output: View,
    /// What follows the product.
    pub epilogue: Epilogue,
}

/// A convolution over two or more spatial axes. One over a single axis arrives with a height of 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    /// `[N, C, ...]`, dense with the channels last in memory.
    pub input: View,
    /// `[O, C / groups, ...kernel]`, in any layout.
    pub weight: View,
    /// `[N, O, ...]`, dense with the channels last in memory.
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

/// [`Attention`](abreast_graph::ops::Attention). The last stride of `q`, `k` and `v` is 1.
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
    /// `[B, S, H, E]`, dense.
    pub output: View,
    /// Multiplies the scores.
    pub scale: f32,
    /// Whether a row whose softmax is NaN has weights of zero.
    pub zero_nan_rows: bool,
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
    /// `[rows, width]`.
    pub output: View,
    /// Added to the variance.
    pub epsilon: f32,
    /// Whether the mean is taken as zero.
    pub rms: bool,
}
