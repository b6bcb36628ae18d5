//! Scaled dot-product attention.

use super::lanes::broadcast;
use super::{Binary, Operator, Softmax, Unary, Where, check_float, check_same_dtype, operands_and_optional};
use crate::builder::Builder;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueId;
use crate::symbolic::{Size, SymbolicType};
use crate::tensor::{Tensor, TensorType, broadcasts_to, try_filled};

/// `(q [B, S, H, D], k [B, T, G, D], v [B, T, G, E], mask?)` gives `[B, S, H, E]`:
/// for each head, `softmax(scale * q kᵀ + mask) v`.
///
/// Tokens come before heads, as they do in the projections on either side. Query head `h` uses key
/// and value head `h / (H / G)`. The mask has rank 4 and broadcasts to `[B, H, S, T]`. It may hold
/// −∞, or the least finite value, which a score must not overflow: add them in `f32` at least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// Multiplies the scores.
    pub scale: f32,
    /// Whether a row whose softmax is NaN, as when all its keys are masked with −∞, has weights of zero.
    pub zero_nan_rows: bool,
}

fn four_axes<S: Size>(shape: &[S]) -> Result<[S; 4]> {
    shape.try_into().map_err(|_| invalid!("attention takes operands of four axes, not of shape {shape:?}"))
}

impl Operator for Attention {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let ([q, k, v], mask) = operands_and_optional(inputs, 1)?;
        check_float(q)?;
        check_same_dtype(inputs)?;
        let ([batch, queries, heads, depth], [_, keys, groups, width]) = (four_axes(&q.shape)?, four_axes(&v.shape)?);
        let fits = k.shape[..] == [batch, keys, groups, depth] && v.shape[0] == batch && heads.is_multiple_of(groups);
        ensure!(fits, "queries {q}, keys {k} and values {v} don't suit each other");
        for mask in mask {
            let scores = [batch, heads, queries, keys];
            ensure!(broadcasts_to(&four_axes(&mask.shape)?, &scores), "mask {mask} doesn't broadcast to {scores:?}");
        }
        Ok(SymbolicType::new(q.dtype, &[batch, queries, heads, width]))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        self.reference([0, 1, 2].map(|operand| &inputs[operand]), inputs.get(3), None, None, |_, _, _| true, output)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let qkv = [b.widen(inputs[0])?, b.widen(inputs[1])?, b.widen(inputs[2])?];
        let (result, _) = self.spell_out(b, qkv, inputs.get(3).copied(), None)?;
        b.cast_like(result, inputs[0]).map(Some)
    }
}

/// The scores `[B, H, S, T]`: scaled, then capped, then masked, and then as weights.
pub(crate) type Stages = [ValueId; 4];

impl Attention {
    /// The reference's result. `sees` says whether an item's query sees a key.
    pub(super) fn reference(
        &self,
        [q, k, v]: [&Tensor; 3],
        mask: Option<&Tensor>,
        soft_cap: Option<f32>,
        sinks: Option<&[f64]>,
        sees: impl Fn(usize, usize, usize) -> bool,
        output: TensorType,
    ) -> Result<Tensor> {
        let ([batch, queries, heads, depth], [_, keys, groups, width]) = (four_axes(q.shape())?, four_axes(v.shape())?);
        let (q, k, v) = (q.to_wide::<f64>()?, k.to_wide::<f64>()?, v.to_wide::<f64>()?);
        let mask = mask.map(|mask| broadcast(mask, &[batch, heads, queries, keys])?.to_wide::<f64>()).transpose()?;
        let mut results = try_filled(0.0, output.elements())?;
        // The last score is the sink's.
        let (mut scores, mut weights) = (try_filled(0.0, keys + 1)?, try_filled(0.0, keys + 1)?);
        for (row, result) in results.chunks_exact_mut(width).enumerate() {
            let (image, query, head) = (row / heads / queries, row / heads % queries, row % heads);
            let key_row = |key: usize| (image * keys + key) * groups + head / (heads / groups);
            for (key, score) in scores[..keys].iter_mut().enumerate() {
                let dot: f64 =
                    q[row * depth..][..depth].iter().zip(&k[key_row(key) * depth..]).map(|(q, k)| q * k).sum();
                let scaled = dot * f64::from(self.scale);
                let capped = soft_cap.map(f64::from).map_or(scaled, |cap| cap * (scaled / cap).tanh());
                let masking =
                    mask.as_ref().map_or(0.0, |mask| mask[((image * heads + head) * queries + query) * keys + key]);
                *score = capped + if sees(image, query, key) { masking } else { f64::NEG_INFINITY };
            }
            scores[keys] = sinks.map_or(f64::NEG_INFINITY, |sinks| sinks[head % sinks.len()]);
            Softmax { axis: 0, log: false }.of_line(&scores, &mut weights);
            for (key, &weight) in weights[..keys].iter().enumerate() {
                let weight = if self.zero_nan_rows && weight.is_nan() { 0.0 } else { weight };
                result.iter_mut().zip(&v[key_row(key) * width..]).for_each(|(total, value)| *total += weight * value);
            }
        }
        Tensor::from_wide(output, &results)
    }

    /// Builds the result from products and a softmax, in the type of the queries.
    pub(super) fn spell_out(
        &self,
        b: &mut Builder,
        [q, k, v]: [ValueId; 3],
        mask: Option<ValueId>,
        soft_cap: Option<f32>,
    ) -> Result<(ValueId, Stages)> {
        let ([batch, queries, heads, _], [_, keys, groups, width]) = (b.dims_of_rank(q)?, b.dims_of_rank(v)?);
        // Heads that share keys and values become more rows of one matrix.
        let mut by_group = |x: ValueId, rows| {
            let x = b.transpose(x, &[0, 2, 1, 3])?;
            b.reshape_to(x, &[batch, groups, rows, b.dim(x, 3)])
        };
        let rows = heads / groups * queries;
        let (q, k, v) = (by_group(q, rows)?, by_group(k, keys)?, by_group(v, keys)?);
        let product = b.matmul(q, k, false, true)?;
        let product = b.reshape_to(product, &[batch, heads, queries, keys])?;
        let scaled = b.with_scalar(Binary::Mul, product, self.scale.into())?;
        let mut capped = scaled;
        if let Some(cap) = soft_cap {
            let shrunk = b.with_scalar(Binary::Div, scaled, cap.into())?;
            let squashed = b.add(Unary::Tanh, &[shrunk])?;
            capped = b.scaled(squashed, cap.into())?;
        }
        let mask = mask.map(|mask| b.cast_like(mask, capped)).transpose()?;
        let masked = b.with_optional(Binary::Add, capped, mask)?;
        let mut weights = b.add(Softmax { axis: 3, log: false }, &[masked])?;
        if self.zero_nan_rows {
            let (is_nan, zero) = (b.add(Unary::IsNan, &[weights])?, b.scalar(b.dtype(weights), 0.0)?);
            weights = b.add(Where, &[is_nan, zero, weights])?;
        }
        let grouped = b.reshape_to(weights, &[batch, groups, rows, keys])?;
        let result = b.matmul(grouped, v, false, false)?;
        let result = b.reshape_to(result, &[batch, heads, queries, width])?;
        Ok((b.transpose(result, &[0, 2, 1, 3])?, [scaled, capped, masked, weights]))
    }
}
