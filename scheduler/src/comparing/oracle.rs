//! Every value of a graph, as the reference computes it.

use std::collections::HashMap;

use abreast_graph::ops::Cast;
use abreast_graph::{Graph, NodeId, Op, Result, Tensor, ValueId};
use abreast_hal::Device;

use crate::error::on;
use crate::{Options, Progress, work};

/// Some of a graph's values.
pub(super) type Values = HashMap<ValueId, Tensor>;

pub(crate) struct Oracle<'a> {
    /// What devices run.
    pub graph: &'a Graph,
    /// Each of its values, in its own type.
    pub(super) values: Values,
    /// The same values in the model's own precision, where the graph's is lower.
    exact: Values,
}

impl<'a> Oracle<'a> {
    /// `graph` is `exact`, or the same nodes in the same order with casts between them.
    pub fn new(graph: &'a Graph, exact: &Graph, inputs: &[Tensor], options: &Options) -> Result<Self> {
        let given = |graph: &Graph| graph.inputs().iter().copied().zip(inputs.iter().cloned()).collect::<Values>();
        let (mut known, work) = (given(exact), work::of_nodes(exact));
        let (mut done, whole) = (0.0, work.iter().sum::<f64>());
        for (node, work) in work.iter().enumerate() {
            options.tell(Progress::Step { doing: "running the reference", done: done / whole });
            known.insert(exact[node].output, evaluate(exact, node, &known)?);
            done += work;
        }
        let mut oracle = Self { graph, values: given(graph), exact: given(graph) };
        let is_narrowed = options.precision.half().is_some();
        let mut twins = exact.nodes().iter().filter(|node| !matches!(node.op, Op::Cast(_))).peekable();
        for (id, node) in graph.nodes().iter().enumerate() {
            let twin = twins.next_if(|twin| twin.op == node.op).map(|twin| known[&twin.output].clone());
            let (own, exact) = match twin {
                Some(exact) => (converted(&exact, Cast { to: graph.ty(node.output).dtype, saturate: false })?, exact),
                None => {
                    let own = evaluate(graph, id, &oracle.values)?;
                    let is_rounding = |from: &&Tensor| is_narrowed && from.dtype().is_float() && own.dtype().is_float();
                    let exact = oracle
                        .exact
                        .get(&node.inputs[0])
                        .filter(is_rounding)
                        .filter(|_| matches!(node.op, Op::Cast(_)));
                    (own.clone(), exact.cloned().unwrap_or(own))
                }
            };
            oracle.values.insert(node.output, own);
            oracle.exact.insert(node.output, exact);
        }
        Ok(oracle)
    }

    /// Like [`new`](Self::new) in the graph's own precision, with the host's kernels, which are far quicker.
    pub fn on_host(graph: &'a Graph, inputs: &[Tensor], host: &Device) -> crate::Result<Self> {
        let mut values: Values = graph.inputs().iter().copied().zip(inputs.iter().cloned()).collect();
        for node in 0..graph.nodes().len() {
            let part = graph.subgraph(&[node])?;
            let operands: Vec<_> = part.inputs.iter().map(|value| values[value].clone()).collect();
            values.extend(part.outputs.into_iter().zip(host.evaluate(&part.graph, &operands).map_err(on(host))?));
        }
        Ok(Self { graph, exact: values.clone(), values })
    }

    /// What a value should be.
    pub fn expected(&self, value: ValueId) -> &Tensor {
        &self.exact[&value]
    }

    pub fn outputs(&self) -> Vec<Tensor> {
        self.graph.outputs().iter().map(|output| self.values[output].clone()).collect()
    }
}

fn converted(tensor: &Tensor, cast: Cast) -> Result<Tensor> {
    if tensor.dtype() == cast.to { Ok(tensor.clone()) } else { Op::from(cast).evaluate(std::slice::from_ref(tensor)) }
}

/// One node on the reference, with its operands from `values`.
pub(super) fn evaluate(graph: &Graph, node: NodeId, values: &Values) -> Result<Tensor> {
    let operand = |value: &ValueId| {
        graph.constant(*value).map_or_else(|| Ok(values[value].clone()), |constant| constant.tensor())
    };
    let operands = graph[node].inputs.iter().map(operand).collect::<Result<Vec<_>>>();
    operands.and_then(|operands| graph[node].op.evaluate(&operands)).map_err(|error| error.at(&graph[node]))
}
