//! Padding that repeats a tensor's own elements, which is a gather.

use std::slice;

use abreast_graph::ops::PadMode;

use super::{Frame, Kernel, Outcome, Place};

/// The padding of one axis, in any mode but the constant one.
#[derive(Clone, Copy)]
pub struct Padding {
    pub mode: PadMode,
    pub before: usize,
    pub extent: usize,
    pub after: usize,
}

impl Padding {
    /// For each element along the padded axis, the index that it reads.
    pub fn indices(self) -> impl Iterator<Item = i64> {
        let positions = -(self.before as isize)..(self.extent + self.after) as isize;
        positions.filter_map(move |position| self.mode.source(position, self.extent)).map(|index| index as i64)
    }
}

/// Writes the indices of a padding that differs between instances, and so can't be a weight.
pub struct PadIndices {
    pub padding: Padding,
    pub output: Place,
}

impl Kernel for PadIndices {
    fn name(&self) -> &'static str {
        "indices"
    }

    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, frame: &Frame, _: usize, _: *mut u8) -> Outcome {
        let Padding { before, extent, after, .. } = self.padding;
        // SAFETY: the output has an index for each element along the padded axis.
        let output = unsafe { slice::from_raw_parts_mut(frame.write::<i64>(self.output), before + extent + after) };
        output.iter_mut().zip(self.padding.indices()).for_each(|(target, index)| *target = index);
        Ok(())
    }
}
