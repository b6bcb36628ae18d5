//! Attention that knows which keys each query sees, as a decoder's does.

use super::attention::Stages;
use super::mask::Mask;
use super::{Attention, Operator, Pad, PadMode, check_for_each_item, check_same_dtype};
use crate::builder::Builder;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueId;
use crate::symbolic::SymbolicType;
use crate::tensor::{Tensor, TensorType, broadcasts_to};

/// `(q, k, v, offsets?, key_lengths?, sinks?, mask?)`: [`Attention`] that is causal or windowed, that ignores the keys
/// past a length, or whose scores are capped, with no mask to say so.
///
/// The attributes say which operands there are, and [`operands`](Self::operands) tells them apart.
/// - `offsets` and `key_lengths` are `I64` vectors, with one entry for each item of the batch or one for all.
/// - Query `i` is at position `offset + i` among the keys. A key that it doesn't see has a score of −∞.
/// - `sinks` has a score for each head, or one for all, which joins the softmax's denominator and weighs no value.
///
/// A key or a value that a query doesn't see must be finite, since a device may either skip it or multiply it by zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MaskedAttention {
    /// The scale, and what becomes of a query that sees no key.
    pub attention: Attention,
    /// Turns each scaled score `s` into `cap * tanh(s / cap)`, before the mask is added.
    pub soft_cap: Option<f32>,
    /// How many keys before its own position a query sees, if not all. With this or `after`, there are `offsets`.
    pub before: Option<i64>,
    /// How many keys after its own position a query sees, if not all. Causal attention has zero.
    pub after: Option<i64>,
    /// Whether there are `key_lengths`.
    pub has_key_lengths: bool,
    /// Whether there are `sinks`.
    pub has_sinks: bool,
}

/// The operands of a [`MaskedAttention`], by name.
#[derive(Clone, Copy, Debug)]
pub struct AttentionOperands<T> {
    /// Queries, keys and values.
    pub qkv: [T; 3],
    /// The position of each item's first query.
    pub offsets: Option<T>,
    /// How many of each item's keys count.
    pub key_lengths: Option<T>,
    /// Each head's score for attending to nothing.
    pub sinks: Option<T>,
    /// What is added to the scores.
    pub mask: Option<T>,
}

impl<T> AttentionOperands<T> {
    /// The operands in a node's order.
    pub fn into_list(self) -> Vec<T> {
        let optional = [self.offsets, self.key_lengths, self.sinks, self.mask];
        self.qkv.into_iter().chain(optional.into_iter().flatten()).collect()
    }
}

impl From<Attention> for MaskedAttention {
    fn from(attention: Attention) -> Self {
        Self { attention, soft_cap: None, before: None, after: None, has_key_lengths: false, has_sinks: false }
    }
}

impl MaskedAttention {
    /// Names a node's operands, or their types or values.
    pub fn operands<T>(&self, list: impl IntoIterator<Item = T>) -> Result<AttentionOperands<T>> {
        let mut list = list.into_iter();
        let mut take = |name: &str| list.next().ok_or_else(|| invalid!("attention lacks its {name}"));
        let qkv = [take("queries")?, take("keys")?, take("values")?];
        let offsets = (self.before.is_some() || self.after.is_some()).then(|| take("offsets")).transpose()?;
        let key_lengths = self.has_key_lengths.then(|| take("key lengths")).transpose()?;
        let sinks = self.has_sinks.then(|| take("sinks")).transpose()?;
        let mask = list.next();
        ensure!(list.next().is_none(), "attention has an operand after its mask");
        Ok(AttentionOperands { qkv, offsets, key_lengths, sinks, mask })
    }

    /// Builds the result from products and a softmax, and gives the scores at each stage too.
    pub(crate) fn spell_out(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<(ValueId, Stages)> {
        let ([q, k, v], mask) = self.as_mask(b, inputs)?;
        let wide = [
            b.widen_unless_half_is_allowed(q)?,
            b.widen_unless_half_is_allowed(k)?,
            b.widen_unless_half_is_allowed(v)?,
        ];
        let (result, stages) = self.attention.spell_out(b, wide, mask, self.soft_cap)?;
        Ok((b.cast_like(result, q)?, stages))
    }

    /// The operands of an [`Attention`] that gives the same result, but for the soft cap.
    fn as_mask(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<([ValueId; 3], Option<ValueId>)> {
        let AttentionOperands { mut qkv, offsets, key_lengths, sinks, mask: given } =
            self.operands(inputs.iter().copied())?;
        let mut mask = Mask::new(b, qkv[0], qkv[1])?;
        mask.additive = given;
        if let Some(lengths) = key_lengths {
            let valid = mask.within(b, lengths)?;
            mask.allow(b, valid, f64::NEG_INFINITY)?;
        }
        if let Some(offsets) = offsets {
            mask.window(b, offsets, self.before, self.after)?;
        }
        // A sink is one more key. It and its value are zeros, so its score is what the mask gives it.
        if let Some(sinks) = sinks {
            let one_more = Pad { mode: PadMode::Constant, before: vec![0; 4], after: vec![0, 1, 0, 0] };
            let zero = b.scalar(b.dtype(sinks), 0.0)?;
            for x in &mut qkv[1..] {
                *x = b.add(one_more.clone(), &[*x, zero])?;
            }
            let sinks = b.along(sinks, 1, 4)?;
            mask.append_key(b, sinks)?;
        }
        Ok((qkv, mask.additive))
    }
}

impl Operator for MaskedAttention {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let AttentionOperands { qkv, offsets, key_lengths, sinks, mask } = self.operands(inputs.iter().copied())?;
        let output = self.attention.infer(&qkv.into_iter().chain(mask).collect::<Vec<_>>())?;
        for (name, positions) in [("offsets", offsets), ("key lengths", key_lengths)] {
            positions.map_or(Ok(()), |positions| check_for_each_item(name, positions, output.shape[0]))?;
        }
        if let Some(sinks) = sinks {
            check_same_dtype(&[&output, sinks])?;
            let fits = sinks.rank() == 1 && broadcasts_to(&sinks.shape, &output.shape[2..3]);
            ensure!(fits, "sinks {sinks} don't have a score for each of {} heads", output.shape[2]);
        }
        ensure!(self.soft_cap.is_none_or(|cap| cap > 0.0), "a soft cap must be above zero");
        Ok(output)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let AttentionOperands { qkv, offsets, key_lengths, sinks, mask } = self.operands(inputs)?;
        let [offsets, key_lengths] = [offsets, key_lengths].map(|given| given.map(Tensor::to_wide::<i128>).transpose());
        let (offsets, key_lengths, sinks) = (offsets?, key_lengths?, sinks.map(Tensor::to_wide::<f64>).transpose()?);
        let sees = |item: usize, query: usize, key: usize| {
            let own = |values: &Option<Vec<i128>>| values.as_ref().map(|values| values[item % values.len()]);
            let distance = key as i128 - (own(&offsets).unwrap_or(0) + query as i128);
            own(&key_lengths).is_none_or(|length| (key as i128) < length)
                && self.before.is_none_or(|before| -distance <= before.into())
                && self.after.is_none_or(|after| distance <= after.into())
        };
        self.attention.reference(qkv, mask, self.soft_cap, sinks.as_deref(), sees, output)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        if self.soft_cap.is_some() {
            return Ok(Some(self.spell_out(b, inputs)?.0));
        }
        let (qkv, mask) = self.as_mask(b, inputs)?;
        b.add(self.attention, &qkv.into_iter().chain(mask).collect::<Vec<_>>()).map(Some)
    }
}
