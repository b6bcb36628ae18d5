//! The KV cache: its memory on the devices, and the host's record of which tokens it holds.

use std::sync::Arc;

use abreast_graph::{Tensor, TensorType, Value};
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
}

impl KvCache {
    pub fn new(scheduler: &Scheduler, state_size: usize) -> Result<Self> {
        let pairs: Vec<_> = (0..state_size).map(|index| (1 + index, Input::ALL.len() + index)).collect();
        let state = scheduler.state(&pairs)?;
        Ok(Self { state, capacity: 0, rows: Vec::new(), source: None })
    }

    /// Makes room for `batch` sequences of `length` tokens, and perhaps for some of the `later` ones that may follow.
    pub fn reserve(&mut self, form: &Form, batch: usize, length: usize, later: usize) -> Result<()> {
        let reserved = if form.depends_on_capacity { length } else { length + later.min(RESERVED_TOKENS) };
        let wanted = form.fixed_capacity.unwrap_or(reserved.next_power_of_two().max(MIN_CAPACITY).min(form.context));
        let has_other_tables =
            form.depends_on_capacity && (wanted < self.capacity || (self.capacity..wanted).contains(&LONG_CONTEXT));
        if batch != self.rows.len() || has_other_tables {
            self.clear();
            self.rows = vec![Row::default(); batch];
        }
        if length > self.capacity {
            let resized = own_caches(form, batch, wanted).try_for_each(|(input, ty)| self.state.resize(input, ty));
            resized.inspect_err(|_| self.clear())?;
            self.capacity = wanted;
        }
        Ok(())
    }

    /// Gives up its contents and its memory.
    pub fn clear(&mut self) {
        self.state.reset();
        (self.capacity, self.source) = (0, None);
        self.rows.clear();
    }

    /// Forgets its tokens, but keeps its memory.
    pub fn forget(&mut self) {
        self.rows.iter_mut().for_each(|row| row.tokens.clear());
    }

    /// Sets each of a step's inputs that the state would supply, for a run that has no state.
    pub fn stand_in(&self, form: &Form, inputs: &mut [Value]) -> Result<()> {
        // Equal caches share the host's memory.
        let mut latest: Option<Tensor> = None;
        for (input, ty) in own_caches(form, self.rows.len(), self.capacity) {
            let zeros = latest.filter(|zeros| *zeros.ty() == ty).map_or_else(|| Tensor::zeros(ty), Ok)?;
            (inputs[input], latest) = (zeros.clone().into(), Some(zeros));
        }
        for (position, input) in inputs.iter_mut().enumerate().skip(Input::ALL.len()) {
            if matches!(input, Value::Absent) {
                *input = self.state.get(position)?;
            }
        }
        Ok(())
    }
}

/// The input's position and the type of each cache that holds the decoder's own tokens.
fn own_caches(form: &Form, batch: usize, capacity: usize) -> impl Iterator<Item = (usize, TensorType)> {
    let caches = form.caches.iter().enumerate().filter(|(_, cache)| !cache.is_cross);
    caches.map(move |(index, cache)| (Input::ALL.len() + index, cache.ty(batch, capacity)))
}
