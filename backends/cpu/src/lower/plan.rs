//! Giving each buffer its place: in an argument, in the arena, or among the weights.

use abreast_graph::{Extent, Strided, ValueId};
use abreast_hal::arena::{self, Block};

use super::buffer::Buffer;
use super::view::View;
use super::{Lowered, Lowering};
use crate::kernels::{Base, Place};
use crate::memory::CACHE_LINE;
use crate::program::Template;

impl Lowering<'_> {
    pub fn add_buffer(&mut self, buffer: Buffer) -> usize {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    /// The place that is `bytes` after another.
    pub fn advanced(&mut self, place: Place, bytes: Extent) -> Place {
        match bytes.constant() {
            Some(bytes) => Place { byte: place.byte + bytes, ..place },
            None => Place { buffer: self.add_buffer(Buffer::Tail { whole: place.buffer, byte: bytes }), ..place },
        }
    }

    /// Whether a place is in the same memory as a view.
    pub fn is_within(&self, place: Place, view: &View) -> bool {
        match self.buffers[place.buffer] {
            Buffer::Tail { whole, .. } => self.is_within(Place { buffer: whole, ..place }, view),
            _ => place.buffer == view.buffer,
        }
    }

    /// Lets `result` take the memory of `operand`, which has the same layout, if that is not needed
    /// after the next step. That step reads each element of it, if at all, before writing it.
    pub fn may_overwrite(&mut self, result: &View, operand: &View) {
        if let Buffer::Temporary { successor_of, .. } = &mut self.buffers[result.buffer]
            && operand.layout.offset.is_always(0)
        {
            *successor_of = Some((operand.buffer, self.steps.len()));
        }
    }

    /// Puts one of the graph's outputs in its argument: if possible, by computing it there.
    pub fn deliver(&mut self, output: ValueId, argument: usize) {
        let ty = self.graph.symbolic_ty(output);
        if ty.is_empty() {
            return;
        }
        let view = self.stored(output);
        let view = if view.dtype == ty.dtype { view } else { self.in_own_type(view, ty.dtype) };
        let bytes = view.layout.elements() * ty.dtype.size();
        let is_whole = |block: &Block<Extent>| block.bytes.is_always(bytes) && view.layout.is_contiguous();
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

    pub fn finish(self) -> Lowered {
        let mut blocks: Vec<Block<Extent>> = Vec::new();
        // For each temporary, its position in `blocks`.
        let mut block_of = vec![None; self.buffers.len()];
        for (index, buffer) in self.buffers.iter().enumerate() {
            let Buffer::Temporary { block, successor_of } = buffer else { continue };
            let free = successor_of
                .and_then(|(earlier, step)| block_of[earlier].filter(|&earlier: &usize| blocks[earlier].last == step));
            if let Some(earlier) = free {
                blocks[earlier].last = block.last;
            } else {
                blocks.push(Block { first: block.first.min(block.last), ..*block });
            }
            block_of[index] = free.or(Some(blocks.len() - 1));
        }
        let layout = arena::plan(&blocks, CACHE_LINE);

        let mut buffers: Vec<(Base, Extent)> = Vec::with_capacity(self.buffers.len());
        for (buffer, block) in self.buffers.iter().zip(block_of) {
            buffers.push(match *buffer {
                Buffer::Argument(index) => (Base::Argument(index as u32), Extent::ZERO),
                Buffer::Weight(index) => (Base::Weight(index as u32), Extent::ZERO),
                Buffer::Temporary { .. } => (Base::Arena, layout.offsets[block.expect("every temporary has a block")]),
                Buffer::Tail { whole, byte } => (buffers[whole].0, buffers[whole].1 + byte),
            });
        }
        let template = Template::new(self.steps, buffers, layout.bytes);
        Lowered { template, labels: self.labels, weights: self.weights }
    }
}
