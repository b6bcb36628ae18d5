//! Softmax and layer normalisation, over contiguous rows.

use std::ptr::null;

use super::row::{RUN, exponentiate, for_each_vector, padded, rescale};
use super::{Frame, Kernel, Machine, Outcome, Place, STREAMED, share};
use crate::simd::{Vector, vectorized};

#[inline(always)]
unsafe fn softmax<V: Vector>(source: *const f32, target: *mut f32, length: usize, log: bool) {
    // SAFETY: the caller's.
    unsafe {
        let mut greatest = V::splat(f32::NEG_INFINITY);
        for_each_vector!(V, 0..length, |at, count| {
            greatest = greatest.at_least(padded(V::load_up_to(source.add(at), count), count, f32::NEG_INFINITY))
        });
        let greatest = greatest.greatest();
        let total = exponentiate::<V>(source, target, length, greatest);
        if log {
            rescale::<V>(source, target, length, [greatest, 1.0, -total.ln()]);
        } else {
            rescale::<V>(target, target, length, [0.0, total.recip(), 0.0]);
        }
    }
}

/// The mean of `x - center` over a row, or of its square.
#[inline(always)]
unsafe fn moment<V: Vector, const SQUARE: bool>(row: *const f32, length: usize, center: f32) -> f64 {
    const WAYS: usize = 4;
    let mut total = 0.0;
    for start in (0..length).step_by(RUN) {
        let (mut next, end) = (start, length.min(start + RUN));
        let mut sums = [V::zero(); WAYS];
        // SAFETY: the caller's.
        unsafe {
            while next + WAYS * V::LANES <= end {
                for sum in &mut sums {
                    let distance = V::load(row.add(next)) - V::splat(center);
                    *sum = if SQUARE { distance.mul_add(distance, *sum) } else { distance + *sum };
                    next += V::LANES;
                }
            }
            for_each_vector!(V, next..end, |at, count| {
                let distance = padded(V::load_up_to(row.add(at), count) - V::splat(center), count, 0.0);
                sums[0] = if SQUARE { distance.mul_add(distance, sums[0]) } else { distance + sums[0] }
            });
        }
        total += f64::from(((sums[0] + sums[1]) + (sums[2] + sums[3])).sum());
    }
    total / length as f64
}

/// The parameters of a layer normalisation. Pointers are null when absent.
struct Affine {
    scale: *const f32,
    bias: *const f32,
    epsilon: f32,
    rms: bool,
}

#[inline(always)]
unsafe fn layer_norm<V: Vector>(source: *const f32, target: *mut f32, length: usize, affine: &Affine) {
    // SAFETY: the caller's.
    unsafe {
        // Summing distances from one of the row's own values loses nothing to a large mean.
        let exact_mean =
            if affine.rms { 0.0 } else { f64::from(*source) + moment::<V, false>(source, length, *source) };
        let mean = exact_mean as f32;
        // Distances from the rounded mean have that rounding in their mean square too.
        let rounding = f64::from(mean) - exact_mean;
        let variance = moment::<V, true>(source, length, mean) - rounding * rounding;
        let factor = (variance + f64::from(affine.epsilon)).sqrt().recip();
        let correction = V::splat((rounding * factor) as f32);
        let (scale, bias) = (affine.scale, affine.bias);
        for_each_vector!(V, 0..length, |at, count| {
            let centered = V::load_up_to(source.add(at), count) - V::splat(mean);
            let mut value = centered.mul_add(V::splat(factor as f32), correction);
            if !scale.is_null() {
                value = value * V::load_up_to(scale.add(at), count);
            }
            if !bias.is_null() {
                value = value + V::load_up_to(bias.add(at), count);
            }
            value.store_up_to(target.add(at), count)
        });
    }
}

#[derive(Clone, Copy)]
pub enum Normalization {
    Softmax { log: bool },
    Layer { scale: Option<Place>, bias: Option<Place>, epsilon: f32, rms: bool },
}

pub struct Normalize {
    pub machine: Machine,
    pub kind: Normalization,
    pub input: Place,
    pub output: Place,
    pub rows: usize,
    pub length: usize,
}

impl Kernel for Normalize {
    fn name(&self) -> &'static str {
        match self.kind {
            Normalization::Softmax { .. } => "softmax",
            Normalization::Layer { .. } => "layer norm",
        }
    }

    fn tasks(&self) -> usize {
        self.machine.tasks_for(self.rows * self.length, STREAMED).min(self.rows)
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Outcome {
        let (isa, length) = (self.machine.isa, self.length);
        let address = |place: Option<Place>| place.map_or(null(), |place| frame.read(place));
        for row in share(self.rows, self.tasks(), task) {
            // SAFETY: both tensors have this row, which no other task has.
            unsafe {
                let source = frame.read::<f32>(self.input).add(row * length);
                let target = frame.write::<f32>(self.output).add(row * length);
                match self.kind {
                    Normalization::Softmax { log } => vectorized!(isa, softmax(source, target, length, log)),
                    Normalization::Layer { scale, bias, epsilon, rms } => {
                        let affine = Affine { scale: address(scale), bias: address(bias), epsilon, rms };
                        vectorized!(isa, layer_norm(source, target, length, &affine));
                    }
                }
            }
        }
        Ok(())
    }
}
