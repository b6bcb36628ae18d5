//! Softmax, layer normalisation and reductions.

use abreast_graph::ops::{self, LayerNorm, Reduction, Softmax};
use abreast_graph::{DataType, Node};

use super::Lowering;
use super::view::{View, row_major, with_innermost};
use crate::kernels::normalize::{Normalization, Normalize};
use crate::kernels::reduce::{Fold, Reduce};

impl Lowering<'_> {
    pub fn softmax(&mut self, node: &Node, op: &Softmax) -> View {
        let order = with_innermost(self.view(node.inputs[0]).order(), op.axis);
        let length = self.graph.ty(node.output).shape[op.axis];
        self.normalize(node, Normalization::Softmax { log: op.log }, &order, length)
    }

    pub fn layer_norm(&mut self, node: &Node, op: &LayerNorm) -> View {
        let shape = &self.graph.ty(node.output).shape;
        let order = (op.axis..shape.len()).fold(self.view(node.inputs[0]).order(), with_innermost);
        let [scale, bias] = [1, 2].map(|operand| node.inputs.get(operand).map(|&value| self.dense_place(value)));
        let kind = Normalization::Layer { scale, bias, epsilon: op.epsilon, rms: op.rms };
        self.normalize(node, kind, &order, shape[op.axis..].iter().product())
    }

    /// `order` puts each row of `length` elements innermost.
    fn normalize(&mut self, node: &Node, kind: Normalization, order: &[usize], length: usize) -> View {
        let input = self.view_in(node.inputs[0], order);
        let result = self.allocate(DataType::F32, input.shape(), order);
        let rows = input.layout.elements() / length;
        let (input, output) = (self.place(&input), self.place(&result));
        self.emit(Normalize { machine: self.machine, kind, input, output, rows, length });
        result
    }

    pub fn reduce(&mut self, node: &Node, op: &ops::Reduce) -> Option<View> {
        let (input_shape, shape) = (&self.graph.ty(node.inputs[0]).shape, &self.graph.ty(node.output).shape);
        let mut length: usize = op.axes.iter().map(|&axis| input_shape[axis]).product();
        let (fold, last_fold) = match op.kind {
            Reduction::Sum => (Fold::Sum(1.0), Fold::Sum(1.0)),
            Reduction::Mean => (Fold::Sum(1.0), Fold::Sum(length as f32)),
            Reduction::Max => (Fold::Maximum, Fold::Maximum),
            Reduction::Min => (Fold::Minimum, Fold::Minimum),
            Reduction::Product => return None,
        };

        // The reduced axes must be neighbours in memory: they all join the innermost of them.
        let mut order = self.view(node.inputs[0]).order();
        let is_reduced = |axis: &usize| input_shape[*axis] != shape[*axis];
        let end = order.iter().rposition(is_reduced).map_or(0, |position| position + 1);
        order[..end].sort_by_key(is_reduced);
        let inner: usize = order[end..].iter().map(|&axis| shape[axis]).product();
        let outer = shape.iter().product::<usize>() / inner;

        let input = self.view_in(node.inputs[0], &order);
        let mut input = self.place(&input);
        loop {
            let runs = length.div_ceil(Reduce::run_length(inner));
            let (fold, result) = match runs {
                1 => (last_fold, self.allocate(DataType::F32, shape, &order)),
                _ => (fold, self.allocate(DataType::F32, &[outer, runs, inner], &row_major(3))),
            };
            let output = self.place(&result);
            self.emit(Reduce { machine: self.machine, fold, input, output, outer, length, inner });
            if runs == 1 {
                return Some(result);
            }
            (input, length) = (output, runs);
        }
    }
}
