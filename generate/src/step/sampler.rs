//! The host's share of sampling: the settings, and the random numbers.

use abreast_graph::{Tensor, Value};

use super::inputs::{Input, Number};
use crate::Result;
use crate::model::Sampling;

/// The random numbers and settings of one batch.
#[derive(Clone)]
pub(crate) struct Sampler {
    sampling: Sampling,
    /// One for each sequence, so that its tokens don't depend on how the others were batched.
    generators: Vec<fastrand::Rng>,
    numbers: Value,
}

impl Sampler {
    pub fn new(sampling: Sampling, generators: Vec<fastrand::Rng>) -> Self {
        Self { sampling, generators, numbers: Value::Absent }
    }

    fn samples(&self) -> bool {
        self.sampling.temperature >= f32::MIN_POSITIVE && self.sampling.top_k != 1
    }

    fn penalizes(&self) -> bool {
        self.sampling.repetition_penalty != 1.0
    }

    /// Takes new random numbers for each sequence that `needs_them`.
    pub(super) fn draw(&mut self, needs_them: impl Fn(usize) -> bool) -> Result<()> {
        if !self.samples() && !self.penalizes() {
            return Ok(());
        }
        let mut numbers = vec![0.0; self.generators.len() * Number::COUNT];
        for (sequence, row) in numbers.chunks_mut(Number::COUNT).enumerate() {
            row[Number::RepetitionPenalty as usize] = self.sampling.repetition_penalty;
            row[Number::Temperature as usize] = self.sampling.temperature;
            row[Number::TopP as usize] = self.sampling.top_p;
            if needs_them(sequence) {
                row[Number::Uniform as usize..].fill_with(|| self.generators[sequence].f32());
            }
        }
        self.numbers = Tensor::new([self.generators.len(), Number::COUNT], numbers)?.into();
        Ok(())
    }

    /// Sets its inputs of a step. No sequence is empty, or longer than `capacity`.
    pub(super) fn fill(&self, inputs: &mut [Value], sequences: &[Vec<u32>], capacity: usize) -> Result<()> {
        let mut set = |input: Input, value: Value| inputs[input as usize] = value;
        let flag = |is_on: bool| Value::from(Tensor::scalar(is_on));
        set(Input::Numbers, self.numbers.clone());
        set(Input::Samples, flag(self.samples()));
        set(Input::Penalizes, flag(self.penalizes()));
        if self.samples() {
            let top_k = i64::from(i32::try_from(self.sampling.top_k).unwrap_or(0));
            set(Input::HasTopK, flag(top_k > 0));
            set(Input::TopK, Tensor::vector(vec![top_k]).into());
            set(Input::HasTopP, flag(self.sampling.top_p < 1.0));
        }
        if self.penalizes() {
            let mut history = Vec::with_capacity(sequences.len() * capacity);
            for tokens in sequences {
                history.extend(tokens.iter().copied().map(i64::from));
                history.resize(history.len() + capacity - tokens.len(), tokens[0].into());
            }
            set(Input::History, Tensor::new([sequences.len(), capacity], history)?.into());
        }
        Ok(())
    }
}
