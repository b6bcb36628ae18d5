//! Resizing, one axis at a time.

use std::fmt;
use std::sync::Arc;

use super::lanes::map_lines;
use super::{Binary, Gather, Operator, SymbolicOp, check_axis, check_float, operands};
use crate::builder::Builder;
use crate::error::{Result, ensure};
use crate::graph::{Node, ValueId};
use crate::symbolic::{Extent, Instance, SymbolicType};
use crate::tensor::{Tensor, TensorType};

/// Along one axis, each output is a weighted sum of a few inputs:
/// `y[o] = Σ weights[o * taps + t] * x[indices[o * taps + t]]`.
///
/// Every mode of ONNX's Resize comes down to these tables. Nearest-neighbour has one tap of weight 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Resample {
    /// The axis to resize.
    pub axis: usize,
    /// Inputs to each output.
    pub taps: usize,
    /// Which inputs; all are in range.
    pub indices: Arc<[u32]>,
    /// Their weights.
    pub weights: Arc<[f32]>,
}

/// A [`Resample`] of an axis whose extents are symbolic, so that each instance has tables of its own.
#[derive(Clone)]
pub struct Resizing {
    /// The axis to resize.
    pub axis: usize,
    /// Inputs to each output.
    pub taps: usize,
    pub(crate) from: Extent,
    pub(crate) to: Extent,
    /// Gives the operator for two extents.
    pub(crate) tabulate: Arc<dyn Fn(usize, usize) -> Resample + Send + Sync>,
}

impl Resizing {
    /// The tables of a node whose operator is `op`, for every instance.
    pub fn of(node: &Node, op: &Resample) -> Self {
        if let Some(SymbolicOp::Resample(resizing)) = node.symbolic.as_deref() {
            return resizing.clone();
        }
        let (axis, taps, op) = (op.axis, op.taps, op.clone());
        Self { axis, taps, from: Extent::ZERO, to: Extent::ZERO, tabulate: Arc::new(move |_, _| op.clone()) }
    }

    /// Whether its tables differ between instances.
    pub fn is_symbolic(&self) -> bool {
        self.from.is_symbolic() || self.to.is_symbolic()
    }

    /// The operator in one instance.
    pub fn at(&self, instance: &Instance) -> Resample {
        (self.tabulate)(instance.size(self.from), instance.size(self.to))
    }

    pub(super) fn result_type(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        check_axis(self.axis, x)?;
        check_float(x)?;
        ensure!(x.shape[self.axis] == self.from, "the resampling tables don't suit {x}");
        let mut output = x.clone();
        output.shape[self.axis] = self.to;
        Ok(output)
    }
}

impl fmt::Debug for Resizing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Resizing of axis {} from {} to {}", self.axis, self.from, self.to)
    }
}

impl PartialEq for Resizing {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tabulate, &other.tabulate) && (self.from, self.to) == (other.from, other.to)
    }
}

impl Eq for Resizing {}

impl Operator for Resample {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        check_axis(self.axis, x)?;
        check_float(x)?;
        let whole =
            self.taps > 0 && self.indices.len().is_multiple_of(self.taps) && self.weights.len() == self.indices.len();
        let inside = self.indices.iter().max().is_none_or(|&index| x.shape[self.axis] > index as usize);
        ensure!(whole && inside, "the resampling tables don't suit {x}");
        let mut output = x.clone();
        output.shape[self.axis] = (self.indices.len() / self.taps).into();
        Ok(output)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        map_lines(&inputs[0], self.axis, output, |line: &[f64], results: &mut [f64]| {
            let tables = self.indices.chunks_exact(self.taps).zip(self.weights.chunks_exact(self.taps));
            for (result, (indices, weights)) in results.iter_mut().zip(tables) {
                *result =
                    indices.iter().zip(weights).map(|(&index, &weight)| f64::from(weight) * line[index as usize]).sum();
            }
        })
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let x = b.widen(inputs[0])?;
        let mut total = None;
        for tap in 0..self.taps {
            let indices = self.indices.iter().skip(tap).step_by(self.taps).map(|&index| i64::from(index));
            let indices = b.constant(Tensor::vector(indices.collect()));
            let mut term = b.add(Gather { axis: self.axis }, &[x, indices])?;
            let weights: Vec<f32> = self.weights.iter().skip(tap).step_by(self.taps).copied().collect();
            if weights.iter().any(|&weight| weight != 1.0) {
                let weights = b.constant(Tensor::vector(weights));
                let weights = b.cast_like(weights, x)?;
                let weights = b.along(weights, self.axis, b.rank(x))?;
                term = b.add(Binary::Mul, &[term, weights])?;
            }
            total = Some(match total {
                Some(total) => b.add(Binary::Add, &[total, term])?,
                None => term,
            });
        }
        total.map(|total| b.cast_like(total, inputs[0])).transpose()
    }
}
