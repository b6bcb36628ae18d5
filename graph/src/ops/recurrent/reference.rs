//! A recurrent layer, one item and one unit at a time.

use super::{Cell, Recurrent, RecurrentOperands};
use crate::error::Result;
use crate::ops::Unary;
use crate::tensor::{Tensor, TensorType, try_filled};

struct Layer<'a> {
    op: &'a Recurrent,
    units: usize,
    weights: Vec<f64>,
    bias: Vec<f64>,
    peepholes: Option<Vec<f64>>,
}

impl Recurrent {
    pub(super) fn reference(&self, operands: RecurrentOperands<&Tensor>, output: TensorType) -> Result<Tensor> {
        let (steps, batch, units) = (operands.x.shape()[0], output.shape[1], output.shape[2]);
        let (weights, bias) = (operands.weights.to_wide()?, operands.bias.to_wide()?);
        let peepholes = operands.peepholes.map(Tensor::to_wide).transpose()?;
        let layer = Layer { op: self, units, weights, bias, peepholes };
        let (x, lengths) = (operands.x.to_wide::<f64>()?, operands.lengths.map(Tensor::to_wide::<i128>).transpose()?);
        let initial = operands.state.into_iter().map(Tensor::to_wide::<f64>).collect::<Result<Vec<_>>>()?;

        let mut results = try_filled(0.0, output.elements())?;
        for item in 0..batch {
            let mut write =
                |row: usize, values: &[f64]| results[(row * batch + item) * units..][..units].copy_from_slice(values);
            let length = lengths.as_ref().map_or(steps, |all| all[item % all.len()].clamp(0, steps as i128) as usize);
            let mut state: Vec<Vec<f64>> = initial.iter().map(|all| all[item * units..][..units].to_vec()).collect();
            for count in 0..length {
                let step = if self.reverse { length - 1 - count } else { count };
                state = layer.step(&x[(step * batch + item) * self.cell.gates() * units..], &state);
                write(step, &state[0]);
            }
            state.iter().zip(steps..).for_each(|(last, row)| write(row, last));
        }
        Tensor::from_wide(output, &results)
    }
}

impl Layer<'_> {
    /// The next state.
    fn step(&self, x: &[f64], state: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let (units, hidden) = (self.units, &state[0][..]);
        let total = |gate: usize, unit: usize| x[gate * units + unit] + self.recurrent(gate, unit, hidden);
        match self.op.cell {
            Cell::Rnn => vec![(0..units).map(|unit| self.activate(0, total(0, unit))).collect()],
            Cell::Gru { linear_before_reset } => {
                let reset: Vec<f64> = (0..units).map(|unit| self.activate(0, total(1, unit))).collect();
                let kept: Vec<f64> = reset.iter().zip(hidden).map(|(reset, hidden)| reset * hidden).collect();
                let next = |unit: usize| {
                    let recurrent = match linear_before_reset {
                        true => reset[unit] * self.recurrent(2, unit, hidden),
                        false => self.recurrent(2, unit, &kept),
                    };
                    let candidate = self.activate(1, x[2 * units + unit] + recurrent);
                    candidate + self.activate(0, total(0, unit)) * (hidden[unit] - candidate)
                };
                vec![(0..units).map(next).collect()]
            }
            Cell::Lstm { input_forget, .. } => {
                let gate = |gate: usize, unit: usize, cell: f64| {
                    let seen = self.peepholes.as_ref().map_or(0.0, |peepholes| peepholes[gate * units + unit] * cell);
                    self.activate(0, total(gate, unit) + seen)
                };
                let next = |(unit, &cell): (usize, &f64)| {
                    let admit = gate(0, unit, cell);
                    let retain = if input_forget { 1.0 - admit } else { gate(2, unit, cell) };
                    let cell = retain * cell + admit * self.activate(1, total(3, unit));
                    (gate(1, unit, cell) * self.op.activations[2].of(cell), cell)
                };
                let (hidden, cell) = state[1].iter().enumerate().map(next).unzip();
                vec![hidden, cell]
            }
        }
    }

    /// One row of the recurrent weights times `state`, with its bias.
    fn recurrent(&self, gate: usize, unit: usize, state: &[f64]) -> f64 {
        let row = gate * self.units + unit;
        self.weights[row * self.units..].iter().zip(state).map(|(weight, x)| weight * x).sum::<f64>() + self.bias[row]
    }

    fn activate(&self, number: usize, x: f64) -> f64 {
        let clipped = self.op.clip.map_or(x, |limit| Unary::Clip { min: -limit, max: limit }.of_float(x));
        self.op.activations[number].of(clipped)
    }
}
