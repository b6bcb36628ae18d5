//! Preparing 8-bit matrices for an exact integer product.
//!
//! With VNNI, bytes multiply as they are and the left zero point becomes a bias. Elsewhere both
//! sides are centred on their zero points as `i16`, which nothing can saturate.

use std::slice;

use abreast_graph::{Extent, Instance, Size};

use super::gemm::element::Element;
use super::{Frame, Kernel, Machine, Outcome, Place, STREAMED, share};
use crate::simd::Isa;

/// Flipping this bit of an `i8` and of its zero point makes them `u8`s with the same difference.
pub fn sign_flip(signed: bool) -> u8 {
    if signed { 0x80 } else { 0 }
}

#[inline(always)]
fn centered(value: u8, zero: u8, flip: u8) -> i16 {
    i16::from(value ^ flip) - i16::from(zero ^ flip)
}

/// Turns dense rows of bytes into rows of `i16`, padded to an even length.
pub struct Center {
    pub machine: Machine,
    pub source: Place,
    /// One for each row.
    pub zeros: Place,
    pub flip: u8,
    pub rows: usize,
    pub depth: usize,
    pub target: Place,
}

impl Kernel for Center {
    fn name(&self) -> &'static str {
        "center"
    }

    fn tasks(&self) -> usize {
        self.machine.tasks_for(self.rows * self.depth, 2 * STREAMED).min(self.rows)
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Outcome {
        let stride = self.depth.next_multiple_of(2);
        for row in share(self.rows, self.tasks(), task) {
            // SAFETY: all three have this row, which no other task writes.
            let (source, zero, target) = unsafe {
                (
                    slice::from_raw_parts(frame.read::<u8>(self.source).add(row * self.depth), self.depth),
                    *frame.read::<u8>(self.zeros).add(row),
                    slice::from_raw_parts_mut(frame.write::<i16>(self.target).add(row * stride), stride),
                )
            };
            target[stride - 1] = 0;
            for (result, &value) in target.iter_mut().zip(source) {
                *result = centered(value, zero, self.flip);
            }
        }
        Ok(())
    }
}

/// Dense right matrices of bytes, `[count, depth, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IntegerMatrices<S = usize> {
    /// What they are packed as. For quads, the centred values fit `i8`, `depth` is a multiple of
    /// four, there is one matrix, and the sums of its columns follow it.
    pub element: Element,
    pub flip: u8,
    pub count: S,
    pub depth: S,
    pub columns: S,
}

impl<S: Size> IntegerMatrices<S> {
    /// 32-bit elements along the shared dimension.
    pub fn packed_depth(&self) -> S {
        S::from_extent(self.depth.extent().div_ceil(if self.element == Element::Quad { 4 } else { 2 }))
    }

    pub fn packed_stride(&self, isa: Isa) -> S {
        S::from_extent(self.columns.extent().next_multiple_of(isa.lanes()) * self.packed_depth())
    }

    pub fn packed_len(&self, isa: Isa) -> S {
        S::from_extent(self.count.extent() * self.packed_stride(isa) + self.columns)
    }
}

impl IntegerMatrices<Extent> {
    pub fn at(&self, instance: &Instance) -> IntegerMatrices {
        let [count, depth, columns] = [self.count, self.depth, self.columns].map(|extent| instance.size(extent));
        IntegerMatrices { element: self.element, flip: self.flip, count, depth, columns }
    }
}

/// A zero point for each column of each matrix.
pub enum Zeros {
    Known(Vec<u8>),
    Computed(Place),
}

pub struct PackIntegers {
    pub machine: Machine,
    pub source: Place,
    pub matrices: IntegerMatrices,
    pub zeros: Zeros,
    pub target: Place,
}

impl Kernel for PackIntegers {
    fn name(&self) -> &'static str {
        "pack"
    }

    fn tasks(&self) -> usize {
        self.matrices.count * self.matrices.columns.div_ceil(self.machine.isa.panel_width())
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Outcome {
        let (isa, matrices) = (self.machine.isa, &self.matrices);
        let &IntegerMatrices { depth, columns, flip, .. } = matrices;
        let panels = columns.div_ceil(isa.panel_width());
        let (matrix, first) = (task / panels, task % panels * isa.panel_width());
        let count = isa.panel_width().min(columns - first);
        let width = count.next_multiple_of(isa.lanes());
        let zeros = match &self.zeros {
            Zeros::Known(zeros) => zeros.as_ptr(),
            Zeros::Computed(place) => frame.read(*place),
        };
        let target = frame.write::<i32>(self.target);
        // SAFETY: these are this task's parts of the operands.
        let (source, zeros, panel, sums) = unsafe {
            let panel = target.add(matrix * matrices.packed_stride(isa) + first * matrices.packed_depth());
            (
                slice::from_raw_parts(frame.read::<u8>(self.source).add(matrix * depth * columns), depth * columns),
                slice::from_raw_parts(zeros.add(matrix * columns + first), count),
                slice::from_raw_parts_mut(panel, matrices.packed_depth() * width),
                target.add(matrices.count * matrices.packed_stride(isa) + first),
            )
        };
        panel.fill(0);
        for (k, row) in source.chunks_exact(columns).enumerate() {
            let values = row[first..].iter().zip(zeros).map(|(&value, &zero)| centered(value, zero, flip));
            if matrices.element == Element::Quad {
                let quads = bytemuck::cast_slice_mut::<_, [i8; 4]>(&mut panel[k / 4 * width..]);
                quads.iter_mut().zip(values).for_each(|(quad, value)| quad[k % 4] = value as i8);
            } else {
                let pairs = bytemuck::cast_slice_mut::<_, [i16; 2]>(&mut panel[k / 2 * width..]);
                pairs.iter_mut().zip(values).for_each(|(pair, value)| pair[k % 2] = value);
            }
        }
        if matrices.element == Element::Quad {
            for column in 0..count {
                let bytes = panel[column..].iter().step_by(width).flat_map(|quad| quad.to_ne_bytes());
                // SAFETY: there is a sum for each column, and only this task has these.
                unsafe { *sums.add(column) = bytes.map(|byte| i32::from(byte as i8)).fold(0, i32::wrapping_add) };
            }
        }
        Ok(())
    }
}

/// The bias that takes a single `u8` zero point on the left out of a product of quads.
pub struct ZeroPointBias {
    pub zero: Place,
    pub column_sums: Place,
    pub columns: usize,
    pub target: Place,
}

impl Kernel for ZeroPointBias {
    fn name(&self) -> &'static str {
        "zero point"
    }

    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, frame: &Frame, _: usize, _: *mut u8) -> Outcome {
        // SAFETY: there is one zero point, and a sum and a result for each column.
        let (zero, sums, target) = unsafe {
            (
                i32::from(*frame.read::<u8>(self.zero)),
                slice::from_raw_parts(frame.read::<i32>(self.column_sums), self.columns),
                slice::from_raw_parts_mut(frame.write::<i32>(self.target), self.columns),
            )
        };
        target.iter_mut().zip(sums).for_each(|(bias, sum)| *bias = sum.wrapping_mul(-zero));
        Ok(())
    }
}
