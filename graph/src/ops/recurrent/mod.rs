//! One direction of an RNN, GRU or LSTM layer.

mod activation;
mod reference;
mod unroll;

pub use self::activation::Activation;
use super::{Operator, check_float, check_for_each_item, check_same_dtype};
use crate::builder::Builder;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueId;
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::{Tensor, TensorType};

/// `(x [T, B, G * H], weights [G * H, H], bias [G * H], hidden [B, H], cell [B, H]?, peepholes [3 * H]?, lengths?)`
/// gives `[T + states, B, H]`: each step's output, then the last hidden state, then an LSTM's last cell state.
///
/// It follows ONNX's equations, with its order of the `G` gates. `x` has already been multiplied by the layer's input
/// weights and had their bias added, since that is a plain product. `weights` and `bias` are the recurrent ones.
///
/// `lengths` is an `I64` vector with one entry for each item or one for all. At a step past its length, an item keeps its
/// state and gives zeros. [`operands`](Self::operands) tells the operands apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrent {
    /// What a step computes.
    pub cell: Cell,
    /// As many as [`Cell::default_activations`] has, in the same roles.
    pub activations: Vec<Activation>,
    /// The greatest magnitude that a gate's activation is given.
    pub clip: Option<f32>,
    /// Whether it goes from the last step to the first. Each output stays at its own step.
    pub reverse: bool,
}

/// The kind of a [`Recurrent`] layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// One gate.
    Rnn,
    /// Three gates: update, reset and candidate.
    Gru {
        /// Whether the reset gate multiplies the candidate's recurrent product, rather than the state before it.
        linear_before_reset: bool,
    },
    /// Four gates: input, output, forget and candidate. It has a `cell` operand.
    Lstm {
        /// Whether the forget gate is one less the input gate.
        input_forget: bool,
        /// Whether there are `peepholes`, by which the first three gates see the cell state.
        has_peepholes: bool,
    },
}

impl Cell {
    /// How many gates it has.
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// How many tensors its state is.
    pub fn states(self) -> usize {
        if matches!(self, Self::Lstm { .. }) { 2 } else { 1 }
    }

    /// ONNX's defaults: for the gates, for the candidate, and for the cell state on its way out.
    pub fn default_activations(self) -> &'static [Activation] {
        match self {
            Self::Rnn => &[Activation::Tanh],
            Self::Gru { .. } => &[Activation::Sigmoid, Activation::Tanh],
            Self::Lstm { .. } => &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh],
        }
    }
}

/// The operands of a [`Recurrent`], by name.
#[derive(Clone, Debug)]
pub struct RecurrentOperands<T> {
    /// Each step's projected input.
    pub x: T,
    /// The recurrent weights.
    pub weights: T,
    /// Their bias.
    pub bias: T,
    /// The hidden state, and then an LSTM's cell state.
    pub state: Vec<T>,
    /// An LSTM's peepholes.
    pub peepholes: Option<T>,
    /// How many steps each item has.
    pub lengths: Option<T>,
}

impl Recurrent {
    /// Names a node's operands, or their types or values.
    pub fn operands<T>(&self, list: impl IntoIterator<Item = T>) -> Result<RecurrentOperands<T>> {
        let mut list = list.into_iter();
        let mut take = |name: &str| list.next().ok_or_else(|| invalid!("the recurrent layer lacks its {name}"));
        let (x, weights, bias) = (take("input")?, take("weights")?, take("bias")?);
        let state = (0..self.cell.states()).map(|_| take("state")).collect::<Result<_>>()?;
        let has_peepholes = matches!(self.cell, Cell::Lstm { has_peepholes: true, .. });
        let peepholes = has_peepholes.then(|| take("peepholes")).transpose()?;
        let lengths = list.next();
        ensure!(list.next().is_none(), "the recurrent layer has an operand after its lengths");
        Ok(RecurrentOperands { x, weights, bias, state, peepholes, lengths })
    }
}

impl Operator for Recurrent {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let RecurrentOperands { x, weights, bias, state, peepholes, lengths } =
            self.operands(inputs.iter().copied())?;
        check_float(x)?;
        check_same_dtype(&inputs[..inputs.len() - usize::from(lengths.is_some())])?;
        let (&[steps, batch, _], &[_, hidden]) = (&x.shape[..], &weights.shape[..]) else {
            return Err(invalid!("a recurrent layer takes three axes and a matrix, not {x} and {weights}"));
        };
        let gates = hidden * self.cell.gates();
        let mut expected: Vec<(_, Vec<Extent>)> =
            vec![(x, vec![steps, batch, gates]), (weights, vec![gates, hidden]), (bias, vec![gates])];
        expected.extend(state.into_iter().map(|state| (state, vec![batch, hidden])));
        expected.extend(peepholes.map(|peepholes| (peepholes, vec![hidden * 3])));
        for (operand, shape) in expected {
            ensure!(operand.shape[..] == shape, "a recurrent layer of {hidden} units takes {shape:?}, not {operand}");
        }
        lengths.map_or(Ok(()), |lengths| check_for_each_item("lengths", lengths, batch))?;
        let count = self.cell.default_activations().len();
        ensure!(self.activations.len() == count, "the layer needs {count} activations");
        Ok(SymbolicType::new(x.dtype, &[steps + self.cell.states(), batch, hidden]))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        self.reference(self.operands(inputs)?, output)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        self.unroll(b, &self.operands(inputs.iter().copied())?).map(Some)
    }
}
