//! Products with weights, and softmax.

use abreast_graph::ops::{MatMul, Softmax, Transpose};
use abreast_graph::{Node, ValueId};

use super::{Lowered, Lowering, derived, need};
use crate::network::{Kind, TensorId};

impl Lowering<'_> {
    /// Drivers' own matrix products take no floats, so this is a fully connected layer.
    pub(super) fn matmul(&mut self, node: &Node, product: MatMul) -> Lowered<(ValueId, TensorId)> {
        let (weights, shape) = (self.weights(node.inputs[1])?, self.shape(node.output));
        let (_, depth, columns) = product.extents(self.shape(node.inputs[0]), &weights.ty().shape);
        need!(!product.transpose_a, "no transposed first operand");
        need!(weights.ty().elements() == depth * columns, "its weights must be one matrix");
        let by_column = match product.transpose_b {
            true => weights.clone(),
            false => derived(Transpose { perm: vec![1, 0] }, weights, &[depth, columns])?,
        };
        let rows = self.graph.ty(node.output).elements() / columns;
        let (result, bias) =
            self.take_bias(node, shape.len() - 1).map_or((node.output, None), |(result, bias)| (result, Some(bias)));
        let x = self.operand(node.inputs[0], &[rows, depth])?;
        let operands =
            [x, self.tensor(self.stored(&[columns, depth]), Some(by_column)), self.per_channel(bias, columns, 0.0)?];
        Ok((result, self.layer(Kind::FullyConnected, &operands, &[rows, columns])))
    }

    pub(super) fn softmax(&mut self, node: &Node, softmax: Softmax) -> Lowered {
        need!(!softmax.log, "no layer for LogSoftmax");
        let shape = self.shape(node.output);
        let rank = self.stored(shape).len();
        let kind = if softmax.axis + if rank <= 2 { 1 } else { 3 } == rank {
            Kind::Softmax
        } else {
            need!(self.is_vivante(), "the standard softmax has one fixed axis");
            Kind::SoftmaxAlong(softmax.axis)
        };
        let x = self.operand(node.inputs[0], shape)?;
        Ok(self.layer(kind, &[x], shape))
    }
}
