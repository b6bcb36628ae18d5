//! Transforming and packing 3x3 filters.

use super::{POINTS, transform};
use crate::kernels::{Frame, Kernel, Machine, Outcome, Place};
use crate::simd::{Vector, vectorized};

/// Turns dense `[filters, channels, 3, 3]` into a packed `[channels, filters]` matrix for each point.
pub struct PackFilters {
    pub machine: Machine,
    pub source: Place,
    pub target: Place,
    pub channels: usize,
    pub filters: usize,
}

impl Kernel for PackFilters {
    fn name(&self) -> &'static str {
        "pack"
    }

    fn tasks(&self) -> usize {
        self.filters.div_ceil(self.machine.isa.panel_width())
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Outcome {
        // SAFETY: the caller's; each task writes one panel of each matrix.
        unsafe { vectorized!(self.machine.isa, pack_panel(self, frame, task)) };
        Ok(())
    }
}

#[inline(always)]
unsafe fn pack_panel<V: Vector>(kernel: &PackFilters, frame: &Frame, panel: usize) {
    let &PackFilters { channels, filters, .. } = kernel;
    let first = panel * V::LANES * V::TILE_VECTORS;
    let width = (filters - first).min(V::LANES * V::TILE_VECTORS).next_multiple_of(V::LANES);
    let matrix_stride = channels * filters.next_multiple_of(V::LANES);
    // SAFETY: the caller's.
    unsafe {
        let source = frame.read::<[f32; 9]>(kernel.source);
        let target = frame.write::<f32>(kernel.target).add(first * channels);
        for channel in 0..channels {
            for column in (0..width).step_by(V::LANES) {
                let mut taps = [[0.0; 16]; 9];
                for (lane, filter) in (first + column..filters).take(V::LANES).enumerate() {
                    for (tap, weight) in taps.iter_mut().zip(*source.add(filter * channels + channel)) {
                        tap[lane] = weight;
                    }
                }
                let mut rows = [[V::zero(); 6]; 3];
                for (row, [a, b, c]) in rows.iter_mut().zip(taps.as_chunks().0) {
                    *row = transform::filter([V::load(a.as_ptr()), V::load(b.as_ptr()), V::load(c.as_ptr())]);
                }
                for x in 0..POINTS.isqrt() {
                    let points = transform::filter([rows[0][x], rows[1][x], rows[2][x]]);
                    for (y, point) in points.into_iter().enumerate() {
                        point.store(target.add((y * 6 + x) * matrix_stride + channel * width + column));
                    }
                }
            }
        }
    }
}
