//! Building what attention adds to its scores.

use super::Binary;
use crate::builder::Builder;
use crate::error::Result;
use crate::graph::ValueId;
use crate::symbolic::Extent;
use crate::tensor::{DataType, broadcast_shapes};

/// What is added to the scores, built up one condition at a time. Every tensor has four axes: `[B, H, S, T]`.
pub(crate) struct Mask {
    pub additive: Option<ValueId>,
    dtype: DataType,
    pub queries: Extent,
    pub keys: Extent,
}

impl Mask {
    /// No mask, for these queries and keys, which are by token.
    pub fn new(b: &Builder, q: ValueId, k: ValueId) -> Result<Self> {
        let (queries, keys) = (b.dims_of_rank::<4>(q)?[1], b.dims_of_rank::<4>(k)?[1]);
        Ok(Self { additive: None, dtype: b.dtype(q), queries, keys })
    }

    pub fn add(&mut self, b: &mut Builder, bias: ValueId) -> Result<()> {
        let bias = b.cast(bias, self.dtype)?;
        self.additive = Some(b.with_optional(Binary::Add, bias, self.additive)?);
        Ok(())
    }

    /// Gives `fill` to the scores where `condition` is false.
    pub fn allow(&mut self, b: &mut Builder, condition: ValueId, fill: f64) -> Result<()> {
        let so_far = self.additive.map_or_else(|| b.scalar(self.dtype, 0.0), Ok)?;
        self.additive = Some(b.keep_where(condition, so_far, fill)?);
        Ok(())
    }

    /// Adds a key after the last, and gives it these scores, which have four axes.
    pub fn append_key(&mut self, b: &mut Builder, scores: ValueId) -> Result<()> {
        let so_far = self.additive.map_or_else(|| b.scalar(self.dtype, 0.0), Ok)?;
        let mut shape = broadcast_shapes(&b.dims(so_far), &b.dims(scores))?;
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
    pub fn within(&self, b: &mut Builder, lengths: ValueId) -> Result<ValueId> {
        let lengths = b.cast(lengths, DataType::I64)?;
        let operands = [b.iota(self.keys, 3, 4)?, b.along(lengths, 0, 4)?];
        b.add(Binary::Less, &operands)
    }

    /// Allows only the keys up to so many before and after a query. Each item's first query is at its `offset`.
    pub fn window(&mut self, b: &mut Builder, offsets: ValueId, before: Option<i64>, after: Option<i64>) -> Result<()> {
        let operands = [b.iota(self.queries, 2, 4)?, b.along(offsets, 0, 4)?];
        let operands = [b.iota(self.keys, 3, 4)?, b.add(Binary::Add, &operands)?];
        let distance = b.add(Binary::Sub, &operands)?;
        let least = before.map(i64::saturating_neg);
        for (test, limit) in [(Binary::GreaterOrEqual, least), (Binary::LessOrEqual, after)] {
            if let Some(limit) = limit {
                let condition = b.with_scalar(test, distance, limit as f64)?;
                self.allow(b, condition, f64::NEG_INFINITY)?;
            }
        }
        Ok(())
    }
}
