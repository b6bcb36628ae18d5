//! Packing the right matrix of a product into panels.
//!
//! A panel is a few vectors of columns, row after row. The last one is only as wide as it must be,
//! and is padded with zeros to whole vectors.

use crate::kernels::copy::transpose;
use crate::kernels::{Frame, Kernel, Machine, Outcome, Place, STREAMED, share};
use crate::simd::{Isa, Vector, vectorized};

/// A matrix's extents, and its strides in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl Matrix {
    /// Packs the panel that starts at `column`, and returns where it ends.
    ///
    /// # Safety
    /// `source` holds the matrix, and `target` has room for the panel.
    #[inline(always)]
    unsafe fn pack_panel<V: Vector>(&self, source: *const f32, column: usize, target: *mut f32) -> *mut f32 {
        let columns = (self.columns - column).min(V::LANES * V::TILE_VECTORS);
        let width = columns.next_multiple_of(V::LANES);
        // SAFETY: the caller's.
        unsafe {
            let source = source.wrapping_offset(column as isize * self.column_stride);
            if self.column_stride == 1 {
                for row in 0..self.rows {
                    let from = source.offset(row as isize * self.row_stride);
                    for at in (0..width / V::LANES).map(|vector| vector * V::LANES) {
                        V::load_up_to(from.add(at), columns - at).store(target.add(row * width + at));
                    }
                }
                return target.add(self.rows * width);
            }
            if columns < width {
                target.write_bytes(0, self.rows * width);
            }
            if self.row_stride == 1 {
                transpose::<V>(source, self.column_stride, target, width as isize, self.rows, columns);
            } else {
                for row in 0..self.rows {
                    let from = source.offset(row as isize * self.row_stride);
                    for at in 0..columns {
                        *target.add(row * width + at) = *from.offset(at as isize * self.column_stride);
                    }
                }
            }
            target.add(self.rows * width)
        }
    }

    /// Packs the whole matrix.
    ///
    /// # Safety
    /// `source` holds the matrix, and `target` has room for its rows padded to whole vectors.
    #[inline(always)]
    pub unsafe fn pack<V: Vector>(&self, source: *const f32, mut target: *mut f32) {
        for column in (0..self.columns).step_by(V::LANES * V::TILE_VECTORS) {
            // SAFETY: the caller's.
            target = unsafe { self.pack_panel::<V>(source, column, target) };
        }
    }
}

/// Several matrices to pack, each a stack of equally shaped segments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    pub segment: Matrix,
    /// Where each segment starts, within a matrix.
    pub segment_offsets: Vec<isize>,
    /// Where each matrix starts.
    pub matrix_offsets: Vec<isize>,
}

impl Stack {
    /// Elements from one packed matrix to the next.
    pub fn packed_stride(&self, isa: Isa) -> usize {
        self.depth() * self.segment.columns.next_multiple_of(isa.lanes())
    }

    pub fn packed_len(&self, isa: Isa) -> usize {
        self.packed_stride(isa) * self.matrix_offsets.len()
    }

    fn depth(&self) -> usize {
        self.segment.rows * self.segment_offsets.len()
    }
}

pub struct Pack {
    pub machine: Machine,
    pub source: Place,
    pub stack: Stack,
    pub target: Place,
}

impl Pack {
    fn panels_per_matrix(&self) -> usize {
        self.stack.segment.columns.div_ceil(self.machine.isa.panel_width())
    }

    fn panels(&self) -> usize {
        self.panels_per_matrix() * self.stack.matrix_offsets.len()
    }
}

impl Kernel for Pack {
    fn name(&self) -> &'static str {
        "pack"
    }

    fn tasks(&self) -> usize {
        self.machine.tasks_for(self.stack.packed_len(self.machine.isa), STREAMED).min(self.panels())
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Outcome {
        let (isa, stack) = (self.machine.isa, &self.stack);
        let (per_matrix, width) = (self.panels_per_matrix(), isa.panel_width());
        let stride = stack.packed_stride(isa);
        for panel in share(self.panels(), self.tasks(), task) {
            let (matrix, column) = (panel / per_matrix, panel % per_matrix * width);
            let source = frame.read::<f32>(self.source).wrapping_offset(stack.matrix_offsets[matrix]);
            let target = frame.write::<f32>(self.target).wrapping_add(matrix * stride + column * stack.depth());
            // SAFETY: tasks write distinct panels of a target that holds `packed_len` elements.
            unsafe { vectorized!(isa, pack_segments(stack, source, column, target)) };
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn pack_segments<V: Vector>(stack: &Stack, source: *const f32, column: usize, mut target: *mut f32) {
    for &offset in &stack.segment_offsets {
        // SAFETY: the caller's.
        target = unsafe { stack.segment.pack_panel::<V>(source.wrapping_offset(offset), column, target) };
    }
}
