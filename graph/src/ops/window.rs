//! The sliding window of convolutions and pools.

use super::lanes::for_each_index;
use crate::error::{Result, ensure};
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::TensorType;

/// A window that slides over the axes after batch and channel. Each list has one entry for each.
///
/// At output index `o`, tap `k` reads input index `o * stride + k * dilation - pad_before`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The number of taps.
    pub kernel: Vec<usize>,
    /// The distance between windows.
    pub strides: Vec<usize>,
    /// The distance between taps.
    pub dilations: Vec<usize>,
    /// Padding at the start.
    pub pads_before: Vec<usize>,
    /// Padding at the end.
    pub pads_after: Vec<usize>,
}

impl Window {
    /// A window of this size with no gaps and no padding.
    pub fn new(kernel: &[usize]) -> Self {
        let each = |value| vec![value; kernel.len()];
        Self {
            kernel: kernel.to_vec(),
            strides: each(1),
            dilations: each(1),
            pads_before: each(0),
            pads_after: each(0),
        }
    }

    /// The distance that the window covers on one axis.
    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    /// A window on one axis as one on an image of height 1. Any other stays as it is.
    pub fn planar(&self) -> Self {
        let lifted = |list: &[usize], first: usize| if let [only] = list { vec![first, *only] } else { list.to_vec() };
        Self {
            kernel: lifted(&self.kernel, 1),
            strides: lifted(&self.strides, 1),
            dilations: lifted(&self.dilations, 1),
            pads_before: lifted(&self.pads_before, 0),
            pads_after: lifted(&self.pads_after, 0),
        }
    }

    /// Checks that the window suits `x`, and that arithmetic on its entries can't overflow.
    pub(crate) fn validate(&self, x: &SymbolicType) -> Result<()> {
        let positive = [&self.kernel, &self.strides, &self.dilations];
        let mut lists = positive.into_iter().chain([&self.pads_before, &self.pads_after]);
        let fits =
            |list: &Vec<usize>| list.len() + 2 == x.rank() && list.iter().all(|&entry| entry <= i32::MAX as usize);
        ensure!(x.rank() >= 3 && lists.all(fits), "{self:?} doesn't suit {x}");
        ensure!(positive.iter().all(|list| !list.contains(&0)), "{self:?} has a size or a step of zero");
        TensorType::new(x.dtype, self.kernel.clone()).validate()
    }

    /// The result's shape for `x`, with `channels` channels.
    ///
    /// With `ceil`, a last window that overhangs the padding counts if it starts before the input ends.
    pub(super) fn output_shape(&self, x: &SymbolicType, channels: Extent, ceil: bool) -> Result<Vec<Extent>> {
        self.validate(x)?;
        let mut shape = vec![x.shape[0], channels];
        for (axis, &extent) in x.shape[2..].iter().enumerate() {
            let (stride, end) = (self.strides[axis], extent + self.pads_before[axis]);
            let overhang = if ceil { stride - 1 } else { 0 };
            let room = end + self.pads_after[axis] + overhang - self.span(axis);
            ensure!(room >= 0, "a window of {:?} is larger than {x} with its padding", self.kernel);
            let count = room / stride + 1;
            shape.push(if ceil { count.min(end.div_ceil(stride).max(count - 1)) } else { count });
        }
        Ok(shape)
    }

    /// The input index that `tap` reads on `axis` at output index `at`; it may lie in the padding.
    pub(super) fn reach(&self, axis: usize, at: usize, tap: usize) -> isize {
        (at * self.strides[axis] + tap * self.dilations[axis]) as isize - self.pads_before[axis] as isize
    }

    /// Calls `visit` with each tap's number and the pairs of positions, in one output plane and one
    /// input plane, that it connects.
    pub(super) fn for_each_tap(
        &self,
        input: &[usize],
        output: &[usize],
        mut visit: impl FnMut(usize, &[(usize, usize)]),
    ) {
        let (mut pairs, mut number) = (Vec::new(), 0);
        for_each_index(&self.kernel, |tap| {
            pairs.clear();
            let mut target = 0;
            for_each_index(output, |at| {
                let source = input.iter().enumerate().try_fold(0, |position, (axis, &extent)| {
                    let index = usize::try_from(self.reach(axis, at[axis], tap[axis])).ok()?;
                    (index < extent).then_some(position * extent + index)
                });
                pairs.extend(source.map(|source| (target, source)));
                target += 1;
            });
            visit(number, &pairs);
            number += 1;
        });
    }
}
