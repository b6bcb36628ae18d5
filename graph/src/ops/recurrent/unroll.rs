//! A recurrent layer as products and arithmetic for each step. That fixes the number of steps.

use super::{Cell, Recurrent, RecurrentOperands};
use crate::builder::Builder;
use crate::constant::Constant;
use crate::error::{Result, ensure};
use crate::graph::ValueId;
use crate::limits::MAX_VALUES;
use crate::ops::{Binary, Unary, Where};
use crate::symbolic::Extent;

struct Layer<'a> {
    op: &'a Recurrent,
    operands: &'a RecurrentOperands<ValueId>,
    units: Extent,
    /// Unless it is known to be zeros, which is how a model without one is given.
    bias: Option<ValueId>,
}

impl Recurrent {
    pub(super) fn unroll(&self, b: &mut Builder, operands: &RecurrentOperands<ValueId>) -> Result<ValueId> {
        let steps = b.dim(operands.x, 0).fix();
        ensure!(steps < MAX_VALUES, "a layer of {steps} steps has more than {MAX_VALUES} tensors once it is unrolled");
        let known_bias = b.as_constant(operands.bias).map(Constant::tensor).transpose()?;
        let is_zero = known_bias.is_some_and(|bias| bias.bytes().iter().all(|&byte| byte == 0));
        let layer =
            Layer { op: self, operands, units: b.dim(operands.weights, 1), bias: (!is_zero).then_some(operands.bias) };
        let lengths = operands.lengths.map(|lengths| b.along(lengths, 0, 2)).transpose()?;
        let (mut state, mut outputs) = (operands.state.clone(), Vec::new());
        for count in 0..steps {
            let step = if self.reverse { steps - 1 - count } else { count };
            let input = b.select(operands.x, 0, step)?;
            let mut next = match self.cell {
                Cell::Rnn => layer.rnn(b, input, state[0])?,
                Cell::Gru { linear_before_reset } => layer.gru(b, input, state[0], linear_before_reset)?,
                Cell::Lstm { input_forget, .. } => layer.lstm(b, input, &state, input_forget)?,
            };
            let mut output = next[0];
            if let Some(lengths) = lengths {
                let active = b.with_scalar(Binary::Greater, lengths, step as f64)?;
                output = b.keep_where(active, output, 0.0)?;
                for (new, &old) in next.iter_mut().zip(&state) {
                    *new = b.add(Where, &[active, *new, old])?;
                }
            }
            state = next;
            outputs.push(b.unsqueeze(output, 0)?);
        }
        if self.reverse {
            outputs.reverse();
        }
        // The outputs are one part, so that a slice of the result that takes them is that part, and copies nothing.
        let mut parts = if outputs.is_empty() { Vec::new() } else { vec![b.concat(&outputs, 0)?] };
        for last in state {
            parts.push(b.unsqueeze(last, 0)?);
        }
        b.concat(&parts, 0)
    }
}

/// Each kind of cell gives the next state, from one step's input `[B, G * H]`.
impl Layer<'_> {
    fn rnn(&self, b: &mut Builder, input: ValueId, hidden: ValueId) -> Result<Vec<ValueId>> {
        let recurrent = self.recur(b, hidden, 0, 1)?;
        let total = b.add(Binary::Add, &[recurrent, input])?;
        Ok(vec![self.activate(b, 0, total)?])
    }

    fn gru(&self, b: &mut Builder, input: ValueId, hidden: ValueId, linear_before_reset: bool) -> Result<Vec<ValueId>> {
        let terms = [self.gates(b, input, 1, 0, 2)?, self.recur(b, hidden, 0, 2)?];
        let gates = b.add(Binary::Add, &terms)?;
        let gates = self.activate(b, 0, gates)?;
        let (update, reset) = (self.gates(b, gates, 1, 0, 1)?, self.gates(b, gates, 1, 1, 1)?);
        let recurrent = if linear_before_reset {
            let recurrent = self.recur(b, hidden, 2, 1)?;
            b.add(Binary::Mul, &[reset, recurrent])?
        } else {
            let kept = b.add(Binary::Mul, &[reset, hidden])?;
            self.recur(b, kept, 2, 1)?
        };
        let terms = [self.gates(b, input, 1, 2, 1)?, recurrent];
        let candidate = b.add(Binary::Add, &terms)?;
        let candidate = self.activate(b, 1, candidate)?;
        let difference = b.add(Binary::Sub, &[hidden, candidate])?;
        let kept = b.add(Binary::Mul, &[update, difference])?;
        Ok(vec![b.add(Binary::Add, &[candidate, kept])?])
    }

    fn lstm(&self, b: &mut Builder, input: ValueId, state: &[ValueId], input_forget: bool) -> Result<Vec<ValueId>> {
        let recurrent = self.recur(b, state[0], 0, 4)?;
        let totals = b.add(Binary::Add, &[recurrent, input])?;
        let gate = |b: &mut Builder, number: usize, cell: ValueId| {
            let mut total = self.gates(b, totals, 1, number, 1)?;
            if let Some(peepholes) = self.operands.peepholes {
                let peephole = self.gates(b, peepholes, 0, number, 1)?;
                let seen = b.add(Binary::Mul, &[peephole, cell])?;
                total = b.add(Binary::Add, &[total, seen])?;
            }
            self.activate(b, 0, total)
        };
        let admit = gate(b, 0, state[1])?;
        let retain = if input_forget {
            let one = b.scalar(b.dtype(admit), 1.0)?;
            b.add(Binary::Sub, &[one, admit])?
        } else {
            gate(b, 2, state[1])?
        };
        let candidate = self.gates(b, totals, 1, 3, 1)?;
        let candidate = self.activate(b, 1, candidate)?;
        let terms = [b.add(Binary::Mul, &[retain, state[1]])?, b.add(Binary::Mul, &[admit, candidate])?];
        let cell = b.add(Binary::Add, &terms)?;
        let factors = [gate(b, 1, cell)?, self.op.activations[2].apply(b, cell)?];
        Ok(vec![b.add(Binary::Mul, &factors)?, cell])
    }

    /// The part of `x` along `axis` that belongs to `count` gates from the `first`.
    fn gates(&self, b: &mut Builder, x: ValueId, axis: usize, first: usize, count: usize) -> Result<ValueId> {
        b.narrow(x, axis, self.units * first, self.units * count)
    }

    /// `state` through the recurrent weights of some gates, with their bias.
    fn recur(&self, b: &mut Builder, state: ValueId, first: usize, count: usize) -> Result<ValueId> {
        let weights = self.gates(b, self.operands.weights, 0, first, count)?;
        let product = b.matmul(state, weights, false, true)?;
        let bias = self.bias.map(|bias| self.gates(b, bias, 0, first, count)).transpose()?;
        b.with_optional(Binary::Add, product, bias)
    }

    fn activate(&self, b: &mut Builder, number: usize, x: ValueId) -> Result<ValueId> {
        let x = self.op.clip.map_or(Ok(x), |limit| b.add(Unary::Clip { min: -limit, max: limit }, &[x]))?;
        self.op.activations[number].apply(b, x)
    }
}
