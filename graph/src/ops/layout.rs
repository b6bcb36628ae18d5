//! Operators that only move elements.

use super::{Operator, check_axis, check_same_dtype, operands};
use crate::error::{Result, ensure, invalid};
use crate::tensor::{Strided, Tensor, TensorType, broadcasts_to};

/// The same elements, in the same order, in another shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reshape {
    /// The result's shape.
    pub shape: Vec<usize>,
}

impl Operator for Reshape {
    fn infer(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let [x] = operands(inputs)?;
        let output = TensorType::new(x.dtype, self.shape.clone());
        ensure!(output.elements() == x.elements(), "shape {:?} can't be reshaped to {:?}", x.shape, self.shape);
        Ok(output)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        inputs[0].reshape(output.shape)
    }
}

/// Reorders axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transpose {
    /// The result's axis `i` is the operand's axis `perm[i]`.
    pub perm: Vec<usize>,
}

impl Operator for Transpose {
    fn infer(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let [x] = operands(inputs)?;
        let complete = self.perm.len() == x.rank() && (0..x.rank()).all(|axis| self.perm.contains(&axis));
        ensure!(complete, "{:?} is not an order of the axes of {x}", self.perm);
        Ok(TensorType::new(x.dtype, self.perm.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>()))
    }

    fn evaluate(&self, inputs: &[Tensor], _output: TensorType) -> Result<Tensor> {
        Strided::dense(inputs[0].shape()).transposed(&self.perm).read(&inputs[0])
    }
}

/// Repeats the operand to fill a shape to which it broadcasts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expand {
    /// The result's shape.
    pub shape: Vec<usize>,
}

impl Operator for Expand {
    fn infer(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let [x] = operands(inputs)?;
        ensure!(broadcasts_to(&x.shape, &self.shape), "shape {:?} doesn't broadcast to {:?}", x.shape, self.shape);
        Ok(TensorType::new(x.dtype, self.shape.clone()))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        super::lanes::broadcast(&inputs[0], &output.shape)
    }
}

/// Evenly spaced elements along every axis: index `i` of the result reads `starts + i * steps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The first index on each axis.
    pub starts: Vec<usize>,
    /// The distance between indices on each axis, which may be negative.
    pub steps: Vec<isize>,
    /// The result's shape.
    pub shape: Vec<usize>,
}

impl Slice {
    /// The slice that takes all of a tensor of this shape.
    pub fn whole(shape: &[usize]) -> Self {
        Self { starts: vec![0; shape.len()], steps: vec![1; shape.len()], shape: shape.to_vec() }
    }
}

impl Operator for Slice {
    fn infer(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let [x] = operands(inputs)?;
        let is_inside = |axis: usize| {
            let (start, step) = (self.starts[axis] as i128, self.steps[axis] as i128);
            let last = start + step.saturating_mul(self.shape[axis] as i128 - 1);
            let range = 0..x.shape[axis] as i128;
            self.shape[axis] == 0 || (range.contains(&start) && range.contains(&last) && step.abs() <= range.end)
        };
        let ranks = [self.starts.len(), self.steps.len(), self.shape.len()];
        ensure!(ranks == [x.rank(); 3] && (0..x.rank()).all(is_inside), "{self:?} reaches outside {x}");
        Ok(TensorType::new(x.dtype, self.shape.clone()))
    }

    fn evaluate(&self, inputs: &[Tensor], _output: TensorType) -> Result<Tensor> {
        let view = Strided::dense(inputs[0].shape()).apply(&self.clone().into());
        view.ok_or_else(|| invalid!("a slice is not a view"))?.read(&inputs[0])
    }
}

/// Joins any number of operands along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Concat {
    /// The axis on which the operands' extents add up.
    pub axis: usize,
}

impl Operator for Concat {
    fn infer(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let first = *inputs.first().ok_or_else(|| invalid!("there is nothing to concatenate"))?;
        check_same_dtype(inputs)?;
        check_axis(self.axis, first)?;
        let mut output = first.clone();
        for other in &inputs[1..] {
            let agrees = |axis: usize| axis == self.axis || other.shape[axis] == first.shape[axis];
            let fits = other.rank() == first.rank() && (0..first.rank()).all(agrees);
            ensure!(fits, "{first} and {other} can't be joined along axis {}", self.axis);
            output.shape[self.axis] = output.shape[self.axis].saturating_add(other.shape[self.axis]);
        }
        Ok(output)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let (rows, _, _) = output.around(self.axis);
        Tensor::build(output, |bytes| {
            let mut written = 0;
            for row in 0..rows {
                for input in inputs {
                    let length = input.bytes().len() / rows;
                    bytes[written..][..length].copy_from_slice(&input.bytes()[row * length..][..length]);
                    written += length;
                }
            }
            Ok(())
        })
    }
}
