//! A finished plan: each temporary has its place in the arena, and only the weights in use remain.

use abreast_graph::Extent;
use abreast_hal::{Error, Result, arena};

use super::{Plan, Step, Storage, Table, Weight, Work};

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
    /// An index into [`Program::tables`].
    Table(usize),
    /// An index into [`Program::blocks`].
    Arena(usize),
}

pub(crate) struct Program {
    pub steps: Vec<Step>,
    pub works: Vec<Work>,
    /// One for each storage.
    pub locations: Vec<Location>,
    pub weights: Vec<Weight>,
    pub tables: Vec<Table>,
    /// The offset and the size of each temporary in the arena.
    pub blocks: Vec<[Extent; 2]>,
    pub arena_bytes: Extent,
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
        let mut tables = Vec::new();
        for (storage, span) in self.storages.into_iter().zip(spans) {
            let Some((first, last)) = span else {
                locations.push(Location::Unused);
                continue;
            };
            if matches!(storage, Storage::Weight(_) | Storage::Scratch { .. }) && storage.bytes() > limit {
                let requested = storage.bytes().estimate() as u64;
                return Err(Error::OverLimit { what: "a tensor size", requested, limit: limit as u64 });
            }
            locations.push(match storage {
                Storage::Fault => Location::Fault,
                Storage::Input { index, .. } => Location::Input(index),
                Storage::Output { index, .. } => Location::Output(index),
                Storage::Weight(weight) => {
                    weights.push(weight);
                    Location::Weight(weights.len() - 1)
                }
                Storage::Table(table) => {
                    tables.push(table);
                    Location::Table(tables.len() - 1)
                }
                Storage::Scratch { bytes, .. } => {
                    blocks.push(arena::Block { bytes, first, last });
                    Location::Arena(blocks.len() - 1)
                }
            });
        }
        let layout = arena::plan(&blocks, ALIGNMENT);
        let blocks = layout.offsets.into_iter().zip(blocks).map(|(offset, block)| [offset, block.bytes]).collect();
        Ok(Program {
            steps: self.steps,
            works: self.works,
            locations,
            weights,
            tables,
            blocks,
            arena_bytes: layout.bytes,
        })
    }
}
