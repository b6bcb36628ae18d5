//! Fusing elementwise operators with their neighbours.

use abreast_graph::{Extent, Graph, Node, Op, ValueId};
use abreast_hal::Result;

use super::{Lowering, Value};
use crate::expr::{Expr, Function};
use crate::extents::{agree, shapes_agree};

/// Up to this many results, evaluating a costly operand for each takes less time than a launch.
const FEW: usize = 1 << 16;

pub(super) fn is_elementwise(op: &Op) -> bool {
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Where(_) | Op::Cast(_) | Op::Quantize(_) | Op::Dequantize(_))
}

/// For each node, whether all uses of its result are elementwise, of its shape, and lead to one node,
/// as in `x * sigmoid(x)`. One kernel then evaluates it once for them all.
pub(super) fn find_enclosed(graph: &Graph) -> Vec<bool> {
    let mut ends: Vec<usize> = (0..graph.nodes().len()).collect();
    for (id, node) in graph.nodes().iter().enumerate().rev() {
        let consumers = graph.consumers(node.output);
        let continues = |&consumer: &usize| {
            is_elementwise(&graph[consumer].op)
                && shapes_agree(graph.dims(graph[consumer].output), graph.dims(node.output))
                && ends[consumer] == ends[consumers[0]]
        };
        if !graph.is_output(node.output) && !consumers.is_empty() && consumers.iter().all(continues) {
            ends[id] = ends[consumers[0]];
        }
    }
    ends.into_iter().enumerate().map(|(id, end)| end != id).collect()
}

/// `shape`, with 1 along each axis that all the operands only repeat. A kernel evaluates their result once along those.
fn varying_shape(operands: &[Value], shape: &[Extent]) -> Vec<Extent> {
    let varies = |operand: &Value, axis: usize| {
        let own_axis = (axis + operand.expr.shape.len()).checked_sub(shape.len());
        let own_axis = own_axis.filter(|&axis| !operand.expr.shape[axis].is_always(1));
        own_axis.is_some_and(|axis| operand.producer.is_some() || operand.expr.varies_along(axis))
    };
    let extent = |axis: usize| if operands.iter().any(|it| varies(it, axis)) { shape[axis] } else { Extent::ONE };
    (0..shape.len()).map(extent).collect()
}

impl Lowering<'_> {
    /// A value as an expression that is about to be evaluated at each index of `shape`.
    pub(super) fn repeated(&mut self, id: ValueId, shape: &[Extent]) -> Result<Expr> {
        let expr = self.expr(id)?;
        let count: Extent = shape.iter().product();
        match expr.is_cheap() || agree(count, expr.compacted().elements()) || !count.likely_reaches(FEW + 1) {
            true => Ok(expr),
            false => Ok(Expr::load(&self.view(id)?)),
        }
    }

    /// If a value is dequantised, or widened for readers that take formulas, puts what it comes from in memory in its
    /// place, and gives the expression that reads that.
    pub(super) fn store_narrow(&mut self, id: ValueId) -> Result<Option<Expr>> {
        let graph = self.graph;
        let Some(node) = graph.producer(id) else { return Ok(None) };
        let takes_formulas =
            |&reader: &usize| is_elementwise(&graph[reader].op) || matches!(graph[reader].op, Op::Reduce(_));
        let function = match graph[node].op {
            Op::Dequantize(_) => Function::Dequantize,
            Op::Cast(cast)
                if cast.to.size() > graph.dtype(graph[node].inputs[0]).size()
                    && graph.consumers(id).iter().all(takes_formulas) =>
            {
                Function::Cast(cast)
            }
            _ => return Ok(None),
        };
        if self.value(id)?.expr.as_view().is_some() {
            return Ok(None);
        }
        for &input in graph[node].inputs.iter().filter(|&&input| graph.constant(input).is_none()) {
            self.view(input)?;
        }
        let value = Value { nodes: vec![node], ..self.elementwise(&graph[node], function)? };
        Ok(Some(self.values[id.index()].insert(value).expr.clone()))
    }

    /// A value as an expression that only reads memory, and perhaps [widens](Self::store_narrow) what it reads.
    pub(super) fn stored(&mut self, id: ValueId) -> Result<Expr> {
        self.store_narrow(id)?.map_or_else(|| Ok(Expr::load(&self.view(id)?)), Ok)
    }

    pub(super) fn elementwise(&mut self, node: &Node, function: Function) -> Result<Value> {
        let shape = self.graph.dims(node.output);
        let values = node.inputs.iter().map(|&input| self.value(input)).collect::<Result<Vec<_>>>()?;
        let distinct = varying_shape(&values, shape);
        let mut operands: Vec<Value> = Vec::new();
        for &input in &node.inputs {
            let value = self.value(input)?;
            // A kernel has one epilogue, of its own shape.
            let mut earlier = operands.iter().filter_map(|operand| operand.producer.as_ref());
            let is_rival = value.producer.as_ref().is_some_and(|own| earlier.any(|other| !own.is_same(other)));
            let stays = value.producer.is_some() && shapes_agree(&value.expr.shape, shape) && !is_rival;
            operands.push(if stays { value } else { self.repeated(input, &distinct)?.into() });
        }
        for index in 0..operands.len() {
            let mut others = operands.iter().filter(|other| other.producer.is_none());
            if let Some(producer) = &operands[index].producer
                && others.any(|other| producer.would_stride_through(&other.expr.broadcast_to(shape)))
            {
                operands[index] = self.stored(node.inputs[index])?.into();
            }
        }
        let mut largest_first: Vec<usize> = (0..operands.len()).collect();
        largest_first.sort_by_key(|&index| std::cmp::Reverse(operands[index].expr.terms.len()));
        for index in largest_first {
            if !Expr::fit_together(operands.iter().map(|operand| &operand.expr)) {
                operands[index] = Value::from(&self.view(node.inputs[index])?);
            }
        }
        // Adding −0 leaves a zero's sign as it is.
        match function {
            Function::Quantize { to, .. } if operands.len() == 2 => operands.push(Expr::number(to, -0.0).into()),
            Function::Dequantize if operands.len() == 2 => {
                operands.push(Expr::number(operands[0].expr.dtype(), 0.0).into());
            }
            _ => {}
        }
        let expr = Expr::apply_in(shape, function, &operands.iter().map(|operand| &operand.expr).collect::<Vec<_>>());
        Ok(Value { producer: operands.into_iter().find_map(|operand| operand.producer), ..expr.into() })
    }
}
