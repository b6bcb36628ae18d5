//! Weights of 2, 4 or 8 bits, with a scale and perhaps a zero point for each block of a column.
//!
//! A panel holds one block after another. A block has its columns' scales, then their zero points, and then rows of
//! 32-bit words, one for each column. Shifting and masking a word gives a plane: four consecutive codes, one in each
//! byte, which is what a dot product instruction takes.

use std::ops::Range;

use super::float::FloatPanels;
use super::{PANEL_VECTORS, Sums, stream};
use crate::simd::{Format, Isa, Vector};

/// The two sizes of a group: the codes that share one scale of the quantised activations.
pub const SHORT_GROUP: usize = 16;
pub const LONG_GROUP: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Zeros {
    /// One zero point for the whole matrix, as the bits of an `f32`.
    Uniform(u32),
    ForEachBlock(Format),
}

/// The layout of a packed matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockMatrix {
    pub bits: usize,
    pub depth: usize,
    pub columns: usize,
    /// Codes in a block, which is stored padded to whole groups.
    pub block: usize,
    pub scales: Format,
    pub zeros: Zeros,
    /// Columns in a panel.
    pub width: usize,
}

/// Some columns' codes, scales or zero points, as a model stores them: each column's in a row of bytes.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
}

impl BlockMatrix {
    pub fn panel_width(isa: Isa) -> usize {
        PANEL_VECTORS * isa.lanes()
    }

    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// The size of group that needs the least padding.
    pub fn group(&self) -> usize {
        if self.block.div_ceil(SHORT_GROUP).is_multiple_of(2) { LONG_GROUP } else { SHORT_GROUP }
    }

    pub fn groups_per_block(&self) -> usize {
        self.block.div_ceil(self.group())
    }

    /// Where a block's zero points start.
    #[inline(always)]
    fn zeros_offset(&self) -> usize {
        self.width * self.scales.size()
    }

    /// Where a block's codes start.
    #[inline(always)]
    pub fn codes_offset(&self) -> usize {
        match self.zeros {
            Zeros::Uniform(_) => self.zeros_offset(),
            Zeros::ForEachBlock(format) => self.zeros_offset() + self.width * format.size(),
        }
    }

    pub fn block_bytes(&self) -> usize {
        self.codes_offset() + self.block.next_multiple_of(SHORT_GROUP) * self.bits / 8 * self.width
    }

    /// # Safety
    /// `block` is one of a panel's.
    #[inline(always)]
    pub unsafe fn scales_of<V: Vector>(&self, block: *const u8) -> Sums<V> {
        // SAFETY: the caller's.
        unsafe { [self.scales.load(block, 0), self.scales.load(block, V::LANES)] }
    }

    /// # Safety
    /// `block` is one of a panel's.
    #[inline(always)]
    pub unsafe fn zeros_of<V: Vector>(&self, block: *const u8) -> Sums<V> {
        let zeros = block.wrapping_add(self.zeros_offset());
        match self.zeros {
            Zeros::Uniform(bits) => [V::splat(f32::from_bits(bits)); PANEL_VECTORS],
            // SAFETY: the caller's.
            Zeros::ForEachBlock(format) => unsafe { [format.load(zeros, 0), format.load(zeros, V::LANES)] },
        }
    }

    /// Packs `count` columns into a panel that is zeroed, and aligned for words.
    pub fn pack_panel(&self, [codes, scales, zeros]: [Columns; 3], count: usize, panel: &mut [u8]) {
        for (index, block) in panel.chunks_exact_mut(self.block_bytes()).enumerate() {
            let (parameters, words) = block.split_at_mut(self.codes_offset());
            let (own_scales, own_zeros) = parameters.split_at_mut(self.zeros_offset());
            scales.copy_values(self.scales, index, count, own_scales);
            if let Zeros::ForEachBlock(format) = self.zeros {
                zeros.copy_values(format, index, count, own_zeros);
            }
            let words = bytemuck::cast_slice_mut::<u8, u32>(words);
            self.transpose_codes(codes, index * self.block..self.depth.min((index + 1) * self.block), count, words);
            match self.bits {
                2 => words.iter_mut().for_each(|word| *word = into_planes::<2>(*word)),
                4 => words.iter_mut().for_each(|word| *word = into_planes::<4>(*word)),
                _ => {}
            }
        }
    }

