//! Steps of a decoder: attention that reads a KV cache through views, alone and inside a whole layer.

use abreast_graph::DataType::{self, BF16, F16, F32, U8};
use abreast_graph::ops::{
    Attention, AttentionOperands, Binary, Blocks, CacheAppend, DequantizeMatMul, LayerNorm, MaskedAttention, Packing,
    RotaryEmbedding, Scheme, Unary,
};
use abreast_graph::{Result, Tensor, TensorType, ValueId};

use super::{Draft, GraphCase};
use crate::Tolerance;

const SWAP_TOKENS_AND_HEADS: [usize; 4] = [0, 2, 1, 3];

/// New tokens that join a cache `[B, G, capacity, D]` and attend to it.
#[derive(Clone, Copy)]
struct Step {
    /// How many tokens each item of the batch has in the cache already.
    past: &'static [i64],
    tokens: usize,
    heads: usize,
    groups: usize,
    width: usize,
    capacity: usize,
    /// How many of the cache's last slots attention is not given.
    spare: usize,
    window: Option<i64>,
    soft_cap: Option<f32>,
    has_sinks: bool,
    has_padding_mask: bool,
}

const TOKEN: Step = Step {
    past: &[70],
    tokens: 1,
    heads: 4,
    groups: 2,
    width: 64,
    capacity: 128,
    spare: 0,
    window: None,
    soft_cap: None,
    has_sinks: false,
    has_padding_mask: false,
};
const PROMPT: Step = Step { past: &[0], tokens: 70, ..TOKEN };

const STEPS: [(&str, Step); 14] = [
    ("token", TOKEN),
    ("first_token", Step { past: &[0], width: 32, groups: 4, ..TOKEN }),
    ("token_2000_keys", Step { past: &[1999, 3, 700], groups: 1, capacity: 2000, ..TOKEN }),
    ("token_width_96", Step { past: &[255, 256], heads: 6, width: 96, capacity: 300, spare: 43, ..TOKEN }),
    ("token_width_128_window", Step { past: &[600, 20], width: 128, capacity: 640, window: Some(99), ..TOKEN }),
    ("token_width_256_soft_cap", Step { past: &[290], width: 256, capacity: 320, soft_cap: Some(2.0), ..TOKEN }),
    ("token_sinks", Step { past: &[500, 0], heads: 16, capacity: 512, has_sinks: true, ..TOKEN }),
    ("token_padding_mask", Step { past: &[299, 299], capacity: 300, has_padding_mask: true, ..TOKEN }),
    ("three_tokens", Step { past: &[400, 17], tokens: 3, width: 80, capacity: 512, ..TOKEN }),
    ("prompt", Step { spare: 58, ..PROMPT }),
    ("prompt_after_others", Step { past: &[130, 9], width: 128, capacity: 256, ..PROMPT }),
    ("prompt_window_sinks", Step { past: &[90], capacity: 192, window: Some(30), has_sinks: true, ..PROMPT }),
    ("prompt_width_256_soft_cap", Step { heads: 2, groups: 1, width: 256, soft_cap: Some(2.0), ..PROMPT }),
    ("prompt_padding_mask", Step { past: &[0, 0], width: 32, spare: 58, has_padding_mask: true, ..PROMPT }),
];

const LAYERS: [(&str, Step); 3] =
    [("token", TOKEN), ("five_items", Step { past: &[70, 0, 127, 31, 64], ..TOKEN }), ("prompt", PROMPT)];

pub(super) fn cases() -> Vec<GraphCase> {
    let mut cases = Vec::new();
    for dtype in [F32, F16, BF16] {
        let mut add = |case| cases.push(GraphCase { is_quick: dtype == F32, ..case });
        for (name, step) in STEPS {
            add(GraphCase::new(format!("decoder/attention/{name}/{dtype}"), move |d| step.alone(d, dtype)));
        }
        for (name, step) in LAYERS {
            add(GraphCase::new(format!("decoder/layer/{name}/{dtype}"), move |d| step.in_a_layer(d, dtype)));
        }
    }
    cases
}

impl Step {
    fn shape(&self, heads: usize) -> [usize; 4] {
        [self.past.len(), self.tokens, heads, self.width]
    }

    fn alone(&self, d: &mut Draft, dtype: DataType) -> Result<Vec<ValueId>> {
        let mut draw = |heads| d.within(dtype, &self.shape(heads), -1.5..1.5);
        let qkv = [draw(self.heads)?, draw(self.groups)?, draw(self.groups)?];
        Ok(self.attend(d, qkv)?.into())
    }

