//! The memory that steps use, before it is known where that lies.

use abreast_graph::Extent;
use abreast_hal::arena::Block;

pub enum Buffer {
    Argument(usize),
    /// A position among the graph's weights.
    Weight(usize),
    Temporary {
        block: Block<Extent>,
        /// A buffer that this may overwrite, if the given step is the last to use it.
        successor_of: Option<(usize, usize)>,
    },
    /// An earlier buffer from a symbolic offset on. With these, a kernel's places are the same in every instance.
    Tail {
        whole: usize,
        byte: Extent,
    },
}

impl Buffer {
    pub fn temporary(bytes: Extent) -> Self {
        Self::Temporary { block: Block { bytes, first: usize::MAX, last: 0 }, successor_of: None }
    }

    pub fn extend_life(&mut self, first: usize, last: usize) {
        if let Self::Temporary { block, .. } = self {
            (block.first, block.last) = (block.first.min(first), block.last.max(last));
        }
    }
}