    /// Writes a range of each column's codes to rows of words, lowest bits first.
    fn transpose_codes(&self, codes: Columns, range: Range<usize>, count: usize, words: &mut [u32]) {
        let (bits, per_word) = (self.bits, 32 / self.bits);
        let is_whole_words = (range.start * bits).is_multiple_of(8) && range.len().is_multiple_of(per_word);
        for column in 0..count {
            let bytes = &codes.bytes[column * codes.stride..][..codes.stride];
            if is_whole_words {
                let whole = bytes[range.start * bits / 8..range.end * bits / 8].as_chunks().0;
                for (row, &word) in whole.iter().enumerate() {
                    words[row * self.width + column] = u32::from_le_bytes(word);
                }
                continue;
            }
            for (index, code) in range.clone().map(|position| code_at(bytes, bits, position)).enumerate() {
                words[index / per_word * self.width + column] |= u32::from(code) << (index % per_word * bits);
            }
        }
    }

    /// The product of one block and as many values as it has codes, before the scales.
    #[inline(always)]
    unsafe fn block_times<V: Vector, const BITS: usize>(
        &self,
        block: *const u8,
        row: *const f32,
        count: usize,
    ) -> Sums<V> {
        // Two sums for each vector halve the chain of dependent additions.
        let mut sums = [[V::zero(); PANEL_VECTORS]; 2];
        // SAFETY: the block has `count` codes, and the row as many values.
        unsafe {
            let (zeros, codes) = (self.zeros_of::<V>(block), block.add(self.codes_offset()));
            let whole_words = count / (32 / BITS);
            for word in 0..whole_words {
                stream(codes.add(word * size_of::<Sums<V>>()), size_of::<Sums<V>>());
                let words = load_words::<V>(codes, word);
                for index in 0..32 / BITS {
                    let value = V::splat(*row.add(word * 32 / BITS + index));
                    for (vector, sum) in sums[index % 2].iter_mut().enumerate() {
                        *sum = (code::<V, BITS>(words[vector], index) - zeros[vector]).mul_add(value, *sum);
                    }
                }
            }
            for index in 0..count % (32 / BITS) {
                let words = load_words::<V>(codes, whole_words);
                let value = V::splat(*row.add(whole_words * 32 / BITS + index));
                for (vector, sum) in sums[0].iter_mut().enumerate() {
                    *sum = (code::<V, BITS>(words[vector], index) - zeros[vector]).mul_add(value, *sum);
                }
            }
        }
        [sums[0][0] + sums[1][0], sums[0][1] + sums[1][1]]
    }

    /// Writes some of a block's rows as `f32`, `stride` elements apart.
    #[inline(always)]
    unsafe fn expand_block<V: Vector, const BITS: usize>(
        &self,
        block: *const u8,
        rows: Range<usize>,
        target: *mut f32,
        stride: usize,
    ) {
        // SAFETY: the block has these rows, and the target has room for them.
        unsafe {
            let (scales, zeros) = (self.scales_of::<V>(block), self.zeros_of::<V>(block));
            let codes = block.add(self.codes_offset());
            for (written, row) in rows.enumerate() {
                let words = load_words::<V>(codes, row / (32 / BITS));
                for vector in 0..PANEL_VECTORS {
                    let weights = (code::<V, BITS>(words[vector], row % (32 / BITS)) - zeros[vector]) * scales[vector];
                    weights.store(target.add(written * stride + vector * V::LANES));
                }
            }
        }
    }
}

/// Evaluates an expression with `$name` as the constant that `$bits` is: 2, 4 or 8.
macro_rules! by_bits {
    ($bits:expr, $name:ident => $body:expr) => {
        match $bits {
            2 => {
                const $name: usize = 2;
                $body
            }
            4 => {
                const $name: usize = 4;
                $body
            }
            _ => {
                const $name: usize = 8;
                $body
            }
        }
    };
}
pub(super) use by_bits;

impl FloatPanels for BlockMatrix {
    const NAME: &str = "quantised matmul";
    const MOST_DIRECT_ROWS: usize = 2;

    fn depth(&self) -> usize {
        self.depth
    }

    fn panel_bytes(&self) -> usize {
        self.blocks() * self.block_bytes()
    }

