//! Attention in one kernel, whose scores never leave the cache and whose keys and values are read where they lie.
//!
//! The heads that share keys and values are handled together, as more rows of one product. Many rows go
//! [by way of packed matrices](prefill); a few, as in a decoding step, [read the keys directly](decode). Either way no
//! work is done for keys that no query sees.

mod chunk;
pub mod decode;
pub mod prefill;

use std::ops::Range;
use std::ptr::null;

use super::activation::Activation;
use super::row::{exponentiate, for_each_vector, padded, rescale};
use super::{Frame, Machine, Place};
use crate::simd::{Format, Vector};

/// A tensor indexed by batch entry, head, row and column, with its strides in elements.
#[derive(Clone, Copy)]
pub struct Heads {
    pub place: Place,
    pub format: Format,
    pub strides: [isize; 4],
}

impl Heads {
    fn row<T>(&self, frame: &Frame, item: usize, head: usize, row: usize) -> *const T {
        let [per_item, per_head, per_row, _] = self.strides;
        let offset = item as isize * per_item + head as isize * per_head + row as isize * per_row;
        frame.read::<T>(self.place).wrapping_byte_offset(offset * self.format.size() as isize)
    }

    /// Bytes from one row to the next.
    fn row_step(&self) -> isize {
        self.strides[2] * self.format.size() as isize
    }
}

/// A vector with an entry for each batch entry or head. If it has one for all, its stride is zero.
#[derive(Clone, Copy)]
pub struct Entries {
    pub place: Place,
    pub stride: isize,
}

impl Entries {
    unsafe fn get<T: Copy>(&self, frame: &Frame, index: usize) -> T {
        // SAFETY: the caller's index is in range.
        unsafe { *frame.read::<T>(self.place).offset(index as isize * self.stride) }
    }
}

/// The operands and attributes of a `MaskedAttention`, of which a plain `Attention` is a special case.
#[derive(Clone, Copy)]
pub struct Attention {
    pub machine: Machine,
    /// `f32`, with contiguous rows.
    pub q: Heads,
    /// The rows of these two are contiguous, unless they are `f32`.
    pub k: Heads,
    pub v: Heads,
    /// `f32`, with contiguous rows.
    pub mask: Option<Heads>,
    pub offsets: Option<Entries>,
    pub key_lengths: Option<Entries>,
    pub sinks: Option<Entries>,
    /// Dense `[batch, queries, heads, width]`.
    pub output: Place,
    pub batch: usize,
    /// Heads of keys and values.
    pub groups: usize,
    /// Heads that share one head of keys and values.
    pub group_size: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub width: usize,
    pub op: abreast_graph::ops::MaskedAttention,
}

/// One query of one head.
#[derive(Clone)]
struct Row {
    query: *const f32,
    /// Null if there is no mask.
    mask: *const f32,
    /// Where its result starts in the output.
    output_offset: usize,
    /// The keys that it sees.
    seen: Range<usize>,
    /// −∞ if there is none.
    sink: f32,
}

impl Row {
    const NONE: Self = Self { query: null(), mask: null(), output_offset: 0, seen: 0..0, sink: 0.0 };

    /// The keys among `held` that it sees. The range lies within `held` even if it is empty.
    #[inline(always)]
    fn seen_among(&self, held: &Range<usize>) -> Range<usize> {
        self.seen.start.clamp(held.start, held.end)..self.seen.end.clamp(held.start, held.end)
    }
}

/// A softmax over some of a row's keys, before it is normalised.
#[derive(Clone, Copy)]
#[repr(C)]
struct Weighing {
    /// The greatest score.
    greatest: f32,
    /// The sum of `exp(score - greatest)`.
    total: f32,
}

impl Weighing {
    const EMPTY: Self = Self { greatest: f32::NEG_INFINITY, total: 0.0 };

    /// What to multiply these weights by, so that they count from a greater score.
    #[inline(always)]
    fn factor_for(self, greatest: f32) -> f32 {
        if self.greatest == greatest { 1.0 } else { (self.greatest - greatest).exp() }
    }

    #[inline(always)]
    fn merge(self, other: Self) -> Self {
        let greatest = self.greatest.max(other.greatest);
        Self { greatest, total: self.total * self.factor_for(greatest) + other.total * other.factor_for(greatest) }
    }
}

impl Attention {
    /// Rows that share one head of keys and values. Each query's heads are consecutive.
    fn rows(&self) -> usize {
        self.queries * self.group_size
    }

    /// Multiplications in all, if every key is seen. Few rows count as eight, since reading the keys sets their pace.
    fn work(&self) -> usize {
        let factors = [self.batch, self.groups, self.rows().max(8), self.keys, self.depth + self.width];
        factors.into_iter().fold(1, usize::saturating_mul)
    }

    /// The keys that a query sees. Neither end falls from one query to the next.
    #[inline(always)]
    unsafe fn seen(&self, frame: &Frame, item: usize, query: usize) -> Range<usize> {
        // SAFETY: the caller's item is one of the batch.
        let read = |entries: Entries| i128::from(unsafe { entries.get::<i64>(frame, item) });
        let length = self.key_lengths.map_or(self.keys, |lengths| read(lengths).clamp(0, self.keys as i128) as usize);
        let Some(offsets) = self.offsets else { return 0..length };
        let from_query = |distance: i128| (read(offsets) + query as i128 + distance).clamp(0, length as i128) as usize;
        let end = self.op.after.map_or(length, |after| from_query(i128::from(after) + 1));
        self.op.before.map_or(0, |before| from_query(-i128::from(before))).min(end)..end
    }

