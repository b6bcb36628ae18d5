//! Products of a few rows with some consecutive keys or values, which are read where they lie and in their own type.

use super::{Heads, Row};
use crate::kernels::row::for_each_vector;
use crate::simd::{Format, Vector, prefetch};

/// The most keys in a chunk, and the elements from one row's scores to the next.
pub const CHUNK: usize = 64;
/// The keys, or the vectors of a value, that a tile has across.
const ACROSS: usize = 4;

#[derive(Clone, Copy)]
pub struct Chunk {
    first: *const u8,
    format: Format,
    /// Bytes from one key or value to the next.
    step: isize,
    count: usize,
    /// Elements in each.
    length: usize,
    /// Bytes from here to the chunk that is needed next. Each read prefetches the same place in that one.
    ahead: isize,
}

/// Covers `$rows` rows with tiles. For each it evaluates `$body`, as a function of its own, with the tile's `$first` row,
/// its number of rows as the constant `$height`, and a `$copy` of the chunk whose format is a constant.
macro_rules! for_each_tile {
    ($vector:ty, $chunk:expr, $rows:expr, |$copy:ident, $first:ident, $height:ident| $body:expr) => {{
        let (most, mut $first) = (if <$vector>::TILE_VECTORS > 2 { 4 } else { 3 }, 0);
        while $first < $rows {
            // Two tiles of two rows are quicker than one of three and one of one.
            let height = if $rows - $first == most + 1 { most - 1 } else { most.min($rows - $first) };
            match height {
                4 if <$vector>::TILE_VECTORS > 2 => for_each_tile!(@height 4, $vector, $chunk, $copy, $height, $body),
                3 => for_each_tile!(@height 3, $vector, $chunk, $copy, $height, $body),
                2 => for_each_tile!(@height 2, $vector, $chunk, $copy, $height, $body),
                _ => for_each_tile!(@height 1, $vector, $chunk, $copy, $height, $body),
            }
            $first += height;
        }
    }};
    (@height $number:literal, $vector:ty, $chunk:expr, $copy:ident, $height:ident, $body:expr) => {{
        const $height: usize = $number;
        match $chunk.format {
            Format::F16 => for_each_tile!(@format F16, $vector, $chunk, $copy, $body),
            Format::BF16 => for_each_tile!(@format BF16, $vector, $chunk, $copy, $body),
            _ => for_each_tile!(@format F32, $vector, $chunk, $copy, $body),
        }
    }};
    (@format $format:ident, $vector:ty, $chunk:expr, $copy:ident, $body:expr) => {
        <$vector>::outline(#[inline(always)] move || {
            let $copy = Chunk { format: Format::$format, ..$chunk };
            $body
        })
    };
}

impl Chunk {
    #[inline(always)]
    pub fn new(heads: &Heads, first: *const u8, [count, length]: [usize; 2], next: *const u8) -> Self {
        let ahead = next.addr().wrapping_sub(first.addr()) as isize;
        Self { first, format: heads.format, step: heads.row_step(), count, length, ahead }
    }

    #[inline(always)]
    fn row(&self, index: usize) -> *const u8 {
        self.first.wrapping_offset(index as isize * self.step)
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(&self, row: *const u8, column: usize, count: usize) -> V {
        prefetch(row.wrapping_offset(self.ahead).wrapping_add(column * self.format.size()));
        // SAFETY: the caller's columns are in the row.
        unsafe { self.format.load_up_to(row, column, count) }
    }

    /// Writes each row's dot products with these keys.
    ///
    /// # Safety
    /// The keys are valid and as long as the queries, and there is room for [`CHUNK`] scores for each row.
    #[inline(always)]
    pub(super) unsafe fn score<V: Vector>(self, rows: &[Row], scores: *mut f32) {
        for_each_tile!(V, self, rows.len(), |keys, first, ROWS| {
            let queries: [_; ROWS] = std::array::from_fn(|row| rows[first + row].query);
            for key in (0..keys.count.div_ceil(ACROSS)).map(|tile| tile * ACROSS) {
                // SAFETY: the caller's.
                unsafe { keys.score_tile::<V, ROWS>(queries, key, scores.add(first * CHUNK + key)) };
            }
        });
    }

    #[inline(always)]
    unsafe fn score_tile<V: Vector, const ROWS: usize>(
        &self,
        queries: [*const f32; ROWS],
        first: usize,
        scores: *mut f32,
    ) {
        // A last tile that has too few keys repeats one.
        let keys: [_; ACROSS] = std::array::from_fn(|index| self.row((first + index).min(self.count - 1)));
        let mut sums = [[V::zero(); ACROSS]; ROWS];
        // SAFETY: the caller's.
        unsafe {
            for_each_vector!(V, 0..self.length, |at, count| {
                for index in 0..ACROSS {
                    let key = self.load::<V>(keys[index], at, count);
                    for row in 0..ROWS {
                        sums[row][index] = V::load_up_to(queries[row].add(at), count).mul_add(key, sums[row][index]);
                    }
                }
            });
            for (row, &sums) in sums.iter().enumerate() {
                scores.add(row * CHUNK).cast::<[f32; ACROSS]>().write(V::sums(sums));
            }
        }
    }

    /// Adds these values to each row's sum, by its weights.
    ///
    /// # Safety
    /// The values are valid, and each row has [`CHUNK`] weights and a sum as long as a value.
    #[inline(always)]
    pub unsafe fn mix<V: Vector>(self, rows: usize, weights: *const f32, sums: *mut f32) {
        // SAFETY: the caller's.
        for_each_tile!(V, self, rows, |values, first, ROWS| unsafe {
            let (weights, sums) = (weights.add(first * CHUNK), sums.add(first * values.length));
            let whole_tiles = values.length - values.length % (ACROSS * V::LANES);
            for column in (0..whole_tiles).step_by(ACROSS * V::LANES) {
                values.mix_tile::<V, ROWS, ACROSS>(weights, sums, column, V::LANES);
            }
            for_each_vector!(V, whole_tiles..values.length, |column, count| {
                values.mix_tile::<V, ROWS, 1>(weights, sums, column, count)
            });
        });
    }

    /// Each of the tile's vectors has `count` columns.
    #[inline(always)]
    unsafe fn mix_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        weights: *const f32,
        sums: *mut f32,
        column: usize,
        count: usize,
    ) {
        let mut tile = [[V::zero(); VECTORS]; ROWS];
        // SAFETY: the caller's.
        unsafe {
            for index in 0..self.count {
                for vector in 0..VECTORS {
                    let value = self.load::<V>(self.row(index), column + vector * V::LANES, count);
                    for (row, tile) in tile.iter_mut().enumerate() {
                        tile[vector] = value.mul_add(V::splat(*weights.add(row * CHUNK + index)), tile[vector]);
                    }
                }
            }
            for (row, tile) in tile.iter().enumerate() {
                for (vector, &part) in tile.iter().enumerate() {
                    let sum = sums.add(row * self.length + column + vector * V::LANES);
                    (V::load_up_to(sum, count) + part).store_up_to(sum, count);
                }
            }
        }
    }
}
