//! A stage that has been bound for a family of shapes, and its instances.

use std::sync::Arc;

use super::bind::Wiring;
use super::pattern::{Pattern, Symbols};
use super::task::Task;
use super::{Roles, Value};
use crate::error::Result;
use crate::graph::Graph;
use crate::symbolic::{Family, Instance};
use crate::tensor::Tensor;

/// What all the instances of a bound stage share.
pub(super) struct Binding<P> {
    pub task: Arc<Task>,
    pub pattern: Pattern,
    /// The arguments listed in `wiring.decided_by`.
    pub deciding: Vec<Tensor>,
    pub family: Family,
    pub wiring: Wiring,
    pub roles: Roles,
    /// The graph, if it only works out what decides a later stage, from a few small integers.
    pub decision: Option<Graph>,
    /// For the family's example.
    pub plan: Arc<P>,
}

/// A stage for one set of arguments' shapes.
pub(super) struct Stage<P> {
    pub binding: Arc<Binding<P>>,
    /// One for each of [`Wiring::known`].
    pub known: Vec<Value>,
    /// In the model's first stage, what [`clash_of_extents`](super::Program::clash_of_extents) says of its inputs.
    pub clash: Option<Arc<str>>,
    pub plan: Arc<P>,
}

/// The most nodes, and the most elements of a tensor, in a [`Binding::decision`].
const MAX_DECISION_NODES: usize = 4;
const MAX_DECISION_ELEMENTS: usize = 8;

/// Whether a stage is as good as shape arithmetic, as comparing a sample rate is.
pub(super) fn is_decision(graph: &Graph, wiring: &Wiring) -> bool {
    let is_small = |&value| !graph.dtype(value).is_float() && graph.ty(value).elements() <= MAX_DECISION_ELEMENTS;
    wiring.next.is_some()
        && graph.family().is_fixed()
        && (1..=MAX_DECISION_NODES).contains(&graph.nodes().len())
        && graph.nodes().iter().flat_map(|node| node.inputs.iter().chain([&node.output])).all(is_small)
}

impl<P> Binding<P> {
    /// The graph's outputs, if it is a [`decision`](Self::decision) whose inputs are on the host. A device would only be
    /// sent them for the host to fetch the answer.
    pub fn decide(&self, inputs: &[Value]) -> Option<Result<Vec<Value>>> {
        let graph = self.decision.as_ref()?;
        let inputs: Vec<_> = inputs.iter().map(|input| input.tensor().ok().cloned()).collect::<Option<_>>()?;
        Some(graph.evaluate(&inputs).map(|outputs| outputs.into_iter().map(Value::Tensor).collect()))
    }

    /// The values that its symbols have in these arguments, if they are of its pattern. Its guards may yet refuse them.
    pub fn symbols_in(&self, task: &Arc<Task>, arguments: &[Value]) -> Option<Symbols> {
        let symbols = self.pattern.symbols_in(arguments)?;
        let deciding = self.wiring.decided_by.iter().map(|&index| arguments[index].tensor().ok());
        (self.task.is_same(task) && deciding.eq(self.deciding.iter().map(Some))).then_some(symbols)
    }
}

impl<P> Stage<P> {
    pub fn new(binding: &Arc<Binding<P>>, instance: &Instance, plan: Arc<P>, clash: Option<Arc<str>>) -> Result<Self> {
        let known = binding.wiring.known.iter().map(|known| known.at(instance).map(Value::Tensor));
        Ok(Self { known: known.collect::<Result<_>>()?, binding: binding.clone(), clash, plan })
    }
}
