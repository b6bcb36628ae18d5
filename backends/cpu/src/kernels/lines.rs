//! Searches, rankings and totals along contiguous lines, as sampling a token needs them.

use std::slice;

use abreast_graph::ops::{ArgReduce, Cumulative};

use super::{Frame, Kernel, Machine, Outcome, Place, STREAMED, share};
use crate::simd::{Vector, vectorized};

/// Elements that are searched at once, with vector instructions.
const CHUNK: usize = 64;

#[derive(Clone, Copy)]
pub enum LineFunction {
    /// From `f32` to one `i64`.
    Search(ArgReduce),
    /// From `f32` to the `i64` indices of the most extreme elements.
    Rank { greatest: bool },
    /// From `f32` to `f32`.
    Running(Cumulative),
    /// From `i64` to one `i64`, wrapping.
    IntegerSum,
}

pub struct Lines {
    pub machine: Machine,
    pub function: LineFunction,
    pub input: Place,
    pub output: Place,
    pub lines: usize,
    /// Elements in a line of the input, and in one of the output.
    pub length: usize,
    pub results: usize,
}

impl Lines {
    /// How many candidates a ranking collects before it drops the worst of them.
    fn candidates(&self) -> usize {
        self.length.min(2 * self.results + CHUNK) + CHUNK
    }

    #[allow(clippy::mut_from_ref, reason = "the result is not a part of `self`")]
    unsafe fn line<I, O>(&self, frame: &Frame, line: usize) -> (&[I], &mut [O]) {
        // SAFETY: the caller's types are the tensors', and no other task has this line.
        unsafe {
            (
                slice::from_raw_parts(frame.read::<I>(self.input).add(line * self.length), self.length),
                slice::from_raw_parts_mut(frame.write::<O>(self.output).add(line * self.results), self.results),
            )
        }
    }
}

impl Kernel for Lines {
    fn name(&self) -> &'static str {
        match self.function {
            LineFunction::Search(_) => "search",
            LineFunction::Rank { .. } => "rank",
            LineFunction::Running(_) => "running total",
            LineFunction::IntegerSum => "integer sum",
        }
    }

    fn tasks(&self) -> usize {
        self.machine.tasks_for(self.lines * self.length, STREAMED).min(self.lines)
    }

    fn scratch_bytes(&self) -> usize {
        if let LineFunction::Rank { .. } = self.function { self.candidates() * size_of::<Candidate>() } else { 0 }
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Outcome {
        for line in share(self.lines, self.tasks(), task) {
            // SAFETY: the caller's.
            unsafe { vectorized!(self.machine.isa, compute(self, frame, line, scratch)) };
        }
        Ok(())
    }
}

/// `V` only chooses the instructions into which the compiler turns the loops.
#[inline(always)]
unsafe fn compute<V: Vector>(kernel: &Lines, frame: &Frame, line: usize, scratch: *mut u8) {
    let _ = V::LANES;
    // SAFETY: each function's tensors have the types that it documents, and the scratch area holds the candidates.
    unsafe {
        match kernel.function {
            LineFunction::Search(op) => {
                let (values, result) = kernel.line(frame, line);
                result[0] = search(op, values) as i64;
            }
            LineFunction::Rank { greatest } => {
                let (values, indices) = kernel.line(frame, line);
                rank(values, greatest, slice::from_raw_parts_mut(scratch.cast(), kernel.candidates()), indices);
            }
            LineFunction::Running(op) => {
                let (values, totals) = kernel.line(frame, line);
                accumulate(op, values, totals);
            }
            LineFunction::IntegerSum => {
                let (values, result) = kernel.line::<i64, i64>(frame, line);
                result[0] = values.iter().fold(0, |sum, &value| sum.wrapping_add(value));
            }
        }
    }
}

/// An integer that sorts as the number does. Both zeros have the same, and NaN has the greatest.
#[inline(always)]
fn sort_key(value: f32) -> i32 {
    let magnitude = value.abs().to_bits() as i32;
    let signed = if value.is_sign_negative() { -magnitude } else { magnitude };
    if value.is_nan() { i32::MAX } else { signed }
}

#[inline(always)]
fn search(op: ArgReduce, values: &[f32]) -> usize {
    // A NaN wins either way, so it is the value that is negated and not its key.
    let sign = if op.greatest { 1.0 } else { -1.0 };
    let (mut best_key, mut best_chunk) = (i32::MIN, 0);
    for (index, chunk) in values.chunks(CHUNK).enumerate() {
        let key = greatest_key(chunk, sign, 1);
        if key > best_key || (key == best_key && op.last) {
            (best_key, best_chunk) = (key, index);
        }
    }
    let mut chunk = values[best_chunk * CHUNK..].iter().take(CHUNK);
    let is_best = |value: &f32| sort_key(value * sign) == best_key;
    best_chunk * CHUNK + if op.last { chunk.rposition(is_best) } else { chunk.position(is_best) }.unwrap_or(0)
}

/// The greatest of `sort_key(value * value_sign) * key_sign`.
#[inline(always)]
fn greatest_key(values: &[f32], value_sign: f32, key_sign: i32) -> i32 {
    let mut greatest = i32::MIN;
    for value in values {
        greatest = greatest.max(sort_key(value * value_sign) * key_sign);
    }
    greatest
}

/// An element's negated key above its index, so that candidates sort from the best, and equal ones from the earliest.
type Candidate = i64;

/// Once some candidates have been dropped, most chunks have nothing that beats the rest, and are passed over.
#[inline(always)]
fn rank(values: &[f32], greatest: bool, candidates: &mut [Candidate], indices: &mut [i64]) {
    let (sign, wanted) = (if greatest { 1 } else { -1 }, indices.len());
    let (mut count, mut threshold) = (0, i32::MIN);
    for (first, chunk) in (0..).step_by(CHUNK).zip(values.chunks(CHUNK)) {
        if greatest_key(chunk, 1.0, sign) <= threshold {
            continue;
        }
        if count + CHUNK > candidates.len() {
            let (_, &mut worst, _) = candidates[..count].select_nth_unstable(wanted - 1);
            (count, threshold) = (wanted, -((worst >> 32) as i32));
        }
        for (index, &value) in (first..).zip(chunk) {
            let key = sort_key(value) * sign;
            candidates[count] = i64::from(-key) << 32 | index;
            count += usize::from(key > threshold);
        }
    }
    candidates[..count].sort_unstable();
    indices.iter_mut().zip(candidates).for_each(|(index, candidate)| *index = i64::from(*candidate as u32));
}

/// The total is kept in `f64`, so that its error doesn't grow with the length.
fn accumulate(op: Cumulative, values: &[f32], totals: &mut [f32]) {
    let mut total = if op.product { 1.0 } else { 0.0 };
    let step = |(&value, result): (&f32, &mut f32)| {
        let before = total;
        total = if op.product { total * f64::from(value) } else { total + f64::from(value) };
        *result = if op.exclusive { before } else { total } as f32;
    };
    let pairs = values.iter().zip(totals);
    if op.reverse { pairs.rev().for_each(step) } else { pairs.for_each(step) }
}
