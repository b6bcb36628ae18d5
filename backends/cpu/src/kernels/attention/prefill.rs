//! Attention for many queries: a head's keys and values are packed once, and blocks of rows are multiplied by them.

use std::ops::Range;
use std::ptr::null;

use super::{Attention, Heads, Row, Weighing, weigh};
use crate::kernels::gemm::arithmetic::Floats;
use crate::kernels::gemm::block::{Block, Finish};
use crate::kernels::gemm::pack::Matrix;
use crate::kernels::row::for_each_vector;
use crate::kernels::{Frame, Kernel, Outcome, share};
use crate::simd::{Format, Vector, prefetch, vectorized};

/// Rows whose scores are held at once.
const ROW_BLOCK: usize = 24;
/// The fewest rows for which it pays to pack a head's keys and values once more.
const FEWEST_ROWS: usize = 48;
/// Multiplications in all, below which one thread does them sooner than two.
const SHARED_WORK: usize = 128 * 1024;

pub struct Prefill(pub Attention);

impl Prefill {
    /// Into how many parts a group's rows are cut.
    fn parts(&self) -> usize {
        let wanted = (4 * self.0.machine.threads).div_ceil(self.0.batch * self.0.groups);
        wanted.min(self.0.rows() / FEWEST_ROWS).max(1)
    }

    fn units(&self) -> usize {
        self.0.batch * self.0.groups * self.parts()
    }

    /// Elements of the packed keys, of the packed values, of one row of scores, and of widened keys or values.
    fn scratch_layout(&self) -> [usize; 4] {
        let Attention { machine, k, v, keys, depth, width, .. } = self.0;
        let padded = |count: usize| count.next_multiple_of(machine.isa.lanes());
        let widened = if (k.format, v.format) == (Format::F32, Format::F32) { 0 } else { keys * depth.max(width) };
        [depth * padded(keys), keys * padded(width), padded(keys), widened]
    }
}

impl Kernel for Prefill {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn tasks(&self) -> usize {
        self.0.machine.tasks_for(self.0.work(), SHARED_WORK).min(self.units())
    }

