//! Composing the step program around a model's networks.
//!
//! Its outputs are the next tokens, and then the next value of each part of its state.

use abreast_graph::{DataType, Port, Program, Tensor, TensorType, Variable};

use super::inputs::{Column, Input};
use super::nodes::Nodes;
use super::sampling_nodes;
use crate::Result;
use crate::model::{Form, Network, Role};

/// The axis of a cache's tokens.
const LENGTH_AXIS: i64 = -2;

/// With this attribute, GroupQueryAttention keeps only its window of tokens, in a cache that it copies at each step.
/// Here every cache has room for the whole sequence, so that it is updated in place and can go back to any prefix.
const EVICTS_FROM_CACHE: &str = "sliding_window_cache";

/// The step program of a model. `biases` has a row to add to the logits for each kind of suppression.
pub(super) fn compose(form: &Form, biases: Option<&Tensor>) -> Result<Program> {
    let nodes = Nodes::new(if form.takes_speech() { DataType::F32 } else { DataType::I64 });
    // The state is the caches, and then whatever later steps read of the encoder.
    let encoder_roles = [(Role::Encoded, "encoded"), (Role::EncoderMask, "encoder_mask")];
    let caches = form.caches.iter().enumerate().map(|(index, cache)| (Role::Cache(index), cache.name.as_str()));
    let named: Vec<_> = caches.chain(encoder_roles.into_iter().filter(|&(role, _)| form.decoder.takes(role))).collect();
    let state = named.iter().map(|&(role, name)| (role, nodes.input(name, None))).collect();

    let step = Step { nodes: &nodes, form, state };
    let results = match form.has_first_step() {
        true => nodes.branch(nodes.given(Input::IsFirst), || step.first(), || step.later())?,
        false => step.later()?,
    };
    let mut outputs = vec![("tokens".to_owned(), sampling_nodes::next_tokens(&nodes, results[0], biases)?)];
    outputs.extend(named.iter().zip(&results[1..]).map(|((_, name), &next)| (format!("next {name}"), next)));
    Ok(nodes.into_composer().finish(&outputs)?)
}

struct Step<'a> {
    nodes: &'a Nodes,
    form: &'a Form,
    /// What the model's inputs of these roles read.
    state: Vec<(Role, Variable)>,
}

