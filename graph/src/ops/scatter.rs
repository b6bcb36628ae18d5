//! Writing by index.

use super::lanes::Number;
use super::{GatherElements, GatherNd, Operator, operands};
use crate::error::{Result, ensure};
use crate::symbolic::SymbolicType;
use crate::tensor::{Tensor, TensorType};

/// How an update meets the element already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the plain variants are the functions of those names")]
pub enum Combine {
    /// The update takes its place. Of two updates to one element, the later one stays.
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

/// `(data, indices, updates)`: `data`, updated where [`GatherElements`] would read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScatterElements {
    /// The axis that the indices index.
    pub axis: usize,
    /// What an update does.
    pub combine: Combine,
}

impl Operator for ScatterElements {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        infer(&GatherElements { axis: self.axis }, inputs)
    }

    fn evaluate(&self, inputs: &[Tensor], _output: TensorType) -> Result<Tensor> {
        let starts = GatherElements { axis: self.axis }.starts(inputs[0].shape(), &inputs[1])?;
        self.combine.scatter(inputs, &starts, 1)
    }
}

/// `(data, indices, updates)`: `data`, updated where [`GatherNd`] would read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScatterNd {
    /// What an update does.
    pub combine: Combine,
}

impl Operator for ScatterNd {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        infer(&GatherNd { batch_axes: 0 }, inputs)
    }

    fn evaluate(&self, inputs: &[Tensor], _output: TensorType) -> Result<Tensor> {
        let (starts, length) = GatherNd { batch_axes: 0 }.runs(inputs[0].shape(), &inputs[1])?;
        self.combine.scatter(inputs, &starts, length)
    }
}

fn infer(gather: &dyn Operator, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
    let [data, indices, updates] = operands(inputs)?;
    let expected = gather.infer(&[data, indices])?;
    ensure!(*updates == expected, "the updates must be {expected}, not {updates}");
    Ok(data.clone())
}

impl Combine {
    fn scatter(self, inputs: &[Tensor], starts: &[usize], length: usize) -> Result<Tensor> {
        match inputs[0].dtype().is_float() {
            true => self.scatter_as::<f64>(inputs, starts, length),
            false => self.scatter_as::<i128>(inputs, starts, length),
        }
    }

    fn scatter_as<N: Number>(self, inputs: &[Tensor], starts: &[usize], length: usize) -> Result<Tensor> {
        let mut values = inputs[0].to_wide::<N>()?;
        for (&start, run) in starts.iter().zip(inputs[2].to_wide::<N>()?.chunks_exact(length)) {
            for (value, &update) in values[start..].iter_mut().zip(run) {
                *value = match self {
                    Self::Replace => update,
                    Self::Add => value.plus(update),
                    Self::Mul => value.times(update),
                    Self::Max => value.greater(update),
                    Self::Min => value.lesser(update),
                };
            }
        }
        Tensor::from_wide(inputs[0].ty().clone(), &values)
    }
}
