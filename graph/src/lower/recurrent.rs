//! RNN, GRU and LSTM, unrolled over the bound sequence length.

use super::index::reverse_each;
use super::prelude::*;
use super::slice::{pieces, strided};
use crate::limits::MAX_VALUES;

/// One direction of a layer.
struct Direction<'a> {
    node: &'a Call<'a>,
    number: usize,
    /// `[gates * hidden, hidden]`.
    recurrence: ValueId,
    /// `[gates * hidden]`.
    recurrence_bias: Option<ValueId>,
    hidden: usize,
    activations: Vec<Activation<'a>>,
}

#[derive(Clone, Copy)]
struct Activation<'a> {
    name: &'a str,
    alpha: Option<f32>,
    beta: Option<f32>,
}

/// From one step's projected input `[batch, gates * hidden]` and the state, the next state.
type Cell = fn(&mut Builder, &Direction, ValueId, &[ValueId]) -> Result<Vec<ValueId>>;

pub(super) fn rnn(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    layer(b, node, &["Tanh"], 1, |b, direction, input, state| {
        let total = direction.with_recurrence(b, input, state[0])?;
        Ok(vec![direction.activate(b, 0, total)?])
    })
}

pub(super) fn gru(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    layer(b, node, &["Sigmoid", "Tanh"], 1, |b, direction, input, state| {
        let (hidden, previous) = (direction.hidden, state[0]);
        let inputs = pieces(b, input, 1, &[2 * hidden, hidden])?;
        let recurrent = direction.recur(b, previous, 0, 2 * hidden)?;
        let gates = b.add(Binary::Add, &[inputs[0], recurrent])?;
        let gates = direction.activate(b, 0, gates)?;
        let [update, reset] = pieces(b, gates, 1, &[hidden; 2])?[..] else {
            return Err(invalid!("a GRU has two gates"));
        };
        let recurrent = if direction.node.flag("linear_before_reset", false)? {
            let recurrent = direction.recur(b, previous, 2 * hidden, hidden)?;
            b.add(Binary::Mul, &[reset, recurrent])?
        } else {
            let kept = b.add(Binary::Mul, &[reset, previous])?;
            direction.recur(b, kept, 2 * hidden, hidden)?
        };
        let candidate = b.add(Binary::Add, &[inputs[1], recurrent])?;
        let candidate = direction.activate(b, 1, candidate)?;
        let difference = b.add(Binary::Sub, &[previous, candidate])?;
        let kept = b.add(Binary::Mul, &[update, difference])?;
        Ok(vec![b.add(Binary::Add, &[candidate, kept])?])
    })
}

pub(super) fn lstm(b: &mut Builder, node: &Call) -> Result<Vec<ValueId>> {
    layer(b, node, &["Sigmoid", "Tanh", "Tanh"], 2, |b, direction, input, state| {
        let totals = direction.with_recurrence(b, input, state[0])?;
        // In ONNX's order: input, output, forget, cell.
        let totals = pieces(b, totals, 1, &[direction.hidden; 4])?;
        let gate = |b: &mut Builder, number: usize, cell: ValueId| {
            let mut total = totals[number];
            if let Some(peepholes) = direction.own(b, 7)? {
                let peephole = b.narrow(peepholes, 0, number * direction.hidden, direction.hidden)?;
                let seen = b.add(Binary::Mul, &[peephole, cell])?;
                total = b.add(Binary::Add, &[total, seen])?;
            }
            direction.activate(b, 0, total)
        };
        let admit = gate(b, 0, state[1])?;
        let retain = if direction.node.flag("input_forget", false)? {
            let one = b.scalar(b.dtype(admit), 1.0)?;
            b.add(Binary::Sub, &[one, admit])?
        } else {
            gate(b, 2, state[1])?
        };
        let candidate = direction.activate(b, 1, totals[3])?;
        let terms = [b.add(Binary::Mul, &[retain, state[1]])?, b.add(Binary::Mul, &[admit, candidate])?];
        let cell = b.add(Binary::Add, &terms)?;
        let factors = [gate(b, 1, cell)?, direction.activations[2].apply(b, cell)?];
        Ok(vec![b.add(Binary::Mul, &factors)?, cell])
    })
}

