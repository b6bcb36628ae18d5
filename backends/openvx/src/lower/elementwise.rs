//! Activations and arithmetic.

use abreast_graph::ops::{Binary, Unary};
use abreast_graph::{Node, Op, ValueId};

use super::{Lowered, Lowering, need};
use crate::dialect::Dialect;
use crate::network::{Kind, TensorId};
use crate::sys::*;

/// Whether a driver computes it by comparing, which NaN fails.
pub(super) fn compares(op: &Op) -> bool {
    matches!(op, Op::Unary(Unary::Relu | Unary::Clip { .. } | Unary::HardSigmoid { .. } | Unary::LeakyRelu { .. }))
}

fn activation(function: i32, a: f32, b: f32) -> Kind {
    Kind::Activation { function, a, b }
}

impl Lowering<'_> {
    pub(super) fn unary(&mut self, node: &Node, op: Unary) -> Lowered {
        let plain = |function| vec![activation(function, 0.0, 0.0)];
        let up_to = |most| activation(VX_NN_ACTIVATION_BRELU, most, 0.0);
        let kinds = match (op, self.dialect) {
            (Unary::Relu, _) => plain(VX_NN_ACTIVATION_RELU),
            (Unary::Sigmoid, _) => plain(VX_NN_ACTIVATION_LOGISTIC),
            (Unary::Abs, _) => plain(VX_NN_ACTIVATION_ABS),
            // MIVisionX never sets the factor of its tanh, and so gives zeros. The NNA's library is a fork of it.
            (Unary::Tanh, Dialect::Amd | Dialect::Nna) => return Err("the driver's tanh gives zeros".into()),
            (Unary::Tanh, _) => vec![activation(VX_NN_ACTIVATION_HYPERBOLIC_TAN, 1.0, 1.0)],
            (Unary::LeakyRelu { alpha }, Dialect::Vivante) => vec![Kind::LeakyRelu(alpha)],
            (Unary::LeakyRelu { alpha }, Dialect::Amd | Dialect::Nna) => {
                vec![activation(AMD_ACTIVATION_LEAKY_RELU, alpha, 0.0)]
            }
            // MIVisionX has none of the rest.
            (_, Dialect::Amd) => Vec::new(),
            (Unary::Sqrt, _) => plain(VX_NN_ACTIVATION_SQRT),
            (Unary::Neg, _) => vec![activation(VX_NN_ACTIVATION_LINEAR, -1.0, 0.0)],
            (Unary::Clip { min: 0.0, max: f32::INFINITY }, _) => plain(VX_NN_ACTIVATION_RELU),
            (Unary::Clip { min: 0.0, max }, _) if max > 0.0 => vec![up_to(max)],
            (Unary::HardSigmoid { alpha, beta }, _) => {
                vec![activation(VX_NN_ACTIVATION_LINEAR, alpha, beta), up_to(1.0)]
            }
            _ => Vec::new(),
        };
        need!(!kinds.is_empty(), "no layer for this {}", op.name());
        let shape = self.shape(node.output);
        let x = self.operand(node.inputs[0], shape)?;
        Ok(kinds.into_iter().fold(x, |x, kind| self.layer(kind, &[x], shape)))
    }

    pub(super) fn binary(&mut self, node: &Node, op: Binary) -> Lowered<(ValueId, TensorId)> {
        let shape = self.shape(node.output);
        if op == Binary::Mul && node.inputs[0] == node.inputs[1] && self.dialect != Dialect::Amd {
            let x = self.operand(node.inputs[0], shape)?;
            return Ok((node.output, self.layer(activation(VX_NN_ACTIVATION_SQUARE, 0.0, 0.0), &[x], shape)));
        }
        // Vivante's driver takes a sum of one tensor with itself for that tensor.
        if op == Binary::Add && node.inputs[0] == node.inputs[1] && self.dialect != Dialect::Amd {
            let x = self.operand(node.inputs[0], shape)?;
            return Ok((node.output, self.layer(activation(VX_NN_ACTIVATION_LINEAR, 2.0, 0.0), &[x], shape)));
        }
        if let Some(normalized) = self.batch_norm(node).transpose() {
            return normalized;
        }
        let kind = match op {
            Binary::Add => Kind::Add,
            Binary::Sub => Kind::Subtract,
            Binary::Mul => Kind::Multiply,
            Binary::Div if self.is_vivante() => {
                // The driver stops at the first zero, and leaves every later quotient as zero.
                let divisors = self.graph.constant(node.inputs[1]).and_then(|constant| constant.tensor().ok());
                let divisors = divisors.and_then(|tensor| tensor.to_wide::<f64>().ok());
                need!(divisors.is_some_and(|all| !all.contains(&0.0)), "the divisor must be a constant with no zero");
                Kind::Divide
            }
            other => return Err(format!("no layer for {}", other.name())),
        };
        let cancels = node.inputs[0] == node.inputs[1] && matches!(op, Binary::Sub | Binary::Div);
        need!(!cancels, "the driver can lose the second use of an operand");
        let aligned = |value: ValueId| [&vec![1; shape.len() - self.shape(value).len()], self.shape(value)].concat();
        let mut operands = [0, 1].map(|position| (node.inputs[position], aligned(node.inputs[position])));
        // The standard lets only the second operand broadcast.
        if operands[0].1 != shape && matches!(op, Binary::Add | Binary::Mul) {
            operands.reverse();
        }
        need!(operands[0].1 == shape || self.is_vivante(), "only the second operand may broadcast");
        let [a, b] = operands.map(|(value, shape)| self.operand(value, &shape));
        Ok((node.output, self.layer(kind, &[a?, b?], shape)))
    }

    /// A scale and then a shift for each channel, as one layer.
    fn batch_norm(&mut self, node: &Node) -> Lowered<Option<(ValueId, TensorId)>> {
        let shape = self.shape(node.output);
        let is_scaling = self.is_vivante() && node.op == Op::Binary(Binary::Mul) && shape.len() == 4;
        let scale = self.graph.constant(node.inputs[1]).filter(|scale| is_scaling && self.lies_along(scale, shape, 1));
        let Some(scale) = scale.filter(|_| self.shape(node.inputs[0]) == shape) else { return Ok(None) };
        let Some((result, shift)) = self.take_bias(node, 1) else { return Ok(None) };
        let mut operands = vec![self.operand(node.inputs[0], shape)?];
        for (given, default) in [(None, 0.0), (None, 1.0), (Some(scale), 1.0), (Some(shift), 0.0)] {
            operands.push(self.per_channel(given, shape[1], default)?);
        }
        Ok(Some((result, self.layer(Kind::BatchNorm, &operands, shape))))
    }
}
