//! Attention in one kernel: a head's scores never leave the cache.

use std::ops::Range;
use std::ptr::null;

use super::gemm::arithmetic::Floats;
use super::gemm::block::{Block, Finish};
use super::gemm::pack::Matrix;
use super::row::{dot, exponentiate, for_each_vector, padded, rescale};
use super::{Frame, Kernel, Machine, Outcome, Place, share};
use crate::simd::{Vector, prefetch, vectorized};

/// Queries whose scores are held at once.
const QUERY_BLOCK: usize = 24;
/// The fewest queries over which packing a head's keys and values pays off.
const FEWEST_QUERIES: usize = 48;
/// Multiplications in all, below which one thread does them sooner than two.
const SHARED_WORK: usize = 128 * 1024;

/// A tensor indexed by batch entry, head, row and column, with its strides in elements.
#[derive(Clone, Copy)]
pub struct Heads {
    pub place: Place,
    pub strides: [isize; 4],
}

impl Heads {
    fn row(&self, frame: &Frame, image: usize, head: usize, row: usize) -> *const f32 {
        let [per_image, per_head, per_row, _] = self.strides;
        let offset = image as isize * per_image + head as isize * per_head + row as isize * per_row;
        frame.read::<f32>(self.place).wrapping_offset(offset)
    }
}

pub struct Attention {
    pub machine: Machine,
    /// Its rows are contiguous.
    pub q: Heads,
    pub k: Heads,
    pub v: Heads,
    /// Its rows are contiguous.
    pub mask: Option<Heads>,
    /// Dense `[batch, queries, heads, width]`.
    pub output: Place,
    pub batch: usize,
    pub heads: usize,
    /// Heads that share one head of keys and values.
    pub group_size: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub width: usize,
    pub scale: f32,
    pub zero_nan_rows: bool,
}

impl Attention {
    /// Into how many parts a head's queries are cut.
    fn parts(&self) -> usize {
        let wanted = (4 * self.machine.threads).div_ceil(self.batch * self.heads);
        wanted.min(self.queries / FEWEST_QUERIES).max(1)
    }

    /// Whether this is a decoder's step, whose one query would not repay packing.
    fn is_one_step(&self) -> bool {
        self.queries == 1 && self.k.strides[3] == 1 && self.v.strides[3] == 1
    }

    fn units(&self) -> usize {
        self.batch * self.heads * self.parts()
    }

    /// Elements of the packed keys, of the packed values, and of one row of scores.
    fn scratch_layout(&self) -> [usize; 3] {
        let padded = |count: usize| count.next_multiple_of(self.machine.isa.lanes());
        [self.depth * padded(self.keys), self.keys * padded(self.width), padded(self.keys)]
    }
}