impl Step<'_> {
    /// Runs the encoder, if there is one, and the decoder with no past.
    fn first(&self) -> Result<Vec<Variable>> {
        let (nodes, mut state) = (self.nodes, self.state.clone());
        if let Some(encoder) = &self.form.encoder {
            let given = |role| nodes.given(if role == Role::Mask { Input::SourceMask } else { Input::Source });
            let encoded = call(nodes, encoder, |role, _| Ok(given(role)))?[0];
            let mask = match self.form.takes_speech() {
                true => self.ones_for_each_position(encoded),
                // The cast makes it a result of the step, which stays on its device.
                false => nodes.cast(nodes.given(Input::SourceMask), DataType::Bool)?,
            };
            state.retain(|(role, _)| matches!(role, Role::Cache(_)));
            state.extend([(Role::Encoded, encoded), (Role::EncoderMask, mask)]);
        }
        self.decode(self.form.first_decoder.as_ref().unwrap_or(&self.form.decoder), &state, true)
    }

    fn later(&self) -> Result<Vec<Variable>> {
        self.decode(&self.form.decoder, &self.state, false)
    }

    fn ones_for_each_position(&self, encoded: Variable) -> Variable {
        let shape = self.nodes.node("Shape", &[encoded], &[("end", 2)]);
        self.nodes.apply("Expand", [self.nodes.constant(Tensor::scalar(true)), shape])
    }

    /// Gives the last position's logits `[B, vocabulary]`, and then the next state.
    fn decode(&self, decoder: &Network, state: &[(Role, Variable)], is_first: bool) -> Result<Vec<Variable>> {
        let nodes = self.nodes;
        let held = |wanted: Role| {
            let found = state.iter().find(|(role, _)| *role == wanted).map(|(_, value)| *value);
            found.ok_or_else(|| decoder.refusal("it reads a result of an encoder, which the model lacks"))
        };
        let outputs = call(nodes, decoder, |role, port| match role {
            Role::Cache(index) => self.past(index, held(role)?, is_first),
            Role::Encoded | Role::EncoderMask | Role::Features => held(role),
            Role::HasPast => filled_like(nodes, port, i64::from(!is_first)),
            Role::LogitsToKeep => filled_like(nodes, port, 1),
            Role::Tokens => Ok(nodes.for_each_token(Column::Token)),
            Role::Positions => Ok(nodes.for_each_token(Column::Position)),
            Role::Starts => Ok(nodes.reshape(nodes.for_each_sequence(Column::Start), &[-1])),
            Role::Lengths => Ok(nodes.reshape(self.lengths(), &[-1])),
            Role::CachePositions => Ok(self.cache_positions()),
            Role::Mask => Ok(self.mask()),
        })?;

        let logits = outputs[decoder.logits];
        let has_positions = decoder.program.outputs()[decoder.logits].shape.as_ref().is_none_or(|dims| dims.len() > 2);
        let mut results = vec![if has_positions { nodes.reshape(nodes.last(logits, 1), &[0, -1]) } else { logits }];
        for &(role, _) in &self.state {
            let present = |index: usize| decoder.presents[index].map(|output| outputs[output]);
            let next = match role {
                // A merged decoder's later steps give placeholders for these.
                Role::Cache(index) if self.form.caches[index].is_cross => present(index).filter(|_| is_first),
                Role::Cache(index) if self.form.writes_into_cache => present(index),
                Role::Cache(index) => Some(held(role)?).zip(present(index)).map(|pair| self.write_back(pair)),
                _ => None,
            };
            results.push(next.map_or_else(|| held(role), Ok)?);
        }
        Ok(results)
    }

    /// What the decoder is given of one cache.
    fn past(&self, index: usize, cache: Variable, is_first: bool) -> Result<Variable> {
        let (nodes, description) = (self.nodes, &self.form.caches[index]);
        Ok(match (description.is_cross, self.form.writes_into_cache) {
            (true, _) if is_first => nodes.constant(Tensor::zeros(description.ty(1, 0))?),
            (false, false) => nodes.slice_between(cache, LENGTH_AXIS, nodes.integers(&[0]), self.past_length()),
            _ => cache,
        })
    }

    /// Writes the new tokens of a present, which the decoder has joined to its past, into the cache.
    /// [`InPlaceCache`](super::in_place::InPlaceCache) then has the decoder read them from there.
    fn write_back(&self, (cache, present): (Variable, Variable)) -> Variable {
        let nodes = self.nodes;
        let new = nodes.slice_between(present, LENGTH_AXIS, self.past_length(), nodes.integers(&[i64::MAX]));
        nodes.op("TensorScatter", [cache, new, self.past_length()], LENGTH_AXIS)
    }

    fn past_length(&self) -> Variable {
        self.nodes.extent(self.nodes.given(Input::Past), 0)
    }

    fn new_tokens(&self) -> Variable {
        self.nodes.extent(self.nodes.given(Input::Table), 1)
    }

    /// `[B, 1]`: how much of the cache each sequence takes, with its new tokens.
    fn lengths(&self) -> Variable {
        self.nodes.apply("Add", [self.nodes.for_each_sequence(Column::Start), self.new_tokens()])
    }

    fn cache_positions(&self) -> Variable {
        let nodes = self.nodes;
        let start = nodes.reshape(nodes.slice(nodes.for_each_sequence(Column::Start), 0, 0..1), &[1]);
        nodes.apply("Add", [start, nodes.count_to(self.new_tokens())])
    }

    /// For a decoder that writes into its cache the mask is as wide as that, so that every token's step has one shape.
    fn mask(&self) -> Variable {
        let nodes = self.nodes;
        let own_cache = self.form.caches.iter().position(|cache| !cache.is_cross);
        let width = match own_cache.filter(|_| self.form.writes_into_cache) {
            Some(index) => nodes.extent(self.state[index].1, LENGTH_AXIS),
            None => nodes.apply("Add", [self.past_length(), self.new_tokens()]),
        };
        let positions = nodes.count_to(width);
        let is_filled = nodes.apply("Less", [positions, self.lengths()]);
        if self.form.has_own_lengths {
            return is_filled;
        }
        let is_token = nodes.apply("GreaterOrEqual", [positions, nodes.for_each_sequence(Column::Padding)]);
        nodes.apply("And", [is_token, is_filled])
    }
}

/// Calls a network with a value for each input, converted to the input's element type.
fn call(nodes: &Nodes, network: &Network, value: impl Fn(Role, &Port) -> Result<Variable>) -> Result<Vec<Variable>> {
    let mut inputs = Vec::new();
    for (port, &role) in network.program.inputs().iter().zip(&network.roles) {
        let given = value(role, port)?;
        inputs.push(Some(match port.dtype.filter(|_| !matches!(role, Role::Cache(_))) {
            Some(dtype) => nodes.cast(given, dtype)?,
            None => given,
        }));
    }
    Ok(nodes.call(&network.program, &inputs, &[EVICTS_FROM_CACHE])?)
}

/// A constant of one element, with the rank of an input.
fn filled_like(nodes: &Nodes, port: &Port, value: i64) -> Result<Variable> {
    let ty = TensorType::new(DataType::I64, vec![1; port.shape.as_ref().map_or(0, Vec::len)]);
    Ok(nodes.constant(Tensor::from_wide(ty, &[i128::from(value)])?))
}
