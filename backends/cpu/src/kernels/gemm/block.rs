//! One thread's part of a product: the order in which its tiles meet the caches.

use std::ops::Range;
use std::ptr::null;

use super::arithmetic::Arithmetic;
use super::tile::{TILE_ROWS, Tile};
use crate::kernels::activation::{Activation, apply_in_place};
use crate::memory::CACHE_LINE;
use crate::simd::Vector;

/// The most elements of the shared dimension summed in one pass. Besides keeping the operands in
/// the second-level cache, summing in passes keeps long dot products accurate.
pub const PASS_DEPTH: usize = 768;
/// A right operand of at most this many elements stays cached while the rows stream past it.
pub const RESIDENT_ELEMENTS: usize = 32 * 1024;

/// What happens to a product on its way out. Pointers are null when absent.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    /// One value a column.
    pub bias: *const f32,
    /// Laid out like the output, which it may be.
    pub residual: *const f32,
    pub clamp: Option<(f32, f32)>,
    pub activations: &'a [Activation],
}

impl Finish<'_> {
    pub const NOTHING: Self = Self { bias: null(), residual: null(), clamp: None, activations: &[] };

    /// Adds the residual to a vector that already has its bias, clamps it, and stores up to `count`
    /// of its lanes at `offset`.
    ///
    /// # Safety
    /// Those elements are valid in `output` and in the residual.
    #[inline(always)]
    pub unsafe fn store<V: Vector>(&self, mut value: V, output: *mut f32, offset: usize, count: usize) {
        // SAFETY: the caller's.
        unsafe {
            if !self.residual.is_null() {
                value = value + V::load_up_to(self.residual.add(offset), count);
            }
            if let Some((low, high)) = self.clamp {
                value = value.at_least(V::splat(low)).at_most(V::splat(high));
            }
            value.store_up_to(output.add(offset), count);
        }
    }
}

/// Some rows of the left matrix times some columns of a packed right matrix.
///
/// A left row is `segments` runs of `depth` elements, each found through a table. That makes one
/// kernel of dense products and of convolutions, whose segments are the window's taps.
pub struct Block<'a> {
    /// For each segment, where each row's run starts.
    pub left: &'a [*const f32],
    pub depth: usize,
    /// The whole packed matrix, of `segments * depth` rows.
    pub right: *const f32,
    /// Starts at a multiple of the panel width, and ends at one or at the matrix's edge.
    pub columns: Range<usize>,
    pub output: *mut f32,
    /// Where each row starts in the output.
    pub row_offsets: &'a [usize],
    pub finish: Finish<'a>,
    /// The packed data that this thread will probably need next, or null.
    pub upcoming: *const f32,
}

/// A stretch of the shared dimension: whole segments, or part of one.
struct Pass {
    segments: Range<usize>,
    elements: Range<usize>,
}

