//! Operators that only move elements.

use super::{Operator, check_axis, check_same_dtype, operands};
use crate::error::{Result, ensure, invalid};
use crate::symbolic::{Extent, Size, SymbolicType, extents};
use crate::tensor::{Strided, Tensor, TensorType, broadcasts_to};

/// The same elements, in the same order, in another shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reshape<S: Size = usize> {
    /// The result's shape.
    pub shape: Vec<S>,
}

impl<S: Size> Reshape<S> {
    pub(super) fn result_type(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        let output = SymbolicType::new(x.dtype, &self.shape);
        ensure!(output.elements() == x.elements(), "shape {:?} can't be reshaped to {:?}", x.shape, self.shape);
        Ok(output)
    }
}

impl Operator for Reshape {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        self.result_type(inputs)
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
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        let complete = self.perm.len() == x.rank() && (0..x.rank()).all(|axis| self.perm.contains(&axis));
        ensure!(complete, "{:?} is not an order of the axes of {x}", self.perm);
        Ok(SymbolicType::new(x.dtype, &self.perm.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>()))
    }

    fn evaluate(&self, inputs: &[Tensor], _output: TensorType) -> Result<Tensor> {
        Strided::dense(inputs[0].shape()).transposed(&self.perm).read(&inputs[0])
    }
}

/// Repeats the operand to fill a shape to which it broadcasts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expand<S: Size = usize> {
    /// The result's shape.
    pub shape: Vec<S>,
}

impl<S: Size> Expand<S> {
    pub(super) fn result_type(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        let output = SymbolicType::new(x.dtype, &self.shape);
        ensure!(broadcasts_to(&x.shape, &output.shape), "shape {:?} doesn't broadcast to {:?}", x.shape, self.shape);
        Ok(output)
    }
}

impl Operator for Expand {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        self.result_type(inputs)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        super::lanes::broadcast(&inputs[0], &output.shape)
    }
}

/// Evenly spaced elements along every axis: index `i` of the result reads `starts + i * steps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice<S: Size = usize> {
    /// The first index on each axis.
    pub starts: Vec<S>,
    /// The distance between indices on each axis, which may be negative.
    pub steps: Vec<isize>,
    /// The result's shape.
    pub shape: Vec<S>,
}

impl<S: Size> Slice<S> {
    /// The slice that takes all of a tensor of this shape.
    pub fn whole(shape: &[S]) -> Self {
        let starts = vec![S::from_extent(Extent::ZERO); shape.len()];
        Self { starts, steps: vec![1; shape.len()], shape: shape.to_vec() }
    }

    pub(super) fn result_type(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        let (starts, output) = (extents(&self.starts), SymbolicType::new(x.dtype, &self.shape));
        let is_inside = |axis: usize| {
            let (count, extent, step) = (output.shape[axis], x.shape[axis], Extent::signed(self.steps[axis] as i64));
            let ends = [starts[axis], starts[axis] + step * (count - 1)];
            count == 0 || (ends.iter().all(|&end| end >= 0 && end < extent) && step.abs() <= extent)
        };
        let ranks = [self.starts.len(), self.steps.len(), self.shape.len()];
        ensure!(ranks == [x.rank(); 3] && (0..x.rank()).all(is_inside), "{self:?} reaches outside {x}");
        Ok(output)
    }
}

impl Operator for Slice {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        self.result_type(inputs)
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
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let first = *inputs.first().ok_or_else(|| invalid!("there is nothing to concatenate"))?;
        check_same_dtype(inputs)?;
        check_axis(self.axis, first)?;
        let mut output = first.clone();
        for other in &inputs[1..] {
            let agrees = |axis: usize| axis == self.axis || other.shape[axis] == first.shape[axis];
            let fits = other.rank() == first.rank() && (0..first.rank()).all(agrees);
            ensure!(fits, "{first} and {other} can't be joined along axis {}", self.axis);
            output.shape[self.axis] += other.shape[self.axis];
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