/// Gives the outputs of all steps, then each final state.
fn layer(
    b: &mut Builder,
    node: &Call,
    default_activations: &[&str],
    states: usize,
    cell: Cell,
) -> Result<Vec<ValueId>> {
    let batch_first = node.flag("layout", false)?;
    let time_first = |b: &mut Builder, x| if batch_first { b.transpose(x, &[1, 0, 2]) } else { Ok(x) };
    let x = time_first(b, node.input(0)?)?;
    let ([_, batch, _], [count, _, hidden]) = (b.dims_of_rank(x)?, b.dims_of_rank(node.input(2)?)?);
    let (count, hidden) = (count.fix(), hidden.fix());
    let backward: &[bool] = match node.text_or("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(unsupported!("direction {other:?}")),
    };
    ensure!(count == backward.len(), "the weights are for {count} directions, not {}", backward.len());
    let activations = activations(node, &default_activations.repeat(count))?;
    let mut results = vec![Vec::new(); 1 + states];
    for (number, &backward) in backward.iter().enumerate() {
        let activations = activations[number * default_activations.len()..].to_vec();
        let recurrence = b.select(node.input(2)?, 0, number)?;
        let mut direction = Direction { node, number, recurrence, recurrence_bias: None, hidden, activations };
        let mut state = Vec::new();
        for index in 0..states {
            let initial = node.optional(5 + index).map(|initial| time_first(b, initial)).transpose()?;
            state.push(match initial {
                Some(initial) => b.select(initial, 0, number)?,
                None => b.filled(b.dtype(x), &[batch, hidden.into()], 0.0)?,
            });
        }
        let ordered = if backward { reverse(b, node, x)? } else { x };
        let steps = direction.unroll(b, ordered, &mut state, cell)?;
        let steps = if backward { reverse(b, node, steps)? } else { steps };
        results[0].push(b.unsqueeze(steps, 1)?);
        for (list, last) in results[1..].iter_mut().zip(state) {
            list.push(b.unsqueeze(last, 0)?);
        }
    }
    let steps = b.concat(&results[0], 1)?;
    let mut outputs = vec![if batch_first { b.transpose(steps, &[2, 0, 1, 3])? } else { steps }];
    for list in &results[1..] {
        let joined = b.concat(list, 0)?;
        outputs.push(time_first(b, joined)?);
    }
    Ok(outputs)
}

fn reverse(b: &mut Builder, node: &Call, x: ValueId) -> Result<ValueId> {
    let steps = b.symbolic_ty(x).shape[0];
    match node.optional(4) {
        Some(lengths) => reverse_each(b, x, lengths, 0, 1),
        None => strided(b, x, 0, steps.saturating_sub(1), -1, steps),
    }
}

/// The lists of alphas and betas have entries only for the activations that take them.
fn activations<'a>(node: &'a Call, defaults: &[&'a str]) -> Result<Vec<Activation<'a>>> {
    let names: Vec<&str> =
        node.texts("activations")?.map_or(defaults.to_vec(), |names| names.iter().map(String::as_str).collect());
    ensure!(names.len() >= defaults.len(), "the layer needs {} activations", defaults.len());
    let mut alphas = node.floats("activation_alpha")?.unwrap_or_default().iter().copied();
    let mut betas = node.floats("activation_beta")?.unwrap_or_default().iter().copied();
    let each = |name: &'a str| match name.to_lowercase().as_str() {
        "affine" | "scaledtanh" | "hardsigmoid" => Activation { name, alpha: alphas.next(), beta: betas.next() },
        "leakyrelu" | "thresholdedrelu" | "elu" => Activation { name, alpha: alphas.next(), beta: None },
        _ => Activation { name, alpha: None, beta: None },
    };
    Ok(names.into_iter().map(each).collect())
}