    #[inline(always)]
    unsafe fn times_row<V: Vector>(&self, mut block: *const u8, row: *const f32) -> Sums<V> {
        let (mut totals, block_bytes) = ([V::zero(); PANEL_VECTORS], self.block_bytes());
        for first in (0..self.depth).step_by(self.block) {
            let count = self.block.min(self.depth - first);
            stream(block, self.codes_offset());
            // SAFETY: the caller's.
            unsafe {
                let sums = by_bits!(self.bits, BITS => self.block_times::<V, BITS>(block, row.add(first), count));
                let scales = self.scales_of::<V>(block);
                totals = [sums[0].mul_add(scales[0], totals[0]), sums[1].mul_add(scales[1], totals[1])];
                block = block.add(block_bytes);
            }
        }
        totals
    }

    #[inline(always)]
    unsafe fn expand<V: Vector>(&self, panel: *const u8, rows: Range<usize>, target: *mut f32, stride: usize) {
        for index in rows.start / self.block..rows.end.div_ceil(self.block) {
            let first = index * self.block;
            let own = rows.start.max(first) - first..(rows.end - first).min(self.block);
            // SAFETY: the caller's.
            unsafe {
                let block = panel.add(index * self.block_bytes());
                let target = target.add((first + own.start - rows.start) * stride);
                by_bits!(self.bits, BITS => self.expand_block::<V, BITS>(block, own, target, stride));
            }
        }
    }
}

impl Columns<'_> {
    /// Copies value number `index` of each of `count` columns. A column with a single value has it for every index.
    fn copy_values(&self, format: Format, index: usize, count: usize, target: &mut [u8]) {
        fn copy<const SIZE: usize>(from: &Columns, index: usize, count: usize, target: &mut [u8]) {
            let (values, stride) = (from.bytes.as_chunks::<SIZE>().0, from.stride / SIZE);
            let index = if stride == 1 { 0 } else { index };
            for (column, value) in target.as_chunks_mut().0[..count].iter_mut().enumerate() {
                *value = values[column * stride + index];
            }
        }
        match format {
            Format::F32 => copy::<4>(self, index, count, target),
            Format::F16 | Format::BF16 => copy::<2>(self, index, count, target),
            Format::U8 => copy::<1>(self, index, count, target),
        }
    }
}

/// One of the codes in a row of bytes that has the lowest bits first.
pub fn code_at(bytes: &[u8], bits: usize, position: usize) -> u8 {
    bytes[position * bits / 8] >> (position * bits % 8) & (u8::MAX >> (8 - bits))
}

/// Moves code `i` of a word from bit `i * BITS` to byte `i % 4` of plane `i / 4`.
#[inline(always)]
fn into_planes<const BITS: usize>(word: u32) -> u32 {
    /// Exchanges the bits under `mask` with those that are `distance` above them.
    fn exchange(word: u32, mask: u32, distance: u32) -> u32 {
        let differences = (word ^ word >> distance) & mask;
        word ^ differences ^ differences << distance
    }
    match BITS {
        2 => exchange(exchange(word, 0x0000_f0f0, 12), 0x00cc_00cc, 6),
        _ => exchange(exchange(word, 0x0000_ff00, 8), 0x00f0_00f0, 4),
    }
}

/// One of a block's rows of words.
///
/// # Safety
/// The block's `codes` have that row.
#[inline(always)]
pub(super) unsafe fn load_words<V: Vector>(codes: *const u8, row: usize) -> Sums<V> {
    // SAFETY: the caller's.
    unsafe {
        let words = codes.cast::<f32>().add(row * PANEL_VECTORS * V::LANES);
        [V::load(words), V::load(words.add(V::LANES))]
    }
}

/// Codes `4 * index` to `4 * index + 3` of each word, one in each byte.
#[inline(always)]
pub(super) fn plane<V: Vector, const BITS: usize>(words: V, index: usize) -> V {
    let mask = u32::from_le_bytes([u8::MAX >> (8 - BITS); 4]);
    words.shift_right(index * BITS).and_bits(V::splat(f32::from_bits(mask)))
}

/// Code number `index` of each word, as `f32`.
#[inline(always)]
fn code<V: Vector, const BITS: usize>(words: V, index: usize) -> V {
    let shifted = words.shift_right(index % 4 * 8 + index / 4 * BITS);
    if V::LANES < 1 << BITS {
        return shifted.and_bits(V::splat(f32::from_bits((1 << BITS) - 1))).integers_to_floats();
    }
    // A permutation ignores an index's high bits, so it masks and converts at once.
    let table: [f32; 16] = std::array::from_fn(|lane| (lane % (1 << BITS)) as f32);
    // SAFETY: no vector has more lanes than the table.
    unsafe { V::load(table.as_ptr()) }.permute(shifted)
}
