//! ONNX's Attention, and the pieces that other domains' attention operators share with it.

use super::prelude::*;
use crate::ops::{Attention, Softmax};
use crate::tensor::broadcast_shapes;

pub(super) const SWAP_TOKENS_AND_HEADS: [usize; 4] = [0, 2, 1, 3];

/// `[B, heads, S, D]` or `[B, S, heads * D]` as `[B, S, heads, D]`.
pub(super) fn by_token(b: &mut Builder, x: ValueId, heads: impl FnOnce() -> Result<usize>) -> Result<ValueId> {
    if b.rank(x) == 4 {
        return b.transpose(x, &SWAP_TOKENS_AND_HEADS);
    }
    let ([batch, tokens, width], heads) = (b.dims_of_rank(x)?, heads()?);
    b.reshape_to(x, &[batch, tokens, heads.into(), width / heads.max(1)])
}

/// Undoes [`by_token`] for an operand of this rank.
pub(super) fn as_given(b: &mut Builder, x: ValueId, rank: usize) -> Result<ValueId> {
    let [batch, tokens, heads, depth] = b.dims_of_rank(x)?;
    if rank == 4 { b.transpose(x, &SWAP_TOKENS_AND_HEADS) } else { b.reshape_to(x, &[batch, tokens, heads * depth]) }
}

/// New keys or values after those of a cache: by token, and by head as the next cache.
pub(super) fn after_past(b: &mut Builder, new: ValueId, past: Option<ValueId>) -> Result<(ValueId, ValueId)> {
    let by_head = b.transpose(new, &SWAP_TOKENS_AND_HEADS)?;
    let Some(past) = past else { return Ok((new, by_head)) };
    let present = b.concat(&[past, by_head], 2)?;
    Ok((b.transpose(present, &SWAP_TOKENS_AND_HEADS)?, present))
}

/// What is added to the scores, built up one condition at a time. Every tensor has four axes: `[B, H, S, T]`.
pub(super) struct Mask {
    pub(super) additive: Option<ValueId>,
    dtype: DataType,
    queries: Extent,
    pub(super) keys: Extent,
}

impl Mask {
    /// No mask, for these queries and keys, which are by token.
    pub(super) fn new(b: &Builder, q: ValueId, k: ValueId) -> Result<Self> {
        Ok(Self {
            additive: None,
            dtype: b.dtype(q),
            queries: b.dims_of_rank::<4>(q)?[1],
            keys: b.dims_of_rank::<4>(k)?[1],
        })
    }

    pub(super) fn add(&mut self, b: &mut Builder, bias: ValueId) -> Result<()> {
        let bias = b.cast(bias, self.dtype)?;
        self.additive = Some(b.with_optional(Binary::Add, bias, self.additive)?);
        Ok(())
    }

    /// Gives `fill` to the scores where `condition` is false.
    pub(super) fn allow(&mut self, b: &mut Builder, condition: ValueId, fill: f64) -> Result<()> {
        let so_far = self.additive.map_or_else(|| b.scalar(self.dtype, 0.0), Ok)?;
        self.additive = Some(b.keep_where(condition, so_far, fill)?);
        Ok(())
    }

    /// Adds a key after the last, and gives it these scores, which have four axes.
    pub(super) fn append_key(&mut self, b: &mut Builder, scores: ValueId) -> Result<()> {
        let so_far = self.additive.map_or_else(|| b.scalar(self.dtype, 0.0), Ok)?;
        let mut shape = broadcast_shapes(&b.symbolic_ty(so_far).shape, &b.symbolic_ty(scores).shape)?;
        let mut parts = [so_far, b.cast(scores, self.dtype)?];
        for (part, keys) in parts.iter_mut().zip([self.keys, Extent::ONE]) {
            shape[3] = keys;
            *part = b.expand_to(*part, &shape)?;
        }
        self.additive = Some(b.concat(&parts, 3)?);
        self.keys += 1;
        Ok(())
    }

    /// Which keys come before each item's length.
    pub(super) fn within(&self, b: &mut Builder, lengths: ValueId) -> Result<ValueId> {
        let lengths = b.cast(lengths, DataType::I64)?;
        let operands = [b.iota(self.keys, 3, 4)?, b.along(lengths, 0, 4)?];
        b.add(Binary::Less, &operands)
    }

    /// Allows only the keys up to so many before and after a query, the first of which is at position `offset`.
    pub(super) fn window(
        &mut self,
        b: &mut Builder,
        offset: ValueId,
        before: Option<i64>,
        after: Option<i64>,
    ) -> Result<()> {
        let operands = [b.iota(self.queries, 2, 4)?, b.along(offset, 0, 4)?];
        let operands = [b.iota(self.keys, 3, 4)?, b.add(Binary::Add, &operands)?];
        let distance = b.add(Binary::Sub, &operands)?;
        for (test, limit) in [(Binary::GreaterOrEqual, before.map(|before| -before)), (Binary::LessOrEqual, after)] {
            if let Some(limit) = limit {
                let condition = b.with_scalar(test, distance, limit as f64)?;
                self.allow(b, condition, f64::NEG_INFINITY)?;
            }
        }
        Ok(())
    }
}

