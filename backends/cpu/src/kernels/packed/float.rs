//! Packed weights times rows of `f32`, in `f32` arithmetic.

use std::ops::Range;
use std::ptr::null;

use super::{Grid, PANEL_VECTORS, Product, Sums};
use crate::kernels::gemm::block::{Block, Finish, advance};
use crate::kernels::gemm::element::Element;
use crate::kernels::{Frame, Kernel, Outcome};
use crate::simd::{Vector, vectorized};

/// Rows in a task, and the stretch of the shared dimension that is expanded at once. Together they keep the left
/// operand in the second-level cache.
const BLOCK_ROWS: usize = 256;
const PASS_DEPTH: usize = 512;

/// A layout of packed weights whose values can be had as `f32`.
pub trait FloatPanels: Copy + Send + Sync + 'static {
    /// What a profile calls a product with them.
    const NAME: &str;
    /// Up to this many rows, decoding the weights for each row is quicker than expanding them once.
    const MOST_DIRECT_ROWS: usize;

    fn depth(&self) -> usize;

    fn panel_bytes(&self) -> usize;

    /// # Safety
    /// The panel is laid out for `V`, and the row has [`depth`](Self::depth) values.
    unsafe fn times_row<V: Vector>(&self, panel: *const u8, row: *const f32) -> Sums<V>;

    /// Writes some of a panel's rows as `f32`, `stride` elements apart.
    ///
    /// # Safety
    /// The panel is laid out for `V` and has those rows, and the target has room for them.
    unsafe fn expand<V: Vector>(&self, panel: *const u8, rows: Range<usize>, target: *mut f32, stride: usize);
}

pub struct FloatProduct<M> {
    product: Product,
    matrix: M,
    /// Elements from one row of the left operand to the next.
    left_stride: usize,
    /// Its panels are those of the dense kernel, each of which is one or more of the packed ones.
    grid: Grid,
}

impl<M: FloatPanels> FloatProduct<M> {
    pub fn new(product: Product, matrix: M, left_stride: usize) -> Self {
        let isa = product.machine.isa;
        let panel_bytes = matrix.panel_bytes() * isa.panel_width() / (PANEL_VECTORS * isa.lanes());
        let grid = Grid::new(&product, product.columns.div_ceil(isa.panel_width()), panel_bytes, BLOCK_ROWS, 1);
        Self { product, matrix, left_stride, grid }
    }

    fn is_direct(&self) -> bool {
        self.product.rows <= M::MOST_DIRECT_ROWS
    }

    fn panel(&self, frame: &Frame, index: usize) -> *const u8 {
        frame.read::<u8>(self.product.weights).wrapping_add(index * self.matrix.panel_bytes())
    }

    fn row(&self, frame: &Frame, index: usize) -> *const f32 {
        frame.read::<f32>(self.product.left).wrapping_add(index * self.left_stride)
    }

    /// Expands the weights a panel and a pass at a time, and gives them to the dense kernel.
    unsafe fn multiply_expanded(&self, frame: &Frame, rows: Range<usize>, columns: Range<usize>, scratch: *mut f32) {
        let (isa, depth, output) = (self.product.machine.isa, self.matrix.depth(), self.product.output(frame));
        let (mut starts, mut offsets) = ([null(); BLOCK_ROWS], [0; BLOCK_ROWS]);
        let packed_width = PANEL_VECTORS * isa.lanes();
        for first in (0..depth).step_by(PASS_DEPTH) {
            let pass = first..depth.min(first + PASS_DEPTH);
            for (index, row) in rows.clone().enumerate() {
                (starts[index], offsets[index]) = (self.row(frame, row).wrapping_add(first), row * output.columns);
            }
            let addend = if first == 0 { output.finish.residual } else { output.values };
            let finish = if pass.end == depth { output.finish } else { Finish::NOTHING };
            for column in columns.clone().step_by(isa.panel_width()) {
                let count = isa.panel_width().min(columns.end - column);
                let panels = column / packed_width..(column + count).div_ceil(packed_width);
                let upcoming = self.panel(frame, panels.end).wrapping_add(self.matrix.panel_bytes() / depth * first);
                let block = Block {
                    left: &starts[..rows.len()],
                    depth: pass.len(),
                    right: scratch,
                    columns: 0..count,
                    output: output.values.wrapping_add(column),
                    row_offsets: &offsets[..rows.len()],
                    finish: Finish { bias: advance(finish.bias, column), residual: advance(addend, column), ..finish },
                    upcoming: upcoming.cast(),
                };
                let stride = count.next_multiple_of(isa.lanes());
                // SAFETY: the scratch area holds one pass of a panel, and the block lies within the operands.
                unsafe {
                    vectorized!(isa, expand(self, frame, panels, &pass, scratch, stride));
                    Element::Float.compute(isa, &block);
                }
            }
        }
    }
}

impl<M: FloatPanels> Kernel for FloatProduct<M> {
    fn name(&self) -> &'static str {
        M::NAME
    }

    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        if self.is_direct() { 0 } else { (PASS_DEPTH + 1) * self.product.machine.isa.panel_width() * size_of::<f32>() }
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Outcome {
        let (isa, (rows, panels)) = (self.product.machine.isa, self.grid.locate(task));
        let columns = panels.start * isa.panel_width()..self.product.columns.min(panels.end * isa.panel_width());
        // SAFETY: the caller's; tasks write distinct parts of the output.
        unsafe {
            if self.is_direct() {
                vectorized!(isa, multiply_directly(self, frame, columns));
            } else {
                self.multiply_expanded(frame, rows, columns, scratch.cast());
            }
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn multiply_directly<V: Vector>(kernel: &FloatProduct<impl FloatPanels>, frame: &Frame, columns: Range<usize>) {
    let (output, width) = (kernel.product.output(frame), PANEL_VECTORS * V::LANES);
    for panel in columns.start / width..columns.end.div_ceil(width) {
        for row in 0..kernel.product.rows {
            // SAFETY: the caller's.
            unsafe {
                let sums = kernel.matrix.times_row::<V>(kernel.panel(frame, panel), kernel.row(frame, row));
                output.store(&[sums], row, panel);
            }
        }
    }
}

/// Expands packed panels side by side, into rows of `stride` elements.
///
/// If the last one is half empty, its padding runs over into the start of the next row. So it is expanded first, and the
/// real values then replace that padding.
#[inline(always)]
unsafe fn expand<V: Vector>(
    kernel: &FloatProduct<impl FloatPanels>,
    frame: &Frame,
    panels: Range<usize>,
    pass: &Range<usize>,
    target: *mut f32,
    stride: usize,
) {
    for (position, panel) in panels.enumerate().rev() {
        let target = target.wrapping_add(position * PANEL_VECTORS * V::LANES);
        // SAFETY: the caller's. The target has a spare row for the last row's padding.
        unsafe { kernel.matrix.expand::<V>(kernel.panel(frame, panel), pass.clone(), target, stride) };
    }
}