impl Block<'_> {
    /// # Safety
    /// Every pointer is valid for the extents given, and no other thread uses this part of the
    /// output. There is at least one row and one segment.
    #[inline(always)]
    pub unsafe fn compute<V: Vector, E: Arithmetic<V>>(&self) {
        V::outline(
            #[inline(always)]
            || {
                let segments = self.left.len() / self.row_offsets.len();
                let mut pass = self.pass_from(segments, 0, 0);
                while let Some(current) = pass {
                    pass = if current.elements.end < self.depth {
                        self.pass_from(segments, current.segments.start, current.elements.end)
                    } else {
                        self.pass_from(segments, current.segments.end, 0)
                    };
                    // SAFETY: the caller's.
                    unsafe { self.compute_pass::<V, E>(segments, &current, pass.as_ref()) };
                }
            },
        )
    }

    /// The pass that starts at the given place. Passes are made about equally long.
    fn pass_from(&self, segments: usize, segment: usize, element: usize) -> Option<Pass> {
        let even_share = |total: usize, most: usize| total.div_ceil(total.div_ceil(most));
        if segment == segments {
            None
        } else if self.depth > PASS_DEPTH {
            let end = element + even_share(self.depth - element, PASS_DEPTH);
            Some(Pass { segments: segment..segment + 1, elements: element..end })
        } else {
            let count = even_share(segments - segment, PASS_DEPTH / self.depth.max(1));
            Some(Pass { segments: segment..segment + count, elements: 0..self.depth })
        }
    }

    /// Where `pass` starts in the panel at `column`.
    #[inline(always)]
    fn panel<V: Vector>(&self, segments: usize, pass: &Pass, column: usize) -> *const f32 {
        let width = (self.columns.end - column).min(V::LANES * V::TILE_VECTORS);
        let row = pass.segments.start * self.depth + pass.elements.start;
        let offset = column * segments * self.depth + row * width.next_multiple_of(V::LANES);
        self.right.wrapping_add(offset)
    }

    #[inline(always)]
    unsafe fn compute_pass<V: Vector, E: Arithmetic<V>>(&self, segments: usize, pass: &Pass, next: Option<&Pass>) {
        let width = V::LANES * V::TILE_VECTORS;
        let rows = self.row_offsets.len();
        let tiles = rows.div_ceil(TILE_ROWS);
        let pass_depth = pass.segments.len() * pass.elements.len();
        let is_first = pass.segments.start == 0 && pass.elements.start == 0;
        let addend = if is_first { self.finish.residual } else { self.output };
        let finish = if next.is_none() { self.finish } else { Finish::NOTHING };

        // A group of panels is swept by each tile of rows in turn. Small panels form one group, so
        // that the output is written in order; large ones go alone, each fetching the next.
        let is_resident = pass_depth * self.columns.len() <= RESIDENT_ELEMENTS;
        let group_width = if is_resident { self.columns.len() } else { width };
        let ahead_step = (E::UNROLL * width * size_of::<f32>()).div_ceil(tiles).min(CACHE_LINE);
        let mut tile = Tile {
            left: null(),
            segment_stride: rows,
            segments: pass.segments.len(),
            start: pass.elements.start,
            depth: pass.elements.len(),
            right: null(),
            output: self.output,
            row_offsets: null(),
            columns: 0,
            addend,
            bias: null(),
            clamp: finish.clamp,
            ahead: null(),
            ahead_step,
        };

        let mut group_start = self.columns.start;
        while group_start < self.columns.end {
            let group_end = (group_start + group_width).min(self.columns.end);
            let ahead = match next {
                _ if group_end < self.columns.end => self.panel::<V>(segments, pass, group_end),
                Some(next) => self.panel::<V>(segments, next, self.columns.start),
                None => self.upcoming,
            };
            (tile.ahead, tile.ahead_step) =
                if ahead.is_null() { (self.right.cast(), 0) } else { (ahead.cast(), ahead_step) };

            // Tiles of nearly equal height: a last one of a row or two would run at half speed.
            let (height, taller) = (rows / tiles, rows % tiles);
            let mut row = 0;
            for index in 0..tiles {
                let height = height + usize::from(index < taller);
                let row_offsets = &self.row_offsets[row..row + height];
                tile.left = self.left[pass.segments.start * rows + row..].as_ptr();
                tile.row_offsets = row_offsets.as_ptr();
                let mut column = group_start;
                while column < group_end {
                    tile.right = self.panel::<V>(segments, pass, column);
                    tile.columns = (group_end - column).min(width);
                    tile.output = self.output.wrapping_add(column);
                    tile.addend = advance(addend, column);
                    tile.bias = advance(finish.bias, column);
                    // SAFETY: the tile lies within the block.
                    unsafe { tile.compute::<V, E>(height) };
                    tile.ahead = tile.ahead.wrapping_add(pass_depth / E::UNROLL * tile.ahead_step);
                    column += width;
                }
                let written = self.output.wrapping_add(group_start);
                let count = group_end - group_start;
                // SAFETY: these rows and columns were just written.
                unsafe { apply_in_place::<V>(finish.activations, written, row_offsets, count) };
                row += height;
            }
            group_start = group_end;
        }
    }
}

/// Moves a pointer on, unless it is null.
#[inline(always)]
pub fn advance(pointer: *const f32, count: usize) -> *const f32 {
    if pointer.is_null() { pointer } else { pointer.wrapping_add(count) }
}
