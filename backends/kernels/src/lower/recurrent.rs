//! Recurrent layers.

use abreast_graph::ops::{Activation, Binary, Recurrent, RecurrentOperands, Unary};
use abreast_graph::{DataType, Extent, Node, ValueId};
use abreast_hal::Result;

use super::{Lowering, Value, handover};
use crate::codegen::Compute;
use crate::expr::{Expr, Function};
use crate::kernels::{self, RecurrentLayer};
use crate::view::row_major;
use crate::{Task, View, task};

impl Lowering<'_> {
    pub(super) fn recurrent(&mut self, node: &Node, op: &Recurrent) -> Result<Value> {
        let operands = op.operands(node.inputs.iter().copied())?;
        let output = self.destination(node, &row_major(3));
        let (steps, batch, units) = (self.graph.dims(operands.x)[0], output.shape[1], output.shape[2]);
        let by_gate = [op.cell.gates().into(), units];

        let all_steps = Expr::extent(DataType::I32, steps);
        let lengths = match operands.lengths {
            Some(lengths) => {
                let positive = Expr::load(&self.view(lengths)?).binary(Binary::Max, &Expr::integer(DataType::I64, 0));
                positive.binary(Binary::Min, &all_steps.cast(DataType::I64)).cast(DataType::I32)
            }
            None => all_steps,
        };
        let lengths = lengths.broadcast_to(&[batch]);
        if operands.peepholes.is_none() {
            let task = self.recurrent_task(op, &operands, &lengths, &output)?;
            if handover::offer(&mut self.plan, output.dtype, Some(Task::Recurrent(Box::new(task))))? {
                return Ok(Value::from(&output));
            }
        }

        let mut load = |id: ValueId| self.view(id).map(|view| Expr::load(&view));
        let argument = Expr::argument(Compute::of(output.dtype).dtype(), &[]);
        let clipped = op.clip.map_or(argument.clone(), |limit| argument.unary(Unary::Clip { min: -limit, max: limit }));
        // ONNX clips what goes into the gates and the candidate, but not the cell state.
        let inputs = [&clipped, &clipped, &argument];
        let layer = RecurrentLayer {
            x: load(operands.x)?.split(2, &by_gate),
            bias: load(operands.bias)?.split(0, &by_gate),
            state: operands.state.iter().map(|&state| load(state)).collect::<Result<_>>()?,
            peepholes: operands.peepholes.map(load).transpose()?.map(|all| all.split(0, &[Extent::from(3), units])),
            weights: self.view(operands.weights)?.split(0, &by_gate),
            lengths,
            activations: op.activations.iter().zip(inputs).map(|(&activation, x)| activate(activation, x)).collect(),
        };
        kernels::recurrent(&mut self.plan, op, &layer, &output);
        Ok(Value::from(&output))
    }

    fn recurrent_task(
        &mut self,
        op: &Recurrent,
        operands: &RecurrentOperands<ValueId>,
        lengths: &Expr,
        output: &View,
    ) -> Result<task::Recurrent> {
        let mut forward = |id: ValueId| self.view(id).map(|view| self.plan.forward(&view));
        Ok(task::Recurrent {
            op: op.clone(),
            x: forward(operands.x)?,
            weights: forward(operands.weights)?.split(0, &[op.cell.gates().into(), output.shape[2]]),
            bias: forward(operands.bias)?,
            state: operands.state.iter().map(|&state| forward(state)).collect::<Result<_>>()?,
            lengths: operands.lengths.map(|_| self.plan.defer(lengths, &[0])),
            output: output.clone(),
        })
    }
}

fn activate(activation: Activation, x: &Expr) -> Expr {
    let number = |value: f32| Expr::number(x.dtype(), value.into());
    match activation {
        Activation::Sigmoid => x.unary(Unary::Sigmoid),
        Activation::Tanh => x.unary(Unary::Tanh),
        Activation::Relu => x.unary(Unary::Relu),
        Activation::Softplus => x.unary(Unary::Softplus),
        Activation::Softsign => x.binary(Binary::Div, &x.unary(Unary::Abs).binary(Binary::Add, &number(1.0))),
        Activation::LeakyRelu { alpha } => x.unary(Unary::LeakyRelu { alpha }),
        Activation::ThresholdedRelu { alpha } => {
            Expr::apply(Function::Where, &[&x.binary(Binary::Greater, &number(alpha)), x, &number(0.0)])
        }
        Activation::Elu { alpha } => x.unary(Unary::Elu { alpha }),
        Activation::HardSigmoid { alpha, beta } => x.unary(Unary::HardSigmoid { alpha, beta }),
        Activation::Affine { alpha, beta } => x.binary(Binary::Mul, &number(alpha)).binary(Binary::Add, &number(beta)),
        Activation::ScaledTanh { alpha, beta } => {
            x.binary(Binary::Mul, &number(beta)).unary(Unary::Tanh).binary(Binary::Mul, &number(alpha))
        }
    }
}