impl Kernel for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn tasks(&self) -> usize {
        let work = [self.batch, self.heads, self.queries.max(8), self.keys, self.depth + self.width];
        self.machine.tasks_for(work.into_iter().fold(1, usize::saturating_mul), SHARED_WORK).min(self.units())
    }

    fn scratch_bytes(&self) -> usize {
        let [keys, values, scores] = self.scratch_layout();
        (keys + values + QUERY_BLOCK * scores) * size_of::<f32>()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Outcome {
        let parts = self.parts();
        for unit in share(self.units(), self.tasks(), task) {
            let (image, head) = (unit / parts / self.heads, unit / parts % self.heads);
            let queries = share(self.queries, parts, unit % parts);
            let (isa, scratch) = (self.machine.isa, scratch.cast());
            // SAFETY: the caller's; units write distinct parts of the output.
            unsafe {
                if self.is_one_step() {
                    vectorized!(isa, attend_once(self, frame, image, head, scratch));
                } else {
                    vectorized!(isa, attend(self, frame, image, head, queries, scratch));
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn attend<V: Vector>(
    kernel: &Attention,
    frame: &Frame,
    image: usize,
    head: usize,
    queries: Range<usize>,
    scratch: *mut f32,
) {
    let &Attention { q, k, v, keys, depth, width, .. } = kernel;
    let [keys_len, values_len, scores_stride] = kernel.scratch_layout();
    let packed_keys = scratch;
    let packed_values = packed_keys.wrapping_add(keys_len);
    let scores = packed_values.wrapping_add(values_len);
    let score_offsets: [usize; QUERY_BLOCK] = std::array::from_fn(|row| row * scores_stride);
    let score_rows = score_offsets.map(|offset| scores.wrapping_add(offset).cast_const());
    let output = frame.write::<f32>(kernel.output);

    // SAFETY: the extents are those of the operands, and the scratch area has the layout above.
    unsafe {
        let group = head / kernel.group_size;
        let turned_keys = Matrix { rows: depth, columns: keys, row_stride: k.strides[3], column_stride: k.strides[2] };
        turned_keys.pack::<V>(k.row(frame, image, group, 0), packed_keys);
        let values = Matrix { rows: keys, columns: width, row_stride: v.strides[2], column_stride: v.strides[3] };
        values.pack::<V>(v.row(frame, image, group, 0), packed_values);

        let blocks = queries.len().div_ceil(QUERY_BLOCK);
        for block in 0..blocks {
            let rows = share(queries.len(), blocks, block);
            let (first, count) = (queries.start + rows.start, rows.len());
            let mut query_rows = [null(); QUERY_BLOCK];
            let mut output_offsets = [0; QUERY_BLOCK];
            for row in 0..count {
                query_rows[row] = q.row(frame, image, head, first + row);
                output_offsets[row] = ((image * kernel.queries + first + row) * kernel.heads + head) * width;
            }
            let scoring = Block {
                left: &query_rows[..count],
                depth,
                right: packed_keys,
                columns: 0..scores_stride,
                output: scores,
                row_offsets: &score_offsets[..count],
                finish: Finish::NOTHING,
                upcoming: null(),
            };
            scoring.compute::<V, Floats>();

            // Each stage goes over all the rows, so that one row's last sum overlaps the next row.
            let mut greatest = [0.0; QUERY_BLOCK];
            for row in 0..count {
                let mask = kernel.mask.map_or(null(), |mask| mask.row(frame, image, head, first + row));
                greatest[row] = scale_and_mask::<V>(kernel, scores.add(score_offsets[row]), mask);
                // Rows of a head are too short and far apart for the hardware to fetch ahead.
                let upcoming = q.row(frame, image, head, first + count + row);
                (0..depth).step_by(16).for_each(|at| prefetch(upcoming.wrapping_add(at)));
            }
            let mut totals = [0.0; QUERY_BLOCK];
            for row in 0..count {
                totals[row] = weigh::<V>(kernel, scores.add(score_offsets[row]), greatest[row]);
            }

            let mixing = Block {
                left: &score_rows[..count],
                depth: keys,
                right: packed_values,
                columns: 0..width,
                output,
                row_offsets: &output_offsets[..count],
                finish: Finish::NOTHING,
                upcoming: null(),
            };
            mixing.compute::<V, Floats>();
            for row in 0..count {
                let result = output.add(output_offsets[row]);
                rescale::<V>(result, result, width, [0.0, totals[row].recip(), 0.0]);
            }
        }
    }
}

/// Attention for a single query, straight from the keys' and values' rows.
#[inline(always)]
unsafe fn attend_once<V: Vector>(kernel: &Attention, frame: &Frame, image: usize, head: usize, scores: *mut f32) {
    const KEYS_AT_ONCE: usize = 8;
    let &Attention { q, k, v, keys, depth, width, .. } = kernel;
    let group = head / kernel.group_size;
    let (query, first_key, first_value) =
        (q.row(frame, image, head, 0), k.row(frame, image, group, 0), v.row(frame, image, group, 0));
    let mask = kernel.mask.map_or(null(), |mask| mask.row(frame, image, head, 0));
    // SAFETY: the extents are those of the operands, and the scratch area holds a padded row of scores.
    unsafe {
        for key in 0..keys {
            *scores.add(key) = dot::<V>(query, first_key.offset(key as isize * k.strides[2]), depth);
        }
        let total = weigh::<V>(kernel, scores, scale_and_mask::<V>(kernel, scores, mask));

        let result = frame.write::<f32>(kernel.output).add((image * kernel.heads + head) * width);
        result.write_bytes(0, width);
        for first in (0..keys).step_by(KEYS_AT_ONCE) {
            for_each_vector!(V, 0..width, |at, count| {
                let mut sum = V::zero();
                for key in first..keys.min(first + KEYS_AT_ONCE) {
                    let value = V::load_up_to(first_value.offset(key as isize * v.strides[2]).add(at), count);
                    sum = value.mul_add(V::splat(*scores.add(key)), sum);
                }
                (V::load_up_to(result.add(at), count) + sum).store_up_to(result.add(at), count)
            });
        }
        rescale::<V>(result, result, width, [0.0, total.recip(), 0.0]);
    }
}

/// Turns a padded row of scores into weights, and returns what they must be divided by.
#[inline(always)]
unsafe fn weigh<V: Vector>(kernel: &Attention, scores: *mut f32, greatest: f32) -> f32 {
    // SAFETY: the caller's.
    unsafe {
        let total = exponentiate::<V>(scores, scores, kernel.keys.next_multiple_of(V::LANES), greatest);
        if total.is_nan() && kernel.zero_nan_rows {
            scores.write_bytes(0, kernel.keys);
            return 1.0;
        }
        total
    }
}

/// Turns a row of dot products into scores, padded with −∞, and returns the greatest.
#[inline(always)]
unsafe fn scale_and_mask<V: Vector>(kernel: &Attention, scores: *mut f32, mask: *const f32) -> f32 {
    let scale = V::splat(kernel.scale);
    let mut greatest = V::splat(f32::NEG_INFINITY);
    // SAFETY: the mask's row has a value for each key, and the scores' is padded to whole vectors.
    unsafe {
        for_each_vector!(V, 0..kernel.keys, |at, count| {
            let masking = if mask.is_null() { V::zero() } else { V::load_up_to(mask.add(at), count) };
            let score = padded(V::load(scores.add(at)).mul_add(scale, masking), count, f32::NEG_INFINITY);
            greatest = greatest.at_least(score);
            score.store(scores.add(at))
        });
    }
    greatest.greatest()
}
