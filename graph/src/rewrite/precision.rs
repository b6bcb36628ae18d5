//! Running an `f32` graph in `f16`.

use std::collections::HashMap;

use crate::builder::Builder;
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::{Graph, Node, ValueId};
use crate::ops::{Binary, Cast, Op, PoolKind, Reduction, Unary};
use crate::tensor::DataType::{self, F16, F32};

/// The graph with its heavy `f32` arithmetic in `f16`. Inputs and outputs keep their types.
///
/// Products, convolutions, attention and embedding tables become `f16`, and what follows them stays
/// so. What easily overflows `f16` is computed in `f32`: squares, powers, exponentials, sums, and
/// products of quantised codes. So is
/// whatever never meets a heavy operator, such as masks and positions. Finite values saturate, so a
/// mask of −3.4e38 becomes −65504 and not −∞.
pub fn to_half_precision(graph: &Graph) -> Result<Graph> {
    let mut pass = Pass { graph, builder: Builder::new(), copies: HashMap::new(), conversions: HashMap::new() };
    pass.builder.allows_half = true;
    for &input in graph.inputs() {
        pass.copies.insert(input, pass.builder.input(graph.ty(input).clone())?);
    }
    let mut outputs = HashMap::new();
    for node in graph.nodes() {
        pass.builder.set_origin(node.origin.clone());
        let result = pass.copy(node).map_err(|error| error.at(node))?;
        pass.copies.insert(node.output, result);
        if graph.is_output(node.output) {
            outputs.insert(node.output, pass.builder.cast(result, graph.ty(node.output).dtype)?);
        }
    }
    pass.builder.finish(&graph.outputs().iter().map(|output| outputs[output]).collect::<Vec<_>>())
}

struct Pass<'a> {
    graph: &'a Graph,
    builder: Builder,
    /// Each value of the old graph, in the type in which it was computed.
    copies: HashMap<ValueId, ValueId>,
    conversions: HashMap<(ValueId, DataType), ValueId>,
}

impl Pass<'_> {
    fn copy(&mut self, node: &Node) -> Result<ValueId> {
        let dtype = self.precision_of(node);
        let mut operands = Vec::with_capacity(node.inputs.len());
        for &input in &node.inputs {
            let copy = match self.graph.constant(input) {
                Some(constant) => self.builder.constant(constant.clone()),
                None => self.copies[&input],
            };
            operands.push(if self.graph.ty(input).dtype == F32 { self.convert(copy, dtype)? } else { copy });
        }
        self.builder.add(node.op.clone(), &operands)
    }

    fn convert(&mut self, value: ValueId, to: DataType) -> Result<ValueId> {
        if let Some(&converted) = self.conversions.get(&(value, to)) {
            return Ok(converted);
        }
        let converted = self.builder.add(Cast { to, saturate: to == F16 }, &[value])?;
        self.conversions.insert((value, to), converted);
        Ok(converted)
    }

    /// The type that the node's `f32` operands take.
    fn precision_of(&self, node: &Node) -> DataType {
        let computed = node
            .inputs
            .iter()
            .filter(|&&input| self.graph.ty(input).dtype == F32)
            .filter_map(|input| self.copies.get(input));
        let types: Vec<DataType> = computed.map(|&copy| self.builder.dtype(copy)).collect();
        let half = match &node.op {
            Op::MatMul(_) | Op::Conv(_) if node.inputs[..2].iter().all(|&input| self.holds_codes(input)) => false,
            Op::MatMul(_) | Op::Conv(_) | Op::ConvTranspose(_) | Op::Attention(_) => true,
            Op::Gather(_) if types.is_empty() => self.graph.ty(node.inputs[0]).rank() > 1,
            Op::Unary(Unary::Exp | Unary::Reciprocal | Unary::Sinh | Unary::Cosh)
            | Op::Binary(Binary::Pow)
            | Op::Cumulative(_) => false,
            Op::Binary(Binary::Mul) if node.inputs[0] == node.inputs[1] => false,
            Op::Reduce(reduce) if matches!(reduce.kind, Reduction::Sum | Reduction::Product) => false,
            Op::Pool(pool) if pool.kind == PoolKind::Sum => false,
            // A residual or a bias joins the `f16` side; a factor or a divisor may be out of its range.
            Op::Binary(Binary::Add | Binary::Sub) | Op::Concat(_) | Op::LayerNorm(_) => types.contains(&F16),
            _ => types.contains(&F16) && !types.contains(&F32),
        };
        if half && !node.inputs.iter().any(|&input| self.underflows(node, input)) { F16 } else { F32 }
    }

    /// Whether a value is quantised codes that are not scaled yet. Sums of their products reach millions.
    fn holds_codes(&self, mut value: ValueId) -> bool {
        loop {
            let Some(node) = self.graph.producer(value).map(|node| &self.graph[node]) else {
                return self.graph.constant(value).is_some_and(constant_holds_codes);
            };
            value = node.inputs[0];
            if !keeps_codes(&node.op) || self.graph.ty(value).dtype.is_integer() {
                return keeps_codes(&node.op);
            }
        }
    }

    /// Whether the operand is a number that `f16` would lose, such as the 1e-12 that guards a division.
    fn underflows(&self, node: &Node, operand: ValueId) -> bool {
        let number = self
            .graph
            .constant(operand)
            .filter(|_| matches!(node.op, Op::Binary(_)))
            .and_then(|constant| constant.scalar());
        number.is_some_and(|number| number != 0.0 && number.abs() < half::f16::MIN_POSITIVE.into())
    }
}

fn keeps_codes(op: &Op) -> bool {
    matches!(op, Op::Cast(_) | Op::Binary(Binary::Sub) | Op::Reshape(_) | Op::Transpose(_))
}

fn constant_holds_codes(constant: &Constant) -> bool {
    let is_whole = |values: Vec<f64>| values.iter().all(|value| value.fract() == 0.0);
    match constant.recipe() {
        _ if constant.ty().dtype.is_integer() => true,
        Some((op, operands)) => keeps_codes(op) && constant_holds_codes(&operands[0]),
        // A small constant was computed at once, and has no recipe.
        None => {
            constant.ty().bytes() <= 1 << 10
                && constant.tensor().and_then(|tensor| tensor.to_wide()).is_ok_and(is_whole)
        }
    }
}
