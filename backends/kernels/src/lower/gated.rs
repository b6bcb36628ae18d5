//! Gated linear units, `activation(x · G) * (x · V)`, as one product whose epilogue pairs the columns.

use std::collections::{HashMap, HashSet};

use abreast_graph::ops::{Binary, SymbolicOp, Unary};
use abreast_graph::{Extent, Graph, NodeId, Op, ValueId};
use abreast_hal::Result;

use super::product::untransposed;
use super::siblings::{Member, Siblings, before_reshapes};
use super::{Lowering, Value, handover};
use crate::task::GATED_RUN;
use crate::view::row_major;
use crate::{Epilogue, MatMul, Task, View};

/// With fewer rows, a matrix-vector kernel may be the quickest.
const MANY_ROWS: usize = 32;

/// Some columns of a product with constant weights.
struct Columns {
    product: Member,
    first: Extent,
    /// From the product on.
    nodes: Vec<NodeId>,
}

pub(super) struct GatedUnit {
    gate: Columns,
    value: Columns,
    activation: Unary,
    /// All but the multiplication, in order.
    nodes: Vec<NodeId>,
}

/// A graph's gated units. Their nodes wait for the multiplication that ends each.
#[derive(Default)]
pub(super) struct GatedUnits {
    by_multiplication: HashMap<NodeId, GatedUnit>,
    waiting: HashSet<NodeId>,
}

impl GatedUnits {
    pub fn find(graph: &Graph, siblings: &Siblings) -> Self {
        let mut units = Self::default();
        for (id, node) in graph.nodes().iter().enumerate().filter(|(_, node)| node.op == Op::Binary(Binary::Mul)) {
            let unit =
                [[0, 1], [1, 0]].into_iter().find_map(|order| GatedUnit::of(graph, id, order.map(|i| node.inputs[i])));
            if let Some(unit) =
                unit.filter(|unit| siblings.are_alone([&unit.gate, &unit.value].map(|it| it.product.matmul)))
            {
                units.waiting.extend(&unit.nodes);
                units.by_multiplication.insert(id, unit);
            }
        }
        units
    }

    pub fn postpones(&self, node: NodeId) -> bool {
        self.waiting.contains(&node)
    }
}

impl GatedUnit {
    fn of(graph: &Graph, multiplication: NodeId, [activated, value]: [ValueId; 2]) -> Option<Self> {
        let unary = graph.producer(activated)?;
        let Op::Unary(activation) = graph[unary].op else { return None };
        let ty = graph.symbolic_ty(graph[multiplication].output);
        let (&width, leading) = ty.shape.split_last()?;
        let suits = [activated, value].iter().all(|&factor| graph.symbolic_ty(factor).is_always(ty))
            && ty.dtype.size() == 2
            && width.is_always_multiple_of(2 * GATED_RUN);
        suits.then_some(())?;
        let [gate, value] = [Columns::behind(graph, graph[unary].inputs[0])?, Columns::behind(graph, value)?];

        let mut nodes = [&gate.nodes[..], &value.nodes, &[unary]].concat();
        nodes.sort_unstable();
        nodes.dedup();
        let is_private = |&node: &NodeId| {
            let (result, is_inside) =
                (graph[node].output, |reader: &NodeId| *reader == multiplication || nodes.contains(reader));
            !graph.is_output(result) && graph.consumers(result).iter().all(is_inside)
        };
        let [x, other_x] = [&gate, &value].map(|columns| graph[columns.product.matmul].inputs[0]);
        let shares_rows = before_reshapes(graph, x) == before_reshapes(graph, other_x)
            && graph.symbolic_ty(x).is_always(graph.symbolic_ty(other_x));
        let pays = || leading.iter().product::<Extent>().likely_reaches(MANY_ROWS);
        (nodes.iter().all(is_private) && shares_rows && !ty.is_empty() && pays()).then_some(Self {
            gate,
            value,
            activation,
            nodes,
        })
    }
}