    /// The shortest range with all the keys that some of a group's rows see.
    #[inline(always)]
    unsafe fn seen_by_any(&self, frame: &Frame, item: usize, rows: &Range<usize>) -> Range<usize> {
        let (first, last) = (rows.start / self.group_size, (rows.end - 1) / self.group_size);
        // SAFETY: the caller's.
        unsafe { self.seen(frame, item, first).start..self.seen(frame, item, last).end }
    }

    /// Fills `rows` with a group's rows, from number `first` on.
    #[inline(always)]
    unsafe fn find_rows(&self, frame: &Frame, item: usize, group: usize, first: usize, rows: &mut [Row]) {
        let (&Self { q, mask, group_size, width, .. }, first_head) = (self, group * self.group_size);
        let queries = q.row::<f32>(frame, item, first_head, 0);
        let masks = mask.map_or(null(), |mask| mask.row::<f32>(frame, item, first_head, 0));
        let mask_strides = mask.map_or([0; 4], |mask| mask.strides);
        let (mut query, mut head) = (first / group_size, first % group_size);
        // SAFETY: the caller's indices are in range.
        let mut seen = unsafe { self.seen(frame, item, query) };
        for row in rows {
            let offset = |strides: [isize; 4]| head as isize * strides[1] + query as isize * strides[2];
            *row = Row {
                query: queries.wrapping_offset(offset(q.strides)),
                mask: masks.wrapping_offset(offset(mask_strides)),
                output_offset: ((item * self.queries + query) * self.groups * group_size + first_head + head) * width,
                seen: seen.clone(),
                // SAFETY: as above.
                sink: self.sinks.map_or(f32::NEG_INFINITY, |sinks| unsafe { sinks.get(frame, first_head + head) }),
            };
            (query, head) = if head + 1 == group_size { (query + 1, 0) } else { (query, head + 1) };
            if head == 0 && self.offsets.is_some() {
                // SAFETY: as above.
                seen = unsafe { self.seen(frame, item, query) };
            }
        }
    }

    /// Turns a row's dot products with the `held` keys into scores, where it sees them, and returns the greatest.
    #[inline(always)]
    unsafe fn score<V: Vector>(&self, row: &Row, products: *mut f32, held: &Range<usize>) -> f32 {
        let (seen, mut scale) = (row.seen_among(held), self.op.attention.scale);
        let mut greatest = V::splat(f32::NEG_INFINITY);
        // SAFETY: there is a product for each held key, and the mask's row has a value for each key.
        unsafe {
            let scores = products.add(seen.start - held.start);
            if let Some(cap) = self.op.soft_cap {
                rescale::<V>(scores, scores, seen.len(), [0.0, scale / cap, 0.0]);
                Activation::Tanh.map::<V>(scores, scores, &[0], seen.len());
                scale = cap;
            }
            let mask = row.mask;
            for_each_vector!(V, 0..seen.len(), |at, count| {
                let masking = if mask.is_null() { V::zero() } else { V::load_up_to(mask.add(seen.start + at), count) };
                let score = V::load_up_to(scores.add(at), count).mul_add(V::splat(scale), masking);
                greatest = greatest.at_least(padded(score, count, f32::NEG_INFINITY));
                score.store_up_to(scores.add(at), count)
            });
        }
        greatest.greatest()
    }

    /// Multiplies a row's weighted sum of values by what makes its weights a softmax.
    #[inline(always)]
    unsafe fn normalize<V: Vector>(&self, row: &Row, weighing: Weighing, result: *mut f32) {
        let all = match self.sinks {
            Some(_) => weighing.merge(Weighing { greatest: row.sink, total: 1.0 }),
            None => weighing,
        };
        // SAFETY: the caller's result has `width` values.
        unsafe {
            if all.greatest.is_finite() && !all.total.is_nan() {
                rescale::<V>(result, result, self.width, [0.0, weighing.factor_for(all.greatest) / all.total, 0.0]);
            } else {
                let undefined = if self.op.attention.zero_nan_rows { 0.0 } else { f32::NAN };
                std::slice::from_raw_parts_mut(result, self.width).fill(undefined);
            }
        }
    }
}

/// Turns a row's scores for the `held` keys into weights that are not yet normalised. A key that it doesn't see gets zero.
#[inline(always)]
unsafe fn weigh<V: Vector>(row: &Row, scores: *mut f32, held: &Range<usize>, greatest: f32) -> Weighing {
    let seen = row.seen_among(held);
    // If all these keys are masked, others may not be, so the weights must come out as zeros and not as NaN.
    let shift = if greatest == f32::NEG_INFINITY { 0.0 } else { greatest };
    // SAFETY: there is a score for each held key.
    unsafe {
        let own = scores.add(seen.start - held.start);
        if seen.len() < held.len() {
            scores.write_bytes(0, seen.start - held.start);
            own.add(seen.len()).write_bytes(0, held.end - seen.end);
        }
        Weighing { greatest, total: exponentiate::<V>(own, own, seen.len(), shift) }
    }
}
