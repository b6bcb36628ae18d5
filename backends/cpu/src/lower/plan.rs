//! Giving each buffer its place: in an argument, in the arena, or among the weights.

use std::sync::Arc;

use abreast_graph::{Strided, ValueId};
use abreast_hal::Result;
use abreast_hal::arena::{self, Block};

use super::Lowering;
use super::view::View;
use crate::graph::Program;
use crate::kernels::Storage;
use crate::memory::CACHE_LINE;
use crate::weights::{self, Weight};

pub enum Buffer {
    Argument(usize),
    Weight(Arc<Weight>),
    Temporary {
        block: Block,
        /// A buffer that this may overwrite, if the given step is the last to use it.
        successor_of: Option<(usize, usize)>,
    },
}

impl Buffer {
    pub fn temporary(bytes: usize) -> Self {
        Self::Temporary { block: Block { bytes, first: usize::MAX, last: 0 }, successor_of: None }
    }

    pub fn extend_life(&mut self, first: usize, last: usize) {
        if let Self::Temporary { block, .. } = self {
            (block.first, block.last) = (block.first.min(first), block.last.max(last));
        }
    }
}

impl Lowering<'_> {
    pub fn add_buffer(&mut self, buffer: Buffer) -> usize {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    /// Lets `result` take the memory of `operand`, which has the same layout, if that is not needed
    /// after the next step. That step reads each element of it, if at all, before writing it.
    pub fn may_overwrite(&mut self, result: &View, operand: &View) {
        if let Buffer::Temporary { successor_of, .. } = &mut self.buffers[result.buffer]
            && operand.layout.offset == 0
        {
            *successor_of = Some((operand.buffer, self.steps.len()));
        }
    }

    /// Puts one of the graph's outputs in its argument: if possible, by computing it there.
    pub fn deliver(&mut self, output: ValueId, argument: usize) {
        let ty = self.graph.ty(output);
        if ty.elements() == 0 {
            return;
        }
        let view = self.stored(output);
        let view = if view.dtype == ty.dtype { view } else { self.in_own_type(view, ty.dtype) };
        let is_whole = |block: &Block| block.bytes == ty.bytes() && view.layout.is_contiguous();
        match &self.buffers[view.buffer] {
            Buffer::Temporary { block, .. } if is_whole(block) => {
                self.buffers[view.buffer] = Buffer::Argument(argument)
            }
            _ => {
                let buffer = self.add_buffer(Buffer::Argument(argument));
                let target = View { buffer, dtype: ty.dtype, layout: Strided::dense(&ty.shape) };
                self.copy(&[(view, target)]);
            }
        }
    }

    pub fn finish(self) -> Result<Program> {
        let mut blocks: Vec<Block> = Vec::new();
        let mut block_of = vec![None; self.buffers.len()];
        let mut used_weights = Vec::new();
        for (index, buffer) in self.buffers.iter().enumerate() {
            match buffer {
                Buffer::Argument(_) => {}
                Buffer::Weight(weight) => used_weights.push(weight.clone()),
                Buffer::Temporary { block, successor_of } => {
                    let free = successor_of.and_then(|(earlier, step)| {
                        block_of[earlier].filter(|&earlier: &usize| blocks[earlier].last == step)
                    });
                    if let Some(earlier) = free {
                        blocks[earlier].last = block.last;
                    } else {
                        blocks.push(Block { first: block.first.min(block.last), ..*block });
                    }
                    block_of[index] = free.or(Some(blocks.len() - 1));
                }
            }
        }
        let layout = arena::plan(&blocks, CACHE_LINE);
        weights::prepare(self.host, &used_weights)?;

        let storage = |(buffer, block): (&Buffer, Option<usize>)| match buffer {
            Buffer::Argument(index) => Some(Storage::Argument(*index)),
            Buffer::Weight(weight) => weight.address().map(Storage::Fixed),
            Buffer::Temporary { .. } => block.map(|block| Storage::Arena(layout.offsets[block])),
        };
        let buffers = self.buffers.iter().zip(block_of).map(storage).collect::<Option<_>>();
        let scratch_bytes = self.steps.iter().map(|step| step.kernel.scratch_bytes()).max().unwrap_or(0);
        Ok(Program {
            buffers: buffers.expect("every weight was prepared, and every temporary has a block"),
            steps: self.steps,
            tensor_bytes: layout.bytes,
            scratch_bytes: scratch_bytes.next_multiple_of(2 * CACHE_LINE),
            weights: used_weights,
        })
    }
}
