//! Short ways to add the standard operators that the step program uses.

use std::ops::{Deref, Range};

use abreast_graph::{Composer, DataType, Tensor, TensorType, Variable};

use super::inputs::{Column, Input, Number};
use crate::Result;

/// A step program that is being composed.
pub(super) struct Nodes {
    composer: Composer,
    inputs: Vec<Variable>,
}

impl Deref for Nodes {
    type Target = Composer;

    fn deref(&self) -> &Composer {
        &self.composer
    }
}

impl Nodes {
    /// A program with every [`Input`], and no nodes yet.
    pub fn new(source: DataType) -> Self {
        let composer = Composer::new("generate");
        let mut ports = Input::ALL;
        ports[Input::Source as usize].1 = source;
        let inputs = ports.iter().map(|&(name, dtype)| composer.input(name, Some(dtype))).collect();
        Self { composer, inputs }
    }

    pub fn into_composer(self) -> Composer {
        self.composer
    }

    pub fn given(&self, input: Input) -> Variable {
        self.inputs[input as usize]
    }

    /// `[B, S]`: a column of the table.
    pub fn for_each_token(&self, column: Column) -> Variable {
        self.op("Gather", [self.given(Input::Table), self.integer(column as i64)], 2)
    }

    /// `[B, 1]`: a column of the table, for each sequence's first token.
    pub fn for_each_sequence(&self, column: Column) -> Variable {
        self.slice(self.for_each_token(column), 1, 0..1)
    }

    /// `[B, count]`: some of the numbers for sampling.
    pub fn numbers(&self, first: Number, count: usize) -> Variable {
        self.slice(self.given(Input::Numbers), 1, first as i64..first as i64 + count as i64)
    }

    pub fn integer(&self, value: i64) -> Variable {
        self.constant(Tensor::scalar(value))
    }

    pub fn integers(&self, values: &[i64]) -> Variable {
        self.constant(Tensor::vector(values.to_vec()))
    }

    pub fn float(&self, value: f32) -> Variable {
        self.constant(Tensor::scalar(value))
    }

    /// An operator that has no attributes.
    pub fn apply<const N: usize>(&self, op_type: &str, inputs: [Variable; N]) -> Variable {
        self.node(op_type, &inputs, &[])
    }

    /// An operator whose attribute is an axis.
    pub fn op<const N: usize>(&self, op_type: &str, inputs: [Variable; N], axis: i64) -> Variable {
        self.node(op_type, &inputs, &[("axis", axis)])
    }

    /// A reduction over the last axis, which stays with extent 1.
    pub fn reduce(&self, op_type: &str, x: Variable) -> Variable {
        self.apply(op_type, [x, self.integers(&[-1])])
    }

    pub fn cast(&self, x: Variable, dtype: DataType) -> Result<Variable> {
        Ok(self.apply("CastLike", [x, self.constant(Tensor::zeros(TensorType::new(dtype, []))?)]))
    }

    pub fn slice(&self, x: Variable, axis: i64, range: Range<i64>) -> Variable {
        self.slice_between(x, axis, self.integers(&[range.start]), self.integers(&[range.end]))
    }

    pub fn slice_between(&self, x: Variable, axis: i64, start: Variable, end: Variable) -> Variable {
        self.apply("Slice", [x, start, end, self.integers(&[axis])])
    }

    /// The last element along an axis, which stays with extent 1.
    pub fn last(&self, x: Variable, axis: i64) -> Variable {
        self.slice(x, axis, -1..i64::MAX)
    }

    /// In `shape`, 0 keeps an axis's extent and -1 takes what is left.
    pub fn reshape(&self, x: Variable, shape: &[i64]) -> Variable {
        self.apply("Reshape", [x, self.integers(shape)])
    }

    /// `[1]`: the extent of an axis.
    pub fn extent(&self, x: Variable, axis: i64) -> Variable {
        self.op("Gather", [self.apply("Shape", [x]), self.integers(&[axis])], 0)
    }

    /// The numbers from 0 up to an [`extent`](Self::extent).
    pub fn count_to(&self, extent: Variable) -> Variable {
        self.apply("Range", [self.integer(0), self.reshape(extent, &[]), self.integer(1)])
    }

    /// An If with one result, on one of the host's flags.
    pub fn either(
        &self,
        flag: Input,
        if_true: impl FnOnce() -> Result<Variable>,
        if_false: impl FnOnce() -> Result<Variable>,
    ) -> Result<Variable> {
        let alone = |result| vec![result];
        Ok(self.branch(self.given(flag), || if_true().map(alone), || if_false().map(alone))?[0])
    }
}
