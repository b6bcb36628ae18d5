//! A product's left operand, quantised to 8 bits with a scale for each group of a row.
//!
//! Rows are kept in bands of as many as the product's tile has. A band holds one group after another: first each row's
//! values, and then each row's [`Factors`]. So a tile reads its band as one stream.

use super::blocks::{BlockMatrix, LONG_GROUP, SHORT_GROUP};
use crate::kernels::{Frame, Kernel, Machine, Outcome, Place, STREAMED, share};
use crate::simd::{Vector, vectorized};

/// What turns a group's integer dot product into a float: `dot * scale + offset`, before the weights' own scale.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Factors {
    pub scale: f32,
    /// Accounts for the weights' zero point. If they have one for each block, this is still to be multiplied by it.
    pub offset: f32,
}

/// How rows are quantised. Products whose weights agree on this can share the result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Grouping {
    depth: usize,
    block: usize,
    pub group: usize,
    /// Groups in a row, with those that only pad its last block.
    pub groups: usize,
    /// The zero point that the offsets are for, as the bits of an `f32`.
    zero: u32,
}

impl Grouping {
    pub fn new(matrix: &BlockMatrix, zero: f32) -> Self {
        let groups = matrix.blocks() * matrix.groups_per_block();
        Self { depth: matrix.depth, block: matrix.block, group: matrix.group(), groups, zero: zero.to_bits() }
    }

    pub fn row_bytes(&self) -> usize {
        self.groups * (self.group + size_of::<Factors>())
    }
}

pub struct QuantizeRows {
    pub machine: Machine,
    pub grouping: Grouping,
    pub source: Place,
    /// Elements from one row of the source to the next.
    pub stride: usize,
    pub rows: usize,
    /// The rows with those that fill up the last tile, which are written as zeros.
    pub padded_rows: usize,
    pub band: usize,
    pub target: Place,
}

impl Kernel for QuantizeRows {
    fn name(&self) -> &'static str {
        "quantise rows"
    }

    fn tasks(&self) -> usize {
        self.machine.tasks_for(self.rows * self.grouping.depth, STREAMED).min(self.padded_rows / self.band)
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Outcome {
        let bands = share(self.padded_rows / self.band, self.tasks(), task);
        for row in bands.start * self.band..bands.end * self.band {
            // SAFETY: the caller's; tasks write distinct bands.
            unsafe { vectorized!(self.machine.isa, quantize_row(self, frame, row)) };
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn quantize_row<V: Vector>(kernel: &QuantizeRows, frame: &Frame, row: usize) {
    // SAFETY: the caller's.
    unsafe {
        match kernel.grouping.group {
            SHORT_GROUP => quantize_groups::<V, SHORT_GROUP>(kernel, frame, row),
            _ => quantize_groups::<V, LONG_GROUP>(kernel, frame, row),
        }
    }
}

#[inline(always)]
unsafe fn quantize_groups<V: Vector, const GROUP: usize>(kernel: &QuantizeRows, frame: &Frame, row: usize) {
    let &QuantizeRows { grouping, band, .. } = kernel;
    let (depth, within) = (if row < kernel.rows { grouping.depth } else { 0 }, row % band);
    let source = frame.read::<f32>(kernel.source).wrapping_add(row * kernel.stride);
    let mut target = frame.write::<u8>(kernel.target).wrapping_add((row - within) * grouping.row_bytes());
    let (mut block_start, mut first) = (0, 0);
    for _ in 0..grouping.groups {
        let count = depth.min(block_start + grouping.block).saturating_sub(first);
        let mut padded;
        // SAFETY: the row has `count` values from `first` on, and the band has room for all its groups.
        unsafe {
            let mut values = source.wrapping_add(first);
            if count < GROUP {
                padded = [0.0; GROUP];
                padded.iter_mut().take(count).enumerate().for_each(|(index, value)| *value = *values.add(index));
                values = padded.as_ptr();
            }
            let (scale, total) = quantize_group::<V, GROUP>(values, target.add(within * GROUP));
            let factors = Factors { scale, offset: -f32::from_bits(grouping.zero) * total * scale };
            target.add(band * GROUP).cast::<Factors>().add(within).write(factors);
            target = target.add(band * (GROUP + size_of::<Factors>()));
        }
        first += GROUP;
        if first >= block_start + grouping.block {
            block_start += grouping.block;
            first = block_start;
        }
    }
}

/// Writes a group's `i8` values, and returns their scale and their sum. The sum is NaN if any of the group isn't finite.
#[inline(always)]
unsafe fn quantize_group<V: Vector, const GROUP: usize>(values: *const f32, target: *mut u8) -> (f32, f32) {
    /// Adding this rounds a small number to an integer, and leaves that in the sum's low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    /// The least magnitude whose scale has a finite reciprocal.
    const LEAST: f32 = 127.0 * f32::MIN_POSITIVE;
    let (mut greatest, mut total) = (V::splat(LEAST), V::zero());
    // SAFETY: both hold a whole group.
    unsafe {
        for vector in 0..GROUP / V::LANES {
            greatest = greatest.at_least(V::load(values.add(vector * V::LANES)).abs());
        }
        let greatest = greatest.greatest();
        for vector in 0..GROUP / V::LANES {
            let rounded = V::load(values.add(vector * V::LANES)).mul_add(V::splat(127.0 / greatest), V::splat(ROUNDER));
            rounded.store_low_bytes(target.add(vector * V::LANES));
            total = total + (rounded - V::splat(ROUNDER));
        }
        (greatest * 127f32.recip(), total.sum())
    }
}
