//! Attention for a few queries, straight from the rows of keys and values.
//!
//! Keys are taken a chunk at a time, which all of a group's rows use while it is in the first-level cache. If there are
//! too few groups to occupy the threads, each group's keys are split between tasks, and [`Combine`] merges their results.

use std::ops::Range;

use super::{Attention, Heads, Row, Weighing, weigh};
use crate::kernels::row::{for_each_vector, rescale};
use crate::kernels::{Frame, Kernel, Machine, Outcome, Place, share};
use crate::memory::CACHE_LINE;
use crate::simd::{Format, Vector, prefetch, vectorized};

/// The most rows in a group. With more, packing the keys is quicker.
const MOST_ROWS: usize = 16;
/// Keys in a chunk.
const CHUNK: usize = 64;
/// Multiplications in a task that is worth handing to another thread.
const TASK_WORK: usize = 64 * 1024;
/// Keys are split until each thread has this many tasks.
const UNITS_PER_THREAD: usize = 3;
/// The keys, or the vectors of a value, that a tile has across.
const ACROSS: usize = 4;

#[derive(Clone, Copy)]
pub struct Decode {
    attention: Attention,
    /// Into how many parts a group's keys are split.
    splits: usize,
    /// If there are several: for each row of each, its [`Weighing`] and its weighted sum of values.
    partials: Place,
}

impl Decode {
    /// `None` if it doesn't suit these operands.
    pub fn new(attention: Attention, partials: Place) -> Option<Self> {
        let Attention { machine, k, v, batch, groups, keys, .. } = attention;
        let wanted = machine.tasks_for(attention.work(), TASK_WORK).min(UNITS_PER_THREAD * machine.threads);
        let splits = wanted.div_ceil(batch * groups).min(keys.div_ceil(CHUNK));
        let suits = attention.rows() <= MOST_ROWS && k.strides[3] == 1 && v.strides[3] == 1;
        suits.then_some(Self { attention, splits, partials })
    }

    /// The most partial results, each of which takes [`PARTIAL_HEADER`] elements more than a value.
    pub fn most_partials(machine: Machine) -> usize {
        2 * UNITS_PER_THREAD * machine.threads * MOST_ROWS
    }

    /// The step that must follow this one, if any.
    pub fn combine(self) -> Option<Combine> {
        (self.splits > 1).then_some(Combine(self))
    }

    fn units(&self) -> usize {
        self.attention.batch * self.attention.groups * self.splits
    }

    fn partial(&self, frame: &Frame, unit: usize, row: usize) -> (*mut Weighing, *mut f32) {
        let index = unit * self.attention.rows() + row;
        let start = frame.write::<f32>(self.partials).wrapping_add(index * (PARTIAL_HEADER + self.attention.width));
        (start.cast(), start.wrapping_add(PARTIAL_HEADER))
    }
}

/// Elements in a [`Weighing`].
pub const PARTIAL_HEADER: usize = size_of::<Weighing>() / size_of::<f32>();

