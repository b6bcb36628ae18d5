//! Attention for a few queries, straight from the rows of keys and values.
//!
//! Keys are taken a chunk at a time, which all of a group's rows use while it is in the first-level cache. If there are
//! too few groups to occupy the threads, each group's keys are split between tasks, and [`Combine`] merges their results.

use super::chunk::{CHUNK, Chunk};
use super::{Attention, Row, Weighing, weigh};
use crate::kernels::row::{for_each_vector, rescale};
use crate::kernels::{Frame, Kernel, Machine, Outcome, Place, share};
use crate::simd::{Vector, vectorized};

/// The most rows in a group. With more, packing the keys is quicker.
const MOST_ROWS: usize = 16;
/// Multiplications in a task that is worth handing to another thread.
const TASK_WORK: usize = 64 * 1024;
/// Keys are split until each thread has this many tasks.
const UNITS_PER_THREAD: usize = 3;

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
        attention.find_rows(frame, item, group, 0, &mut rows[..count]);
        let (rows, sums) = (&rows[..count], scores.add(count * CHUNK));
        sums.write_bytes(0, count * width);
        let seen = attention.seen_by_any(frame, item, &(0..count));
        let own = share(seen.len(), kernel.splits, unit % kernel.splits);
        for first in own.clone().step_by(CHUNK) {
            let held = seen.start + first..seen.start + own.end.min(first + CHUNK);
            let [first_key, first_value] = [k, v].map(|heads| heads.row(frame, item, group, held.start));
            Chunk::new(&k, first_key, [held.len(), depth], first_value).score::<V>(rows, scores);
            for (index, (row, so_far)) in rows.iter().zip(&mut weighings).enumerate() {
                let (scores, sum) = (scores.add(index * CHUNK), sums.add(index * width));
                let greatest = attention.score::<V>(row, scores, &held).max(so_far.greatest);
                if greatest != so_far.greatest {
                    rescale::<V>(sum, sum, width, [0.0, so_far.factor_for(greatest), 0.0]);
                }
                *so_far = so_far.merge(weigh::<V>(row, scores, &held, greatest));
            }
            let next_key = k.row(frame, item, group, held.end);
            Chunk::new(&v, first_value, [held.len(), width], next_key).mix::<V>(count, scores, sums);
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
        let units = head * kernel.splits..(head + 1) * kernel.splits;
        let rows = &mut [Row::NONE; MOST_ROWS][..attention.rows()];
        // SAFETY: the frame is the one planned.
        unsafe { attention.find_rows(frame, head / attention.groups, head % attention.groups, 0, rows) };
        for (index, row) in rows.iter().enumerate() {
            // SAFETY: each unit has written a partial result for each row.
            unsafe {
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
                attention.normalize::<V>(row, all, result);
            }
        }
    }
}