impl Direction<'_> {
    /// This direction's part of an optional input.
    fn own(&self, b: &mut Builder, index: usize) -> Result<Option<ValueId>> {
        self.node.optional(index).map(|all| b.select(all, 0, self.number)).transpose()
    }

    /// Runs over `x [steps, batch, inputs]` and gives `[steps, batch, hidden]`.
    fn unroll(&mut self, b: &mut Builder, x: ValueId, state: &mut Vec<ValueId>, cell: Cell) -> Result<ValueId> {
        let [steps, batch, _] = b.dims_of_rank(x)?;
        let steps = steps.fix();
        ensure!(steps < MAX_VALUES, "a layer of {steps} steps has more than {MAX_VALUES} tensors once it is unrolled");
        let weights = b.select(self.node.input(1)?, 0, self.number)?;
        let mut projected = b.matmul(x, weights, false, true)?;
        if let Some(biases) = self.own(b, 3)? {
            let biases = pieces(b, biases, 0, &[b.symbolic_ty(self.recurrence).shape[0]; 2])?;
            projected = b.add(Binary::Add, &[projected, biases[0]])?;
            self.recurrence_bias = Some(biases[1]);
        }
        let lengths = self.node.optional(4).map(|lengths| b.along(lengths, 0, 2)).transpose()?;
        let mut outputs = vec![b.filled(b.dtype(x), &[Extent::ZERO, batch, self.hidden.into()], 0.0)?];
        for step in 0..steps {
            let input = b.select(projected, 0, step)?;
            let mut next = cell(b, self, input, state)?;
            let mut output = next[0];
            if let Some(lengths) = lengths {
                let active = b.with_scalar(Binary::Greater, lengths, step as f64)?;
                output = b.keep_where(active, output, 0.0)?;
                for (new, &old) in next.iter_mut().zip(state.iter()) {
                    *new = b.add(Where, &[active, *new, old])?;
                }
            }
            *state = next;
            outputs.push(b.unsqueeze(output, 0)?);
        }
        b.concat(&outputs, 0)
    }

    /// `state` through some rows of the recurrent weights, with their bias.
    fn recur(&self, b: &mut Builder, state: ValueId, start: usize, rows: usize) -> Result<ValueId> {
        let weights = b.narrow(self.recurrence, 0, start, rows)?;
        let product = b.matmul(state, weights, false, true)?;
        let bias = self.recurrence_bias.map(|bias| b.narrow(bias, 0, start, rows)).transpose()?;
        b.with_optional(Binary::Add, product, bias)
    }

    fn with_recurrence(&self, b: &mut Builder, input: ValueId, state: ValueId) -> Result<ValueId> {
        let recurrent = self.recur(b, state, 0, b.dim(self.recurrence, 0).fix())?;
        b.add(Binary::Add, &[recurrent, input])
    }

    fn activate(&self, b: &mut Builder, number: usize, mut x: ValueId) -> Result<ValueId> {
        if let Some(limit) = self.node.float("clip")? {
            x = b.add(Unary::Clip { min: -limit, max: limit }, &[x])?;
        }
        self.activations[number].apply(b, x)
    }
}

impl Activation<'_> {
    fn apply(self, b: &mut Builder, x: ValueId) -> Result<ValueId> {
        let (alpha, beta) = (|default| self.alpha.unwrap_or(default), |default| self.beta.unwrap_or(default));
        let op = match self.name.to_lowercase().as_str() {
            "sigmoid" => Unary::Sigmoid,
            "tanh" => Unary::Tanh,
            "relu" => Unary::Relu,
            "softplus" => Unary::Softplus,
            "leakyrelu" => Unary::LeakyRelu { alpha: alpha(0.01) },
            "elu" => Unary::Elu { alpha: alpha(1.0) },
            "hardsigmoid" => Unary::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) },
            "softsign" => return super::activation::softsign_of(b, x),
            "affine" => {
                let scaled = b.scaled(x, alpha(1.0).into())?;
                return b.with_scalar(Binary::Add, scaled, beta(0.0).into());
            }
            "scaledtanh" => {
                let scaled = b.scaled(x, beta(1.0).into())?;
                let squashed = b.add(Unary::Tanh, &[scaled])?;
                return b.scaled(squashed, alpha(1.0).into());
            }
            "thresholdedrelu" => {
                let above = b.with_scalar(Binary::Greater, x, alpha(1.0).into())?;
                return b.keep_where(above, x, 0.0);
            }
            _ => return Err(unsupported!("activation {:?}", self.name)),
        };
        b.add(op, &[x])
    }
}