impl Kernel for Decode {
    fn name(&self) -> &'static str {
        "attention of few queries"
    }

    fn tasks(&self) -> usize {
        self.attention.machine.tasks_for(self.attention.work(), TASK_WORK).min(self.units())
    }

    fn scratch_bytes(&self) -> usize {
        self.attention.rows() * (CHUNK + self.attention.width) * size_of::<f32>()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Outcome {
        for unit in share(self.units(), self.tasks(), task) {
            // SAFETY: the caller's; units write distinct results.
            unsafe { vectorized!(self.attention.machine.isa, attend(self, frame, unit, scratch.cast())) };
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn attend<V: Vector>(kernel: &Decode, frame: &Frame, unit: usize, scores: *mut f32) {
    let attention = &kernel.attention;
    let (&Attention { k, v, groups, depth, width, .. }, count) = (attention, attention.rows());
    let (item, group) = (unit / kernel.splits / groups, unit / kernel.splits % groups);
    let (mut rows, mut weighings) = ([Row::NONE; MOST_ROWS], [Weighing::EMPTY; MOST_ROWS]);
    // SAFETY: the extents are those of the operands. The scratch area has a chunk of scores and a sum for each row.
    unsafe {
        for (index, row) in rows[..count].iter_mut().enumerate() {
            *row = attention.row(frame, item, group, index);
        }
        let (rows, sums) = (&rows[..count], scores.add(count * CHUNK));
        sums.write_bytes(0, count * width);
        let seen = attention.seen_by_any(frame, item, &(0..count));
        let own = share(seen.len(), kernel.splits, unit % kernel.splits);
        for first in own.clone().step_by(CHUNK) {
            let held = seen.start + first..seen.start + own.end.min(first + CHUNK);
            let chunk_of = |heads: Heads, length| Chunk {
                first: heads.row(frame, item, group, held.start),
                format: heads.format,
                step: heads.row_step(),
                count: held.len(),
                length,
            };
            let (keys, values) = (chunk_of(k, depth), chunk_of(v, width));
            keys.score::<V>(rows, scores, &values);
            for (index, (row, so_far)) in rows.iter().zip(&mut weighings).enumerate() {
                let (scores, sum) = (scores.add(index * CHUNK), sums.add(index * width));
                let greatest = attention.score::<V>(row, scores, &held).max(so_far.greatest);
                if greatest != so_far.greatest {
                    rescale::<V>(sum, sum, width, [0.0, so_far.factor_for(greatest), 0.0]);
                }
                *so_far = so_far.merge(weigh::<V>(row, scores, &held, greatest));
            }
            let next_keys = Chunk { first: keys.row(keys.count), ..keys };
            values.mix::<V>(count, scores, sums, &next_keys);
        }

        for (index, (row, weighing)) in rows.iter().zip(weighings).enumerate() {
            if kernel.splits == 1 {
                let result = frame.write::<f32>(attention.output).add(row.output_offset);
                result.copy_from_nonoverlapping(sums.add(index * width), width);
                attention.normalize::<V>(row, weighing, result);
            } else {
                let (header, sum) = kernel.partial(frame, unit, index);
                header.write(weighing);
                sum.copy_from_nonoverlapping(sums.add(index * width), width);
            }
        }
    }
}

/// Some consecutive keys or values.
#[derive(Clone, Copy)]
struct Chunk {
    first: *const u8,
    format: Format,
    /// Bytes from one to the next.
    step: isize,
    count: usize,
    /// Elements in each.
    length: usize,
}

/// Evaluates an expression, as a function of its own, with `$name` as a copy of a chunk whose format is a constant.
macro_rules! by_format {
    ($vector:ty, $chunk:expr, $name:ident => $body:expr) => {
        by_format!(@among [F32, F16], $vector, $chunk, $name => $body)
    };
    (@among [$($format:ident),+], $vector:ty, $chunk:expr, $name:ident => $body:expr) => {
        <$vector>::outline(#[inline(always)] || match $chunk.format {
            $(Format::$format => {
                let $name = Chunk { format: Format::$format, ..*$chunk };
                $body
            })+
            _ => {
                let $name = Chunk { format: Format::BF16, ..*$chunk };
                $body
            }
        })
    };
}

impl Chunk {
    #[inline(always)]
    fn row(&self, index: usize) -> *const u8 {
        self.first.wrapping_offset(index as isize * self.step)
    }

    #[inline(always)]
    fn prefetch_row(&self, index: usize) {
        for line in 0..(self.length * self.format.size()).div_ceil(CACHE_LINE) {
            prefetch(self.row(index).wrapping_add(line * CACHE_LINE));
        }
    }

    /// Writes each row's dot products with these keys, [`CHUNK`] elements apart, and meanwhile fetches `upcoming`.
    #[inline(always)]
    unsafe fn score<V: Vector>(&self, rows: &[Row], scores: *mut f32, upcoming: &Chunk) {
        // SAFETY: the caller's. A row of scores has room for whole tiles.
        by_format!(V, self, keys => unsafe {
            for first in (0..keys.count).step_by(ACROSS) {
                (first..first + ACROSS).for_each(|index| upcoming.prefetch_row(index));
                for (pair, rows) in rows.chunks(2).enumerate() {
                    let scores = scores.add(2 * pair * CHUNK + first);
                    match rows {
                        [upper, lower] => keys.score_tile::<V, 2>([upper.query, lower.query], first, scores),
                        _ => keys.score_tile::<V, 1>([rows[0].query], first, scores),
                    }
                }
            }
        })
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
                for (index, &key) in keys.iter().enumerate() {
                    let key = self.format.load_up_to::<V>(key, at, count);
                    for (sums, query) in sums.iter_mut().zip(queries) {
                        sums[index] = V::load_up_to(query.add(at), count).mul_add(key, sums[index]);
                    }
                }
            });
            for (row, sums) in sums.into_iter().enumerate() {
                scores.add(row * CHUNK).cast::<[f32; ACROSS]>().write(V::sums(sums));
            }
        }
    }

    /// Adds these values to each row's sum, by its weights, and meanwhile fetches `upcoming`.
    #[inline(always)]
    unsafe fn mix<V: Vector>(&self, rows: usize, weights: *const f32, sums: *mut f32, upcoming: &Chunk) {
        // SAFETY: the caller's.
        by_format!(V, self, values => unsafe {
            let mut upcoming = Some(upcoming);
            for row in (0..rows).step_by(2) {
                let (weights, sums) = (weights.add(row * CHUNK), sums.add(row * values.length));
                match rows - row {
                    1 => values.mix_rows::<V, 1>(weights, sums, &mut upcoming),
                    _ => values.mix_rows::<V, 2>(weights, sums, &mut upcoming),
                }
            }
        })
    }

    #[inline(always)]
    unsafe fn mix_rows<V: Vector, const ROWS: usize>(
        &self,
        weights: *const f32,
        sums: *mut f32,
        upcoming: &mut Option<&Chunk>,
    ) {
        let whole_tiles = self.length - self.length % (ACROSS * V::LANES);
        // SAFETY: the caller's.
        unsafe {
            for column in (0..whole_tiles).step_by(ACROSS * V::LANES) {
                self.mix_tile::<V, ROWS, ACROSS>(weights, sums, column, V::LANES, upcoming.take());
            }
            for_each_vector!(V, whole_tiles..self.length, |column, count| {
                self.mix_tile::<V, ROWS, 1>(weights, sums, column, count, upcoming.take())
            });
        }
    }

    /// Each of the tile's vectors has `count` columns.
    #[inline(always)]
    unsafe fn mix_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        weights: *const f32,
        sums: *mut f32,
        column: usize,
        count: usize,
        upcoming: Option<&Chunk>,
    ) {
        let mut tile = [[V::zero(); VECTORS]; ROWS];
        // SAFETY: the caller's.
        unsafe {
            for index in 0..self.count {
                if let Some(upcoming) = upcoming {
                    upcoming.prefetch_row(index);
                }
                for vector in 0..VECTORS {
                    let value = self.format.load_up_to::<V>(self.row(index), column + vector * V::LANES, count);
                    for (row, tile) in tile.iter_mut().enumerate() {
                        tile[vector] = value.mul_add(V::splat(*weights.add(row * CHUNK + index)), tile[vector]);
                    }
                }
            }
            for (row, tile) in tile.into_iter().enumerate() {
                for (vector, part) in tile.into_iter().enumerate() {
                    let sum = sums.add(row * self.length + column + vector * V::LANES);
                    (V::load_up_to(sum, count) + part).store_up_to(sum, count);
                }
            }
        }
    }
}

