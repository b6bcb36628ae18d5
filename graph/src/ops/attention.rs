//! Scaled dot-product attention.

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
        let [batch, queries, heads, depth] = four_axes(inputs[0].shape())?;
        let [_, keys, groups, width] = four_axes(inputs[2].shape())?;
        let (q, k, v) = (inputs[0].to_wide::<f64>()?, inputs[1].to_wide::<f64>()?, inputs[2].to_wide::<f64>()?);
        let mask =
            inputs.get(3).map(|mask| super::lanes::broadcast(mask, &[batch, heads, queries, keys])?.to_wide::<f64>());
        let mask = mask.transpose()?;
        let mut results = try_filled(0.0, output.elements())?;
        let (mut scores, mut weights) = (try_filled(0.0, keys)?, try_filled(0.0, keys)?);
        for (row, result) in results.chunks_exact_mut(width).enumerate() {
            let (image, query, head) = (row / heads / queries, row / heads % queries, row % heads);
            let key_row = |key: usize| (image * keys + key) * groups + head / (heads / groups);
            for (key, score) in scores.iter_mut().enumerate() {
                let dot: f64 =
                    q[row * depth..][..depth].iter().zip(&k[key_row(key) * depth..]).map(|(q, k)| q * k).sum();
                let masking =
                    mask.as_ref().map_or(0.0, |mask| mask[((image * heads + head) * queries + query) * keys + key]);
                *score = dot * f64::from(self.scale) + masking;
            }
            Softmax { axis: 0, log: false }.of_line(&scores, &mut weights);
            for (key, &weight) in weights.iter().enumerate() {
                let weight = if self.zero_nan_rows && weight.is_nan() { 0.0 } else { weight };
                result.iter_mut().zip(&v[key_row(key) * width..]).for_each(|(total, value)| *total += weight * value);
            }
        }
        Tensor::from_wide(output, &results)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let [batch, queries, heads, _] = four_axes(&b.dims(inputs[0]))?;
        let [_, keys, groups, width] = four_axes(&b.dims(inputs[2]))?;
        // Heads that share keys and values become more rows of one matrix.
        let mut by_group = |x: ValueId, rows| {
            let x = b.widen(x)?;
            let x = b.transpose(x, &[0, 2, 1, 3])?;
            b.reshape_to(x, &[batch, groups, rows, b.dim(x, 3)])
        };
        let rows = heads / groups * queries;
        let (q, k, v) = (by_group(inputs[0], rows)?, by_group(inputs[1], keys)?, by_group(inputs[2], keys)?);
        let scores = b.matmul(q, k, false, true)?;
        let scores = b.reshape_to(scores, &[batch, heads, queries, keys])?;
        let mut scores = b.with_scalar(Binary::Mul, scores, self.scale.into())?;
        if let Some(&mask) = inputs.get(3) {
            let mask = b.widen(mask)?;
            scores = b.add(Binary::Add, &[scores, mask])?;
        }
        let mut weights = b.add(Softmax { axis: 3, log: false }, &[scores])?;
        if self.zero_nan_rows {
            let (is_nan, zero) = (b.add(Unary::IsNan, &[weights])?, b.scalar(b.dtype(weights), 0.0)?);
            weights = b.add(Where, &[is_nan, zero, weights])?;
        }
        let weights = b.reshape_to(weights, &[batch, groups, rows, keys])?;
        let result = b.matmul(weights, v, false, false)?;
        let result = b.reshape_to(result, &[batch, heads, queries, width])?;
        let result = b.transpose(result, &[0, 2, 1, 3])?;
        b.cast_like(result, inputs[0]).map(Some)
    }
}
