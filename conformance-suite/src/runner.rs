//! Running a model or a graph wholly on one device.

use std::collections::BTreeSet;
use std::sync::Arc;

use abreast_graph::{Constant, Engine, Graph, Interpreter, Program, Source, Tensor, Value, rewrite};
use abreast_hal::{Device, Support};

use crate::check::{Outcome, Verdict};
use crate::{DataSet, Tolerance, guarded};

/// How a graph gets its inputs after the first, which is where operators take their weights.
#[derive(Clone, Copy, PartialEq)]
enum Weights {
    AsInputs,
    AsConstants,
}

/// Whether what the interpreter computes on the host is this device's own work.
pub(crate) fn is_host(device: &Device) -> bool {
    device.id().backend == "cpu"
}

/// The engine that has one device and no fallback.
struct OnDevice<'a> {
    device: &'a Device,
    weights: Weights,
    /// The operators that it has run, by the model's names where there is a model.
    operators: BTreeSet<String>,
}

impl OnDevice<'_> {
    fn run(&mut self, graph: &Graph, mut inputs: &[Tensor]) -> Verdict<Vec<Tensor>> {
        let mut graph = graph.clone();
        if self.weights == Weights::AsConstants && !inputs.is_empty() {
            let constants = inputs[1..].iter().map(|weights| Some(Constant::from(weights.clone())));
            graph = graph.with_constant_inputs(&[None].into_iter().chain(constants).collect::<Vec<_>>())?;
            inputs = &inputs[..1];
        }
        let graph = rewrite::simplify(graph, &rewrite::standard())?;
        for (id, node) in graph.nodes().iter().enumerate() {
            if let Support::No(reason) = self.device.supports(&graph, id) {
                return Err(Outcome::Unsupported(format!("{}: {reason}", node.op.name())));
            }
            self.operators.extend(node.origin.sources.iter().map(|source| source.op_type.clone()));
            if node.origin.sources.is_empty() {
                self.operators.insert(node.op.name().into());
            }
        }
        if graph.nodes().is_empty() { Ok(Vec::new()) } else { guarded::run(self.device, &graph, inputs) }
    }
}

impl Engine for OnDevice<'_> {
    type Plan = Graph;
    type Error = Outcome;

    fn prepare(&mut self, graph: Graph, on_host: &[Arc<Source>]) -> Verdict<Graph> {
        if let Some(node) = on_host.first().filter(|_| !is_host(self.device)) {
            return Err(Outcome::Unsupported(format!("{} runs only on the host", node.op_type)));
        }
        self.operators.extend(on_host.iter().map(|source| source.op_type.clone()));
        Ok(graph)
    }

    fn execute(&mut self, graph: &Arc<Graph>, inputs: &[Tensor]) -> Verdict<Vec<Tensor>> {
        self.run(graph, inputs)
    }
}

/// Calls `attempt` for each way of giving weights, and gives the operators that ran with them as inputs.
fn both_ways(device: &Device, has_weights: bool, attempt: impl Fn(&mut OnDevice) -> Verdict<()>) -> Verdict {
    let mut engine = OnDevice { device, weights: Weights::AsInputs, operators: BTreeSet::new() };
    let as_inputs = attempt(&mut engine);
    if has_weights && !matches!(as_inputs, Err(Outcome::Failed(_))) {
        let mut engine = OnDevice { device, weights: Weights::AsConstants, operators: BTreeSet::new() };
        if let Err(Outcome::Failed(reason)) = attempt(&mut engine) {
            return Err(Outcome::Failed(format!("with constant weights, {reason}")));
        }
    }
    as_inputs?;
    match engine.operators.is_empty() {
        true => Err(Outcome::Unsupported("it is folded away, and leaves the device nothing to compute".into())),
        false => Ok(engine.operators),
    }
}

/// `varies_weights` is false for a model that has its own, whose later inputs are data like the first.
pub(crate) fn check_program(
    device: &Device,
    program: &Arc<Program>,
    sets: &[DataSet],
    tolerance: Tolerance,
    varies_weights: bool,
) -> Verdict {
    let interpreter = Interpreter::new(program.clone());
    both_ways(device, varies_weights && program.inputs().len() > 1, |engine| {
        sets.iter().try_for_each(|set| {
            let outputs = interpreter.run(engine, set.inputs.clone())?;
            tolerance.compare(&outputs, &set.outputs).map_err(Outcome::Failed)
        })
    })
}

pub(crate) fn graph_verdict(device: &Device, graph: &Graph, inputs: &[Tensor], tolerance: Tolerance) -> Verdict {
    let values = |tensors: Vec<Tensor>| tensors.into_iter().map(Value::Tensor).collect::<Vec<_>>();
    let expected = values(graph.evaluate(inputs)?);
    both_ways(device, inputs.len() > 1, |engine| {
        tolerance.compare(&values(engine.run(graph, inputs)?), &expected).map_err(Outcome::Failed)
    })
}

/// Runs a graph on a device as the suite runs its own, and compares the result with the reference's.
pub fn check_graph(device: &Device, graph: &Graph, inputs: &[Tensor], tolerance: Tolerance) -> Outcome {
    graph_verdict(device, graph, inputs, tolerance).map_or_else(|outcome| outcome, Outcome::Passed)
}
