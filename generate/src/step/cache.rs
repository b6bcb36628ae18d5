//! The KV cache: its memory on the devices, and the host's record of which tokens it holds.

use std::sync::Arc;

use abreast_graph::{Tensor, Value};
use abreast_scheduler::{Scheduler, State};

use super::inputs::{Input, Source};
use crate::Result;
use crate::model::Form;

/// The least capacity. A smaller cache would save nothing.
const MIN_CAPACITY: usize = 16;

/// A cache is made large enough for this many new tokens, if that many may come. It doubles when it is full.
const RESERVED_TOKENS: usize = 256;

/// Past this length, the models that depend on their cache's capacity change their rotary tables. The keys in the cache
/// were rotated by the others, so they are computed again.
const LONG_CONTEXT: usize = 4096;

/// What the cache holds of one sequence.
#[derive(Clone, Default)]
pub(super) struct Row {
    /// How many positions come before its first token.
    pub padding: usize,
    pub tokens: Vec<u32>,
}

pub(super) struct KvCache {
    pub state: State,
    pub capacity: usize,
    pub rows: Vec<Row>,
    /// What the encoder read, if the state holds its results.
    pub source: Option<Arc<Source>>,
    /// Values that the next step gives in place of the state's, by their inputs' positions.
    replacements: Vec<(usize, Tensor)>,
}

impl KvCache {
    pub fn new(scheduler: &Scheduler, state_size: usize) -> Result<Self> {
        let pairs: Vec<_> = (0..state_size).map(|index| (1 + index, Input::ALL.len() + index)).collect();
        let state = scheduler.state(&pairs)?;
        Ok(Self { state, capacity: 0, rows: Vec::new(), source: None, replacements: Vec::new() })
    }

    /// Makes room for `batch` sequences of `length` tokens, and perhaps for some of the `later` ones that may follow.
    pub fn reserve(&mut self, form: &Form, batch: usize, length: usize, later: usize) -> Result<()> {
        let reserved = if form.depends_on_capacity { length } else { length + later.min(RESERVED_TOKENS) };
        let wanted = form.fixed_capacity.unwrap_or(reserved.next_power_of_two().max(MIN_CAPACITY).min(form.context));
        let has_other_tables =
            form.depends_on_capacity && (wanted < self.capacity || (self.capacity..wanted).contains(&LONG_CONTEXT));
        if batch != self.rows.len() || has_other_tables {
            self.start_anew(form, batch, wanted)
        } else if length <= self.capacity {
            Ok(())
        } else if self.rows.iter().all(|row| row.tokens.is_empty()) {
            self.start_anew(form, batch, wanted)
        } else {
            self.grow(form, wanted)
        }
    }

    /// Gives up its contents and its memory.
    pub fn clear(&mut self) {
        self.state.reset();
        (self.capacity, self.source) = (0, None);
        self.rows.clear();
        self.replacements.clear();
    }

    /// Forgets its tokens, but keeps its memory.
    pub fn forget(&mut self) {
        self.rows.iter_mut().for_each(|row| row.tokens.clear());
    }

    fn start_anew(&mut self, form: &Form, batch: usize, capacity: usize) -> Result<()> {
        self.clear();
        self.replacements = zeros(form, batch, capacity)?;
        (self.capacity, self.rows) = (capacity, vec![Row::default(); batch]);
        Ok(())
    }

    /// The contents go through the host. That is rare, and it spares the devices a plan for a step that grows.
    fn grow(&mut self, form: &Form, capacity: usize) -> Result<()> {
        let mut replacements = Vec::new();
        for (index, cache) in form.caches.iter().enumerate().filter(|(_, cache)| !cache.is_cross) {
            let input = Input::ALL.len() + index;
            let old = self.state.get(input)?.into_tensor()?;
            let ty = cache.ty(self.rows.len(), capacity);
            let position_bytes = ty.shape[ty.rank() - 1] * ty.dtype.size();
            let mut new = Tensor::zeros(ty)?;
            let heads = new.make_mut()?.chunks_mut((capacity * position_bytes).max(1));
            for (head, contents) in heads.zip(old.bytes().chunks((self.capacity * position_bytes).max(1))) {
                head[..contents.len()].copy_from_slice(contents);
            }
            replacements.push((input, new));
        }
        (self.capacity, self.replacements) = (capacity, replacements);
        Ok(())
    }

    /// Sets the inputs of a step that replace values of the state.
    pub fn take_replacements(&mut self, inputs: &mut [Value]) {
        for (position, tensor) in self.replacements.drain(..) {
            inputs[position] = tensor.into();
        }
    }

    /// Sets each of a step's inputs that the state would supply, for a run that has no state.
    pub fn stand_in(&self, form: &Form, inputs: &mut [Value]) -> Result<()> {
        for (position, tensor) in zeros(form, self.rows.len(), self.capacity)? {
            inputs[position] = tensor.into();
        }
        for (position, input) in inputs.iter_mut().enumerate().skip(Input::ALL.len()) {
            if matches!(input, Value::Absent) {
                *input = self.state.get(position)?;
            }
        }
        Ok(())
    }
}

/// An empty cache for each layer's keys and values, by their inputs' positions. Equal ones share the host's memory.
fn zeros(form: &Form, batch: usize, capacity: usize) -> Result<Vec<(usize, Tensor)>> {
    let mut tensors: Vec<(usize, Tensor)> = Vec::new();
    for (index, cache) in form.caches.iter().enumerate().filter(|(_, cache)| !cache.is_cross) {
        let ty = cache.ty(batch, capacity);
        let equal = tensors.last().map(|(_, last)| last.clone()).filter(|last| *last.ty() == ty);
        tensors.push((Input::ALL.len() + index, equal.map_or_else(|| Tensor::zeros(ty), Ok)?));
    }
    Ok(tensors)
}
