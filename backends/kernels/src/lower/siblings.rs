//! Merging the products of one operand with several weights, such as Q, K and V, into one.

use std::collections::HashMap;

use abreast_graph::ops::Binary;
use abreast_graph::{Extent, Graph, NodeId, Op, ValueId};
use abreast_hal::Result;

use super::product::{product, untransposed};
use super::quantized::Operands;
use super::support::size_fits;
use super::{Lowering, Value};
use crate::expr::Expr;
use crate::extents::Number;
use crate::view::row_major;
use crate::{Target, View};

/// A product with constant weights.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub matmul: NodeId,
    pub weight: ValueId,
    pub transposes: [bool; 2],
    pub columns: Extent,
    /// The node that converts a quantised product's result to 16 bits.
    cast: Option<NodeId>,
    /// The node that adds a constant bias to the product, and that bias.
    pub bias: Option<(NodeId, ValueId)>,
}

/// The families of products in a graph.
pub(super) struct Siblings {
    /// By the first member's node.
    families: HashMap<NodeId, Vec<Member>>,
    /// For each node, whether a family does its work.
    merged: Vec<bool>,
}

impl Member {
    pub fn of(graph: &Graph, matmul: NodeId) -> Option<Self> {
        let node = &graph[matmul];
        let (ty, quantized) = (graph.symbolic_ty(node.output), Operands::of(graph, node));
        let (weight, transposes) = match (&node.op, quantized) {
            (Op::MatMul(op), _) if ty.dtype.is_float() => (node.inputs[1], [op.transpose_a, op.transpose_b]),
            (_, Some(operands)) if operands.sibling_key().is_some() => (operands.w, [false; 2]),
            _ => return None,
        };
        let (columns, leading) = (ty.shape[ty.rank() - 1], &graph.constant(weight)?.ty().shape[..ty.rank() - 2]);
        if leading.iter().any(|&extent| extent > 1) {
            return None;
        }
        let narrows = |&next: &NodeId| {
            matches!(graph[next].op, Op::Cast(cast) if cast.to.is_float() && !cast.saturate) && quantized.is_some()
        };
        let cast = graph.sole_consumer(node.output).filter(narrows);
        let result = graph[cast.unwrap_or(matmul)].output;
        let ty = graph.symbolic_ty(result);
        let bias = graph.sole_consumer(result).filter(|_| ty.dtype.is_float()).and_then(|add| {
            let bias = *graph[add].inputs.iter().find(|&&input| input != result)?;
            let bias_type = graph.constant(bias)?.ty();
            let is_row = columns.is_always(bias_type.elements())
                && bias_type.shape.last().is_some_and(|&last| columns.is_always(last));
            let is_bias = graph[add].op == Op::Binary(Binary::Add)
                && is_row
                && graph.symbolic_ty(graph[add].output).is_always(ty);
            is_bias.then_some((add, bias))
        });
        Some(Self { matmul, weight, transposes, columns, cast, bias })
    }

    /// Its nodes, in order.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        [self.matmul].into_iter().chain(self.cast).chain(self.bias.map(|(add, _)| add))
    }

    pub fn result(&self, graph: &Graph) -> ValueId {
        graph[self.nodes().last().unwrap_or(self.matmul)].output
    }
}

/// The value of which this one is a reshape: some exporters flatten the input once for each product.
pub(super) fn before_reshapes(graph: &Graph, mut value: ValueId) -> ValueId {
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
            let codes = Operands::of(graph, &graph[member.matmul]).and_then(|operands| operands.sibling_key());
            let kind = (member.transposes[0], graph.dtype(member.result(graph)), codes);
            by_operand.entry((before_reshapes(graph, a), shape, kind)).or_default().push(member);
        }
        let mut siblings = Self { families: HashMap::new(), merged: vec![false; graph.nodes().len()] };
        for family in by_operand.into_values() {
            let fit = |value: &dyn Fn(&Member) -> ValueId| {
                let elements = family.iter().map(|member| graph.symbolic_ty(value(member)).elements()).sum();
                size_fits(target, graph.dtype(value(&family[0])), elements)
            };
            if family.len() < 2 || !fit(&|member| member.weight) || !fit(&|member| graph[member.matmul].output) {
                continue;
            }
            family.iter().flat_map(Member::nodes).for_each(|node| siblings.merged[node] = true);
            siblings.families.insert(family[0].matmul, family);
        }
        siblings
    }

    /// Whether no other product is merged with either of these.
    pub fn are_alone(&self, [a, b]: [NodeId; 2]) -> bool {
        let is_the_pair = |family: &Vec<Member>| family.iter().map(|member| member.matmul).eq([a.min(b), a.max(b)]);
        !self.contains(a) && !self.contains(b) || self.families.get(&a.min(b)).is_some_and(is_the_pair)
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.merged[node]
    }
}

