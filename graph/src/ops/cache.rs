//! Writing new tokens into a KV cache.

use super::lanes::for_each_index;
use super::{Binary, Combine, Operator, ScatterElements, check_axis, check_for_each_item, check_same_dtype, operands};
use crate::builder::Builder;
use crate::error::{Error, Result, ensure};
use crate::graph::ValueId;
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::{Tensor, TensorType};

/// `(cache, new, starts)`: the cache, with the slices of `new` along `axis` written from each item's start on.
///
/// `new` has the cache's shape but along `axis`. `starts` is an `I64` vector, with one entry for each index of the first
/// axis or one for all. A position is read as a scatter's index is: below zero it counts from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheAppend {
    /// The axis of the tokens.
    pub axis: usize,
    /// Whether positions are taken modulo the cache's length, as in a ring buffer.
    pub wraps: bool,
}

impl Operator for CacheAppend {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [cache, new, starts] = operands(inputs)?;
        check_axis(self.axis, cache)?;
        check_same_dtype(&[cache, new])?;
        let is_alike = |axis: usize| axis == self.axis || new.shape[axis] == cache.shape[axis];
        ensure!(new.rank() == cache.rank() && (0..new.rank()).all(is_alike), "{new} doesn't suit cache {cache}");
        check_for_each_item("starts", starts, if self.axis == 0 { Extent::ONE } else { cache.shape[0] })?;
        Ok(cache.clone())
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let (new, starts) = (&inputs[1], inputs[2].to_wide::<i128>()?);
        let (length, inner) = (output.shape[self.axis] as i128, output.around(self.axis).2 * output.dtype.size());
        // For each slice of `new`, in order, the cache's slice that it replaces.
        let mut targets = Vec::new();
        for_each_index(&new.shape()[..=self.axis], |index| {
            let position = starts[index[0] % starts.len()] + index[self.axis] as i128;
            let is_inside = self.wraps || (-length..length).contains(&position);
            let block = targets.len() / new.shape()[self.axis];
            targets.push(is_inside.then(|| block * length as usize + position.rem_euclid(length) as usize));
        });
        Tensor::build(output, |bytes| {
            bytes.copy_from_slice(inputs[0].bytes());
            for (target, slice) in targets.into_iter().zip(new.bytes().chunks_exact(inner)) {
                bytes[target.ok_or(Error::IndexOutOfRange)? * inner..][..inner].copy_from_slice(slice);
            }
            Ok(())
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let (cache, new, starts) = (inputs[0], inputs[1], inputs[2]);
        if b.symbolic_ty(new).is_empty() {
            return Ok(Some(cache));
        }
        let (shape, tokens) = (b.dims(new), b.dim(new, self.axis));
        let operands = [b.along(starts, 0, 2)?, b.iota(tokens, 1, 2)?];
        let mut positions = b.add(Binary::Add, &operands)?;
        if self.wraps {
            positions = b.with_number(Binary::Mod, positions, b.dim(cache, self.axis))?;
        }
        let mut placed = vec![Extent::ONE; shape.len()];
        placed[0] = b.elements(starts);
        placed[self.axis] = tokens;
        let positions = b.reshape_to(positions, &placed)?;
        let positions = b.expand_to(positions, &shape)?;
        b.add(ScatterElements { axis: self.axis, combine: Combine::Replace }, &[cache, positions, new]).map(Some)
    }
}
