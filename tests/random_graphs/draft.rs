//! A random graph, which the reference computes as it grows.

use std::collections::HashSet;

use abreast::graph::{Builder, Graph, Op, Result, Tensor, ValueId};
use fastrand::Rng;

use super::steps::STEPS;

const MAX_ELEMENTS: usize = 2000;
/// Larger values would magnify rounding errors, in a softmax above all.
const MAX_MAGNITUDE: f32 = 4.0;

/// A graph, its inputs, and the reference's outputs.
pub struct Sample {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

/// One of the graph's values, and what it holds.
#[derive(Clone)]
pub struct Operand {
    id: ValueId,
    pub tensor: Tensor,
}

pub struct Draft {
    pub random: Rng,
    builder: Builder,
    /// The inputs, and then each node's result.
    values: Vec<Operand>,
    consumed: HashSet<ValueId>,
}

impl Draft {
    pub fn sample(seed: u64) -> Result<Sample> {
        let random = Rng::with_seed(seed);
        let mut draft = Self { random, builder: Builder::new(), values: Vec::new(), consumed: HashSet::new() };
        let mut inputs = Vec::new();
        for _ in 0..draft.random.usize(1..=2) {
            // Extents of 1 are where compilers take short cuts.
            let shape = Vec::from_iter((0..draft.pick(&[2, 3, 4, 4, 4])).map(|_| draft.pick(&[1, 1, 2, 3, 4, 5, 7])));
            let tensor = draft.noise(&shape, 1.0)?;
            draft.values.push(Operand { id: draft.builder.input(tensor.ty().clone())?, tensor: tensor.clone() });
            inputs.push(tensor);
        }
        let values = inputs.len() + draft.random.usize(4..30);
        while draft.values.len() < values {
            let (step, x) = (draft.pick(&STEPS), draft.recent_value());
            // A step gives up if its random attributes don't suit its operand.
            step(&mut draft, &x);
        }

        // Every result that nothing reads is an output, and so are some that are read.
        let mut outputs = draft.values.split_off(inputs.len());
        outputs.retain(|value| !draft.consumed.contains(&value.id) || draft.random.u8(..6) == 0);
        let graph = draft.builder.finish(&Vec::from_iter(outputs.iter().map(|value| value.id)))?;
        Ok(Sample { graph, inputs, outputs: outputs.into_iter().map(|value| value.tensor).collect() })
    }

    /// Adds a node, unless it is invalid, changes nothing, or has too large a result.
    pub fn apply(&mut self, op: impl Into<Op>, operands: &[&Operand]) -> Option<Operand> {
        let op = op.into();
        let tensor = op.evaluate(&Vec::from_iter(operands.iter().map(|operand| operand.tensor.clone()))).ok()?;
        let elements = tensor.as_slice::<f32>().ok()?;
        if !(1..=MAX_ELEMENTS).contains(&elements.len()) || !elements.iter().all(|x| x.abs() <= MAX_MAGNITUDE) {
            return None;
        }
        let ids = Vec::from_iter(operands.iter().map(|operand| operand.id));
        let id = self.builder.add(op, &ids).ok().filter(|id| !ids.contains(id))?;
        self.consumed.extend(ids);
        self.values.push(Operand { id, tensor });
        self.values.last().cloned()
    }

    /// Mostly one of the last few values, so that the graph grows deep as well as wide.
    fn recent_value(&mut self) -> Operand {
        let reach = self.pick(&[1, 1, 3, usize::MAX]).min(self.values.len());
        self.values[self.values.len() - 1 - self.random.usize(..reach)].clone()
    }

    /// Any value whose shape passes a test.
    pub fn value_where(&mut self, suits: impl Fn(&[usize]) -> bool) -> Option<Operand> {
        let candidates = Vec::from_iter(self.values.iter().filter(|value| suits(value.tensor.shape())));
        self.random.choice(candidates).cloned()
    }

    pub fn constant(&mut self, tensor: Tensor) -> Operand {
        Operand { id: self.builder.constant(tensor.clone()), tensor }
    }

    /// A random constant, scaled so that a sum of this many `terms` stays near 1.
    pub fn weights(&mut self, shape: &[usize], terms: usize) -> Option<Operand> {
        let tensor = self.noise(shape, (terms as f32).sqrt().recip()).ok()?;
        Some(self.constant(tensor))
    }

    fn noise(&mut self, shape: &[usize], scale: f32) -> Result<Tensor> {
        Tensor::new(shape, (0..shape.iter().product()).map(|_| scale * self.random.f32().mul_add(2.0, -1.0)).collect())
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())]
    }
}