    /// The result by token, and the two caches.
    fn attend(&self, d: &mut Draft, [q, k, v]: [ValueId; 3]) -> Result<[ValueId; 3]> {
        let (dtype, batch, used) = (d.dtype(q), self.past.len(), self.capacity - self.spare);
        let starts = d.given(Tensor::vector(self.past.to_vec()))?;
        let lengths = d.given(Tensor::vector(self.past.iter().map(|past| past + self.tokens as i64).collect()))?;
        let mut append = |new: ValueId| -> Result<(ValueId, ValueId)> {
            let past = d.within(dtype, &[batch, self.groups, self.capacity, self.width], -1.5..1.5)?;
            let new = d.transpose(new, &SWAP_TOKENS_AND_HEADS)?;
            let present = d.add(CacheAppend { axis: 2, wraps: false }, &[past, new, starts])?;
            let view = d.narrow(present, 2, 0, used)?;
            Ok((present, d.transpose(view, &SWAP_TOKENS_AND_HEADS)?))
        };
        let ((keys, k), (values, v)) = (append(k)?, append(v)?);
        let op = MaskedAttention {
            attention: Attention { scale: 2.0 / (self.width as f32).sqrt(), zero_nan_rows: true },
            soft_cap: self.soft_cap,
            before: self.window,
            after: Some(0),
            has_key_lengths: true,
            has_sinks: self.has_sinks,
        };
        let operands = AttentionOperands {
            qkv: [q, k, v],
            offsets: Some(starts),
            key_lengths: Some(lengths),
            sinks: self.has_sinks.then(|| d.within(dtype, &[self.heads], 0.0..6.0)).transpose()?,
            mask: self.has_padding_mask.then(|| left_padding(d, dtype, batch, used)).transpose()?,
        };
        Ok([d.add(op, &operands.into_list())?, keys, values])
    }

    /// A Llama layer with 4-bit weights, as GroupQueryAttention and MatMulNBits are lowered.
    fn in_a_layer(&self, d: &mut Draft, dtype: DataType) -> Result<Vec<ValueId>> {
        let (batch, hidden, all_heads) = (self.past.len(), self.heads * self.width, self.heads + 2 * self.groups);
        let x = d.within(dtype, &[batch, self.tokens, hidden], -1.5..1.5)?;
        let normal = rms_norm(d, x)?;
        let packed = product(d, normal, all_heads * self.width)?;
        let packed = d.reshape(packed, &self.shape(all_heads))?;
        let mut table = || d.within(dtype, &[batch, self.tokens, self.width / 2], -0.7..0.7);
        let (cosines, sines) = (table()?, table()?);
        let mut rotated = |first_head: usize, heads: usize| {
            let own = d.narrow(packed, 2, first_head, heads)?;
            d.add(RotaryEmbedding { interleaved: false }, &[own, cosines, sines])
        };
        let (q, k) = (rotated(0, self.heads)?, rotated(self.heads, self.groups)?);
        let v = d.narrow(packed, 2, self.heads + self.groups, self.groups)?;
        let [attended, keys, values] = self.attend(d, [q, k, v])?;
        let attended = d.reshape(attended, &[batch, self.tokens, hidden])?;
        let projected = product(d, attended, hidden)?;
        let x = d.add(Binary::Add, &[x, projected])?;

        let normal = rms_norm(d, x)?;
        let (gate, up) = (product(d, normal, 352)?, product(d, normal, 352)?);
        let gate = d.add(Unary::Silu, &[gate])?;
        let gated = d.add(Binary::Mul, &[gate, up])?;
        let down = product(d, gated, hidden)?;
        // Each of a dozen nodes in a row rounds its result, which a device that fuses them need not.
        let relative_error = match dtype {
            BF16 => 2f64.powi(-6),
            F16 => 2f64.powi(-9),
            _ => 1e-5,
        };
        d.tolerance = Some(Tolerance::norm(relative_error));
        Ok(vec![d.add(Binary::Add, &[x, down])?, keys, values])
    }
}

/// A mask `[B, 1, 1, T]` that hides the first few keys of each item but the first.
fn left_padding(d: &mut Draft, dtype: DataType, batch: usize, keys: usize) -> Result<ValueId> {
    let score = |at: usize| if at % keys < at / keys * 5 { f64::NEG_INFINITY } else { 0.0 };
    let scores: Vec<f64> = (0..batch * keys).map(score).collect();
    d.given(Tensor::from_wide(TensorType::new(dtype, [batch, 1, 1, keys]), &scores)?)
}

fn rms_norm(d: &mut Draft, x: ValueId) -> Result<ValueId> {
    let (dtype, width) = (d.dtype(x), d.shape(x)[2]);
    let gain = d.within(dtype, &[width], 0.8..1.2)?;
    d.add(LayerNorm { axis: 2, epsilon: 1e-5, rms: true }, &[x, gain])
}

/// `x` times symmetric 4-bit weights in blocks of 32.
fn product(d: &mut Draft, x: ValueId, columns: usize) -> Result<ValueId> {
    let (dtype, length) = (d.dtype(x), d.shape(x)[2]);
    let scheme = Scheme { blocks: Some(Blocks { axis: 1, size: 32 }), packing: Some(Packing { bits: 4, length }) };
    let codes = d.any(U8, &[columns, length / 2])?;
    let scales = d.weights(dtype, &[columns, length / 32], 21 * length)?;
    let zero = d.scalar(U8, 8.0)?;
    d.add(DequantizeMatMul { scheme, allows_8_bit_activations: false }, &[x, codes, scales, zero])
}