/// Merges the results for the parts into which a [`Decode`] split the keys.
pub struct Combine(Decode);

impl Kernel for Combine {
    fn name(&self) -> &'static str {
        "merge attention"
    }

    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, frame: &Frame, _: usize, _: *mut u8) -> Outcome {
        // SAFETY: the caller's.
        unsafe { vectorized!(self.0.attention.machine.isa, combine(&self.0, frame)) };
        Ok(())
    }
}

#[inline(always)]
unsafe fn combine<V: Vector>(kernel: &Decode, frame: &Frame) {
    let attention = &kernel.attention;
    for head in 0..attention.batch * attention.groups {
        let units: Range<usize> = head * kernel.splits..(head + 1) * kernel.splits;
        for index in 0..attention.rows() {
            // SAFETY: each unit has written a partial result for each row.
            unsafe {
                let row = attention.row(frame, head / attention.groups, head % attention.groups, index);
                let weighings = units.clone().map(|unit| *kernel.partial(frame, unit, index).0);
                let all = weighings.fold(Weighing::EMPTY, Weighing::merge);
                let result = frame.write::<f32>(attention.output).add(row.output_offset);
                result.write_bytes(0, attention.width);
                for unit in units.clone() {
                    let (weighing, sum) = kernel.partial(frame, unit, index);
                    let factor = V::splat((*weighing).factor_for(all.greatest));
                    for_each_vector!(V, 0..attention.width, |at, count| {
                        let so_far = V::load_up_to(result.add(at), count);
                        V::load_up_to(sum.add(at), count).mul_add(factor, so_far).store_up_to(result.add(at), count)
                    });
                }
                attention.normalize::<V>(&row, all, result);
            }
        }
    }
}