impl Columns {
    /// The columns that a value is, through reshapes that keep its rows, and one slice.
    fn behind(graph: &Graph, mut value: ValueId) -> Option<Self> {
        let (mut nodes, mut first) = (Vec::new(), None);
        loop {
            let id = graph.producer(value)?;
            let (node, shape) = (&graph[id], graph.dims(value));
            let (operand, last) = (*node.inputs.first()?, shape.len().checked_sub(1)?);
            match node.symbolic_op().as_deref() {
                Some(SymbolicOp::Reshape(_)) if graph.dims(operand).last()?.is_always(shape[last]) => {}
                Some(SymbolicOp::Slice(slice)) if first.is_none() && slice.steps.iter().all(|&step| step == 1) => {
                    (0..last).all(|axis| shape[axis].is_always(graph.dims(operand)[axis])).then_some(())?;
                    first = Some(slice.starts[last].constant()?.into());
                }
                _ => {
                    let mut products =
                        [id].into_iter().chain(node.inputs.iter().filter_map(|&sum| graph.producer(sum)));
                    let product =
                        products.find_map(|id| Member::of(graph, id).filter(|it| it.result(graph) == value))?;
                    nodes.extend(product.nodes());
                    let is_plain = matches!(graph[product.matmul].op, Op::MatMul(op) if !op.transpose_a);
                    return is_plain.then_some(Self { product, first: first.unwrap_or(Extent::ZERO), nodes });
                }
            }
            nodes.push(id);
            value = operand;
        }
    }
}

impl Lowering<'_> {
    /// If the node ends a gated unit, offers that to the driver. What is returned are the nodes that are still to be lowered.
    pub(super) fn offer_gated_unit(&mut self, id: NodeId) -> Result<Vec<NodeId>> {
        let Some(unit) = self.gated_units.by_multiplication.remove(&id) else { return Ok(vec![id]) };
        let (node, all_nodes) = (&self.graph[id], [&unit.nodes[..], &[id]].concat());
        self.plan.nodes = all_nodes.clone();
        let output = self.destination(node, &row_major(self.graph.rank(node.output)));
        let task = self.gated_task(&unit, &output)?.map(Task::GatedMatMul);
        if !handover::offer(&mut self.plan, output.dtype, task)? {
            return Ok(all_nodes);
        }
        self.values[node.output.index()] = Some(Value::from(&output));
        Ok(Vec::new())
    }

    fn gated_task(&mut self, unit: &GatedUnit, output: &View) -> Result<Option<MatMul>> {
        let x = self.view(self.graph[unit.gate.product.matmul].inputs[0])?;
        let (depth, width) = (x.shape[x.shape.len() - 1], output.shape[output.shape.len() - 1]);
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for Columns { product, first, .. } in [&unit.gate, &unit.value] {
            let matrix = untransposed(self.view(product.weight)?, !product.transposes[1]);
            weights.push(matrix.reshaped(&[product.columns, depth]).map(|rows| rows.narrowed(0, *first, width)));
            let bias = product.bias.map(|(_, bias)| self.view(bias)).transpose()?;
            biases.push(bias.map(|bias| bias.as_row_major(&[product.columns, Extent::ONE]).narrowed(0, *first, width)));
        }
        let b = self.interleaved(&weights).filter(|_| weights.iter().all(Option::is_some));
        let Some(b) = b else { return Ok(None) };
        let bias = self.interleaved(&biases).map(|bias| bias.as_row_major(&[width * 2]));

        let (rows, forward) = (output.elements() / width, self.plan.forward(&x));
        Ok(Some(MatMul {
            a: self.plan.reshape(&forward, &[Extent::ONE, rows, depth]),
            b: b.as_row_major(&[Extent::ONE, width * 2, depth]).transposed(&[0, 2, 1]),
            output: output.as_row_major(&[Extent::ONE, rows, width]),
            epilogue: Epilogue { bias, activation: Some(unit.activation), ..Epilogue::default() },
        }))
    }

    /// The rows of two constant matrices, a run of each in turn. One that is missing is zeros.
    fn interleaved(&mut self, pair: &[Option<View>]) -> Option<View> {
        let first = pair.iter().flatten().next()?;
        let (runs, run) = (first.shape[0] / GATED_RUN, Extent::from(GATED_RUN));
        self.plan.assemble(first.dtype, &[runs, 2.into(), run, first.shape[1]], &row_major(4), |whole| {
            let place = |(side, matrix): (usize, &Option<View>)| {
                Some((
                    matrix.as_ref()?.split(0, &[runs, Extent::ONE, run]),
                    whole.narrowed(1, side.into(), Extent::ONE),
                ))
            };
            pair.iter().enumerate().filter_map(place).collect()
        })
    }
}
