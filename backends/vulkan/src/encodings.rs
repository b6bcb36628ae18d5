//! A stream's command buffers, which its command lists share.
//!
//! Making a command pool and a descriptor pool takes far longer than filling them, and each holds memory. So a list has
//! none of its own. It is encoded when it is submitted, and only a list that repeats keeps its encoding.

use std::sync::{Arc, Weak};

use abreast_hal::Result;

use crate::api::{CommandBuffer, Context};
use crate::encoded::Encoded;
use crate::step::Step;

/// Beyond this many encodings, a list takes the place of the least recently used.
const MOST_KEPT: usize = 128;

pub(crate) struct Recording {
    steps: Arc<Vec<Step>>,
    has_run: bool,
}

impl Recording {
    pub fn new(steps: Vec<Step>) -> Self {
        Self { steps: Arc::new(steps), has_run: false }
    }
}

#[derive(Default)]
pub(crate) struct Encodings {
    entries: Vec<Entry>,
    clock: u64,
}

struct Entry {
    encoded: Encoded,
    /// The steps that it holds. Once their list is dropped, it is never submitted until it has been encoded again.
    steps: Weak<Vec<Step>>,
    /// Whether their list has repeated.
    is_kept: bool,
    last_used: u64,
}

impl Encodings {
    /// The command buffer for a list's next submission.
    pub fn of(&mut self, context: &Arc<Context>, recording: &mut Recording) -> Result<&mut CommandBuffer> {
        let own = self.entries.iter().position(|entry| entry.steps.as_ptr() == Arc::as_ptr(&recording.steps));
        let position = match own {
            Some(position) => position,
            None => self.encode(context, recording)?,
        };
        self.clock += 1;
        let entry = &mut self.entries[position];
        (entry.is_kept, entry.last_used) = (std::mem::replace(&mut recording.has_run, true), self.clock);
        Ok(&mut entry.encoded.commands)
    }

    fn encode(&mut self, context: &Arc<Context>, recording: &Recording) -> Result<usize> {
        let position = match self.reusable() {
            Some(position) => position,
            None => {
                let entry = Entry { encoded: Encoded::new(context)?, steps: Weak::new(), is_kept: false, last_used: 0 };
                self.entries.push(entry);
                self.entries.len() - 1
            }
        };
        let entry = &mut self.entries[position];
        entry.steps = Weak::new();
        entry.encoded.encode(&recording.steps, None)?;
        entry.steps = Arc::downgrade(&recording.steps);
        Ok(position)
    }

    /// An entry that the device has finished with, so that no submission waits for another.
    fn reusable(&self) -> Option<usize> {
        let is_idle = |&position: &usize| self.entries[position].encoded.commands.is_idle();
        let is_free = |&position: &usize| {
            let entry = &self.entries[position];
            !entry.is_kept || entry.steps.strong_count() == 0
        };
        let positions = 0..self.entries.len();
        positions.clone().filter(is_free).find(is_idle).or_else(|| {
            let is_full = self.entries.len() >= MOST_KEPT;
            positions.filter(|_| is_full).min_by_key(|&position| self.entries[position].last_used).filter(is_idle)
        })
    }
}
