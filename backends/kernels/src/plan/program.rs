//! A finished plan: each temporary has its place in the arena, and only the weights in use remain.

use abreast_hal::{Error, Result, arena};

use super::{Plan, Step, Storage, Weight};

/// Every storage starts at a multiple of this many bytes, which every API accepts for a binding.
pub(crate) const ALIGNMENT: usize = 256;

/// Where a storage is in a run.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    Unused,
    Fault,
    Input(usize),
    Output(usize),
    /// An index into [`Program::weights`].
    Weight(usize),
    Arena {
        offset: usize,
        bytes: usize,
    },
}

pub(crate) struct Program {
    pub steps: Vec<Step>,
    /// One for each storage.
    pub locations: Vec<Location>,
    pub weights: Vec<Weight>,
    pub arena_bytes: usize,
}

impl Plan {
    pub fn finish(self) -> Result<Program> {
        let mut spans = vec![None; self.storages.len()];
        for (index, step) in self.steps.iter().enumerate() {
            for operand in &step.operands {
                spans[operand.storage.0].get_or_insert((index, index)).1 = index;
            }
        }
        let limit = self.target.max_binding_bytes;
        let (mut locations, mut weights, mut blocks) = (Vec::new(), Vec::new(), Vec::new());
        for (storage, span) in self.storages.into_iter().zip(spans) {
            locations.push(match (storage, span) {
                (_, None) => Location::Unused,
                (Storage::Weight(Weight { bytes, .. }) | Storage::Scratch { bytes, .. }, _) if bytes > limit => {
                    return Err(Error::OverLimit {
                        what: "a tensor size",
                        requested: bytes as u64,
                        limit: limit as u64,
                    });
                }
                (Storage::Fault, _) => Location::Fault,
                (Storage::Input { index, .. }, _) => Location::Input(index),
                (Storage::Output { index, .. }, _) => Location::Output(index),
                (Storage::Weight(weight), _) => {
                    weights.push(weight);
                    Location::Weight(weights.len() - 1)
                }
                (Storage::Scratch { bytes, .. }, Some((first, last))) => {
                    blocks.push(arena::Block { bytes, first, last });
                    Location::Arena { offset: 0, bytes }
                }
            });
        }
        let layout = arena::plan(&blocks, ALIGNMENT);
        let offsets = locations.iter_mut().filter_map(|location| match location {
            Location::Arena { offset, .. } => Some(offset),
            _ => None,
        });
        offsets.zip(layout.offsets).for_each(|(offset, planned)| *offset = planned);
        Ok(Program { steps: self.steps, locations, weights, arena_bytes: layout.bytes })
    }
}