impl Lowering<'_> {
    /// At a family's first node, computes every member's result, as columns of one product.
    pub(super) fn add_sibling(&mut self, id: NodeId) -> Result<()> {
        let Some(family) = self.siblings.families.remove(&id) else { return Ok(()) };
        let graph = self.graph;
        let quantized: Option<Vec<_>> =
            family.iter().map(|member| Operands::of(graph, &graph[member.matmul])).collect();
        let merged = match quantized {
            Some(all) => Some(self.quantized_product(&all)?),
            None => self.product_of_floats(&family)?,
        };
        let Some(mut merged) = merged else { return Ok(()) };
        merged = merged.then(|total| total.cast(graph.dtype(family[0].result(graph))));
        let biases = family.iter().map(|member| {
            member.bias.map(|(_, bias)| Ok(self.view(bias)?.as_row_major(&[member.columns]))).transpose()
        });
        let biases = biases.collect::<Result<Vec<_>>>()?;
        if let Some(bias) = self.side_by_side(&family, &biases, &[0]) {
            merged = merged.then(|total| total.binary(Binary::Add, &Expr::load(&bias)));
        }
        self.plan.nodes = family.iter().flat_map(Member::nodes).collect();
        let result = merged.compute(&mut self.plan, None)?;
        for (member, start) in family.iter().zip(starts(&family)) {
            let columns = result.narrowed(result.shape.len() - 1, start, member.columns);
            self.values[member.result(graph).index()] = Some(Value::from(&columns));
        }
        Ok(())
    }

    fn product_of_floats(&mut self, family: &[Member]) -> Result<Option<Value>> {
        let (node, transposes) = (&self.graph[family[0].matmul], family[0].transposes);
        let a = untransposed(self.view(node.inputs[0])?, transposes[0]);
        let weights =
            family.iter().map(|member| Ok(Some(untransposed(self.view(member.weight)?, member.transposes[1]))));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let mut shape = self.graph.dims(node.output).to_vec();
        let last = shape.len() - 1;
        shape[last] = family.iter().map(|member| member.columns).sum();
        // The weights keep the layout that they have, so that joining them is a plain copy.
        let mut order = row_major(shape.len());
        if transposes[1] {
            order.swap(last - 1, last);
        }
        let weight = self.side_by_side(family, &weights, &order);
        Ok(weight.map(|weight| product(&Expr::load(&a), &Expr::load(&weight), &shape)))
    }

    /// The members' constants joined along their last axis, with zeros for a member that has none.
    fn side_by_side(&mut self, family: &[Member], parts: &[Option<View>], order: &[usize]) -> Option<View> {
        let (first, axis) = (parts.iter().flatten().next()?, order.len() - 1);
        let mut shape = first.shape.clone();
        shape[axis] = family.iter().map(|member| member.columns).sum();
        self.plan.assemble(first.dtype, &shape, order, |whole| {
            let place = |(part, start): (&Option<View>, Extent)| {
                part.as_ref().map(|part| (part.clone(), whole.narrowed(axis, start, part.shape[axis])))
            };
            parts.iter().zip(starts(family)).filter_map(place).collect()
        })
    }
}

/// Each member's first column.
fn starts(family: &[Member]) -> impl Iterator<Item = Extent> {
    (0..family.len()).map(|count| family[..count].iter().map(|member| member.columns).sum())
}
