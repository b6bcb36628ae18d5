//! Merging the products of one operand with several weights, such as Q, K and V, into one.

use std::collections::HashMap;

use abreast_graph::ops::Binary;
use abreast_graph::{Extent, Graph, NodeId, Op, ValueId};
use abreast_hal::Result;

use super::product::{product, untransposed};
use super::support::size_fits;
use super::{Lowering, Value};
use crate::expr::Expr;
use crate::extents::Number;
use crate::view::row_major;
use crate::{Target, View};

#[derive(Clone, Copy)]
struct Member {
    matmul: NodeId,
    transposes: [bool; 2],
    columns: Extent,
    /// The node that adds a constant bias to the product, and that bias.
    bias: Option<(NodeId, ValueId)>,
}

/// The families of products in a graph.
pub(super) struct Siblings {
    /// By the first member's node.
    families: HashMap<NodeId, Vec<Member>>,
    /// For each node, whether a family does its work.
    merged: Vec<bool>,
}

impl Member {
    fn of(graph: &Graph, matmul: NodeId) -> Option<Self> {
        let node = &graph[matmul];
        let (Op::MatMul(op), ty) = (&node.op, graph.symbolic_ty(node.output)) else { return None };
        let weight = graph.constant(node.inputs[1])?.ty();
        let (columns, leading) = (ty.shape[ty.rank() - 1], &weight.shape[..ty.rank() - 2]);
        if !ty.dtype.is_float() || leading.iter().any(|&extent| extent > 1) {
            return None;
        }
        let bias = graph.sole_consumer(node.output).and_then(|add| {
            let bias = *graph[add].inputs.iter().find(|&&input| input != node.output)?;
            let bias_type = graph.constant(bias)?.ty();
            let is_row = columns.is_always(bias_type.elements())
                && bias_type.shape.last().is_some_and(|&last| columns.is_always(last));
            let is_bias = graph[add].op == Op::Binary(Binary::Add)
                && is_row
                && graph.symbolic_ty(graph[add].output).is_always(ty);
            is_bias.then_some((add, bias))
        });
        Some(Self { matmul, transposes: [op.transpose_a, op.transpose_b], columns, bias })
    }
}

/// The value of which this one is a reshape: some exporters flatten the input once for each product.
fn before_reshapes(graph: &Graph, mut value: ValueId) -> ValueId {
    while let Some(node) = graph.producer(value).filter(|&node| matches!(graph[node].op, Op::Reshape(_))) {
        value = graph[node].inputs[0];
    }
    value
}

impl Siblings {
    pub fn find(graph: &Graph, target: &Target) -> Self {
        let mut by_operand: HashMap<_, Vec<Member>> = HashMap::new();
        for member in (0..graph.nodes().len()).filter_map(|id| Member::of(graph, id)) {
            let a = graph[member.matmul].inputs[0];
            let shape: Vec<_> = graph.dims(a).iter().copied().map(Number).collect();
            by_operand.entry((before_reshapes(graph, a), shape, member.transposes[0])).or_default().push(member);
        }
        let mut siblings = Self { families: HashMap::new(), merged: vec![false; graph.nodes().len()] };
        for ((a, _, _), family) in by_operand {
            let total = |value: fn(&abreast_graph::Node) -> ValueId| {
                family.iter().map(|member| graph.symbolic_ty(value(&graph[member.matmul])).elements()).sum()
            };
            let sizes: [Extent; 2] = [total(|node| node.inputs[1]), total(|node| node.output)];
            if family.len() < 2 || !sizes.iter().all(|&size| size_fits(target, graph.dtype(a), size)) {
                continue;
            }
            for member in &family {
                siblings.merged[member.matmul] = true;
                member.bias.inspect(|&(add, _)| siblings.merged[add] = true);
            }
            siblings.families.insert(family[0].matmul, family);
        }
        siblings
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.merged[node]
    }
}

impl Lowering<'_> {
    /// At a family's first node, computes every member's result, as columns of one product.
    pub(super) fn add_sibling(&mut self, id: NodeId) -> Result<()> {
        let Some(family) = self.siblings.families.remove(&id) else { return Ok(()) };
        let (graph, first) = (self.graph, family[0]);
        let a = untransposed(self.view(graph[id].inputs[0])?, first.transposes[0]);
        let mut shape = graph.dims(graph[id].output).to_vec();
        let last = shape.len() - 1;
        let (mut weights, mut biases, mut start) = (Vec::new(), Vec::new(), Extent::ZERO);
        for member in &family {
            weights.push((untransposed(self.view(graph[member.matmul].inputs[1])?, member.transposes[1]), start));
            if let Some((_, bias)) = member.bias {
                biases.push((self.view(bias)?.as_row_major(&[member.columns]), start));
            }
            start += member.columns;
        }
        shape[last] = start;
        let mut join = |parts: &[(View, Extent)], order: &[usize]| {
            let (axis, mut shape) = (order.len() - 1, parts.first()?.0.shape.clone());
            shape[axis] = start;
            self.plan.assemble(a.dtype, &shape, order, |whole| {
                parts
                    .iter()
                    .map(|(part, start)| (part.clone(), whole.narrowed(axis, *start, part.shape[axis])))
                    .collect()
            })
        };
        // The weights keep the layout that they have, so that joining them is a plain copy.
        let mut order = row_major(shape.len());
        if first.transposes[1] {
            order.swap(last - 1, last);
        }
        let (Some(weight), bias) = (join(&weights, &order), join(&biases, &[0])) else { return Ok(()) };
        let mut merged = product(&Expr::load(&a), &Expr::load(&weight), &shape);
        if let Some(bias) = bias {
            merged = merged.then(|total| total.binary(Binary::Add, &Expr::load(&bias)));
        }
        let last_node = |member: &Member| member.bias.map_or(member.matmul, |(add, _)| add);
        self.plan.nodes = family.iter().flat_map(|member| [member.matmul, last_node(member)]).collect();
        let result = merged.compute(&mut self.plan, None)?;
        for (member, (_, start)) in family.iter().zip(weights) {
            let columns = result.narrowed(last, start, member.columns);
            self.values[graph[last_node(member)].output.index()] = Some(Value::from(&columns));
        }
        Ok(())
    }
}