/// The result by token and, if `shown` numbers one, the scores: scaled, capped, masked, or as weights.
/// The node's `scale` and `softcap` apply, and a query with no key to attend to gives zeros.
pub(super) fn attend(
    b: &mut Builder,
    node: &Call,
    qkv: [ValueId; 3],
    mask: &Mask,
    shown: Option<usize>,
) -> Result<(ValueId, Option<ValueId>)> {
    let [batch, _, heads, depth] = b.dims_of_rank(qkv[0])?;
    let scale = node.float("scale")?.filter(|&scale| scale != 0.0).unwrap_or((depth.fix() as f32).sqrt().recip());
    let cap = f64::from(node.float_or("softcap", 0.0)?);
    if cap <= 0.0 && shown.is_none() {
        let op = Attention { scale, zero_nan_rows: mask.additive.is_some() };
        return Ok((b.add(op, &qkv.into_iter().chain(mask.additive).collect::<Vec<_>>())?, None));
    }
    let [queries, keys, values] = qkv.map(|x| {
        let x = b.widen(x)?;
        let x = b.transpose(x, &SWAP_TOKENS_AND_HEADS)?;
        let [_, groups, tokens, depth] = b.dims_of_rank(x)?;
        let x = b.unsqueeze(x, 2)?;
        let x = b.expand_to(x, &[batch, groups, heads / groups.max(1), tokens, depth])?;
        b.reshape_to(x, &[batch, heads, tokens, depth])
    });
    let product = b.matmul(queries?, keys?, false, true)?;
    let scores = b.scaled(product, scale.into())?;
    let mut capped = scores;
    if cap > 0.0 {
        let shrunk = b.with_scalar(Binary::Div, scores, cap)?;
        let squashed = b.add(Unary::Tanh, &[shrunk])?;
        capped = b.scaled(squashed, cap)?;
    }
    let additive = mask.additive.map(|additive| b.widen(additive)).transpose()?;
    let masked = b.with_optional(Binary::Add, capped, additive)?;
    let mut weights = b.add(Softmax { axis: 3, log: false }, &[masked])?;
    if additive.is_some() {
        let is_number = b.add(Binary::Equal, &[weights, weights])?;
        weights = b.keep_where(is_number, weights, 0.0)?;
    }
    let result = b.matmul(weights, values?, false, false)?;
    let result = b.transpose(result, &SWAP_TOKENS_AND_HEADS)?;
    let stages = [scores, capped, masked, weights];
    let shown = shown.map(|stage| stages.get(stage).ok_or_else(|| unsupported!("output mode {stage}"))).transpose()?;
    Ok((b.cast_like(result, qkv[0])?, shown.map(|&scores| b.cast_like(scores, qkv[0])).transpose()?))
}

pub(super) fn attention(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    let [query, key, value] = node.inputs()?;
    let q = by_token(b, query, || node.size("q_num_heads", None))?;
    let [key, value] = [key, value].map(|x| by_token(b, x, || node.size("kv_num_heads", None)));
    let (key, value) = (key?, value?);
    let ((k, present_key), (v, present_value)) =
        (after_past(b, key, node.optional(4))?, after_past(b, value, node.optional(5))?);

    let mut mask = Mask::new(b, q, k)?;
    if let Some(given) = node.optional(3) {
        let (given, is_boolean) = (b.with_rank(given, 4)?, b.dtype(given) == DataType::Bool);
        let given = super::pad::to_extent(b, given, 3, mask.keys, if is_boolean { 0.0 } else { f64::NEG_INFINITY })?;
        if is_boolean { mask.allow(b, given, f64::NEG_INFINITY)? } else { mask.add(b, given)? }
    }
    let mut offset = b.number(DataType::I64, mask.keys - b.dim(key, 1))?;
    if let Some(lengths) = node.optional(6) {
        let valid = mask.within(b, lengths)?;
        mask.allow(b, valid, f64::NEG_INFINITY)?;
        offset = b.with_number(Binary::Sub, lengths, mask.queries)?;
    }
    let bound = |name| Ok::<_, crate::Error>(node.int(name)?.filter(|&size| size >= 0));
    let after = if node.flag("is_causal", false)? { Some(0) } else { bound("right_window_size")? };
    mask.window(b, offset, bound("left_window_size")?, after)?;

    let shown = node.size("qk_matmul_output_mode", Some(0))?;
    let (result, scores) = attend(b, node, [q, k, v], &mask, node.wants_output(3).then_some(shown))?;
    Ok([as_given(b, result, b.rank(query))?, present_key, present_value].into_iter().chain(scores).collect())
}