    fn scratch_bytes(&self) -> usize {
        let [keys, values, scores, widened] = self.scratch_layout();
        (keys + values + ROW_BLOCK * scores + widened) * size_of::<f32>()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Outcome {
        let (Attention { machine, groups, .. }, parts) = (self.0, self.parts());
        for unit in share(self.units(), self.tasks(), task) {
            let (item, group) = (unit / parts / groups, unit / parts % groups);
            // Later queries tend to see more keys. They go first, so that a thread's last tasks are short.
            let rows = share(self.0.rows(), parts, parts - 1 - unit % parts);
            // SAFETY: the caller's; units write distinct parts of the output.
            unsafe { vectorized!(machine.isa, attend(self, frame, item, group, rows, scratch.cast())) };
        }
        Ok(())
    }
}

/// Some keys and their values, packed.
struct Packed {
    range: Range<usize>,
    keys: *mut f32,
    values: *mut f32,
}

#[inline(always)]
unsafe fn attend<V: Vector>(
    kernel: &Prefill,
    frame: &Frame,
    item: usize,
    group: usize,
    rows: Range<usize>,
    scratch: *mut f32,
) {
    let attention = &kernel.0;
    let &Attention { k, v, depth, width, .. } = attention;
    let [keys_len, values_len, scores_stride, _] = kernel.scratch_layout();
    // SAFETY: the extents are those of the operands, and the scratch area has the layout above.
    unsafe {
        let range = attention.seen_by_any(frame, item, &rows);
        let packed = Packed { range: range.clone(), keys: scratch, values: scratch.add(keys_len) };
        let scores = packed.values.add(values_len);
        let widened = scores.add(ROW_BLOCK * scores_stride);
        let (source, keys) = as_floats::<V>(&k, k.row(frame, item, group, range.start), [range.len(), depth], widened);
        keys.transposed().pack::<V>(source, packed.keys);
        let (source, values) =
            as_floats::<V>(&v, v.row(frame, item, group, range.start), [range.len(), width], widened);
        values.pack::<V>(source, packed.values);

        let (blocks, mut block_rows) = (rows.len().div_ceil(ROW_BLOCK), [Row::NONE; ROW_BLOCK]);
        for block in 0..blocks {
            let block = share(rows.len(), blocks, block);
            let block_rows = &mut block_rows[..block.len()];
            attention.find_rows(frame, item, group, rows.start + block.start, block_rows);
            attend_block::<V>(attention, block_rows, &packed, scores, frame.write(attention.output));
        }
    }
}

/// Rows of keys or values as a matrix of `f32`, which is at `widened` if they have another type.
#[inline(always)]
unsafe fn as_floats<V: Vector>(
    heads: &Heads,
    first: *const u8,
    [rows, columns]: [usize; 2],
    widened: *mut f32,
) -> (*const f32, Matrix) {
    if heads.format == Format::F32 {
        return (first.cast(), Matrix { rows, columns, row_stride: heads.strides[2], column_stride: heads.strides[3] });
    }
    for row in 0..rows {
        // SAFETY: the rows are contiguous, and there is room for them.
        unsafe {
            let (source, target) = (first.offset(row as isize * heads.row_step()), widened.add(row * columns));
            for_each_vector!(V, 0..columns, |at, count| {
                heads.format.load_up_to::<V>(source, at, count).store_up_to(target.add(at), count)
            });
        }
    }
    (widened, Matrix { rows, columns, row_stride: columns as isize, column_stride: 1 })
}

#[inline(always)]
unsafe fn attend_block<V: Vector>(
    attention: &Attention,
    rows: &[Row],
    packed: &Packed,
    scores: *mut f32,
    output: *mut f32,
) {
    let (&Attention { depth, width, .. }, count, panel) = (attention, rows.len(), V::LANES * V::TILE_VECTORS);
    // Scores and keys are counted from the first packed key.
    let held = rows[0].seen.start..rows[count - 1].seen.end;
    let (first, end) = (held.start - packed.range.start, held.end - packed.range.start);
    let scores_stride = packed.range.len().next_multiple_of(V::LANES);
    let score_offsets: [usize; ROW_BLOCK] = std::array::from_fn(|row| row * scores_stride);
    let score_rows = score_offsets.map(|offset| scores.wrapping_add(offset + first).cast_const());
    let (mut queries, mut output_offsets) = ([null(); ROW_BLOCK], [0; ROW_BLOCK]);
    for (index, row) in rows.iter().enumerate() {
        (queries[index], output_offsets[index]) = (row.query, row.output_offset);
    }

    // SAFETY: the held keys are among the packed ones, and there is a padded row of scores for each row.
    unsafe {
        let scoring = Block {
            left: &queries[..count],
            depth,
            right: packed.keys,
            columns: first - first % panel..end.next_multiple_of(panel).min(scores_stride),
            output: scores,
            row_offsets: &score_offsets[..count],
            finish: Finish::NOTHING,
            upcoming: null(),
        };
        scoring.compute::<V, Floats>();

        // Each stage goes over all the rows, so that one row's last sum overlaps the next row.
        let mut weighings = [Weighing::EMPTY; ROW_BLOCK];
        let to_next_block = (count / attention.group_size) as isize * attention.q.strides[2];
        for (index, row) in rows.iter().enumerate() {
            weighings[index].greatest = attention.score::<V>(row, score_rows[index].cast_mut(), &held);
            // Rows of a head are too short and far apart for the hardware to fetch ahead.
            let upcoming = row.query.wrapping_offset(to_next_block);
            (0..depth).step_by(16).for_each(|at| prefetch(upcoming.wrapping_add(at)));
        }
        for (index, row) in rows.iter().enumerate() {
            weighings[index] = weigh::<V>(row, score_rows[index].cast_mut(), &held, weighings[index].greatest);
        }

        for column in (0..width).step_by(panel) {
            let columns = panel.min(width - column);
            let mixing = Block {
                left: &score_rows[..count],
                depth: held.len(),
                right: packed.values.add(column * packed.range.len() + first * columns.next_multiple_of(V::LANES)),
                columns: 0..columns,
                output: output.add(column),
                row_offsets: &output_offsets[..count],
                finish: Finish::NOTHING,
                upcoming: null(),
            };
            mixing.compute::<V, Floats>();
        }
        for (row, weighing) in rows.iter().zip(weighings) {
            attention.normalize::<V>(row, weighing, output.add(row.output_offset));
        }
    }
}
