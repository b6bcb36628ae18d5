//! Combining the elements along some axes.

use std::cmp::Reverse;

use abreast_graph::ops::Binary;
use abreast_graph::{DataType, Extent};

use super::team::Team;
use super::{define_combine, vector_width};
use crate::View;
use crate::codegen::{Compute, Kernel, Space, source};
use crate::expr::Expr;
use crate::extents::{extent_of, magnitude, stays_within};
use crate::plan::Plan;

/// The most taps of a window that a thread takes in one unrolled loop.
const MAX_UNROLLED: usize = 49;

/// The most loads that one thread adds up, which bounds the rounding error of a long sum.
const MAX_CHAIN: usize = 1024;

/// A somewhat longer sum is not worth a second launch.
const LONGEST_CHAIN: usize = 4 * MAX_CHAIN;

/// A second launch takes as long as this many dependent loads.
const LOADS_IN_A_LAUNCH: usize = 64;

/// About how many of a product's multiply-adds take as long as one term here.
const COST_OF_A_LOAD: usize = 8;

/// An expression seen as rows and columns.
pub(crate) struct Rows {
    pub source: Expr,
    /// The axes that number the rows, outermost first. The result has them too, by the same numbers.
    pub kept: Vec<usize>,
    /// The axes along each row.
    pub reduced: Vec<usize>,
    /// Whether the reduced axes are a window's, and so the same for every input shape.
    pub is_window: bool,
}

impl Rows {
    /// Rows along `axes`, numbered in `order`.
    pub fn along(source: Expr, axes: &[usize], order: &[usize]) -> Self {
        let kept = order.iter().copied().filter(|axis| !axes.contains(axis)).collect();
        Self { source, kept, reduced: axes.to_vec(), is_window: false }
    }

    /// Rows along all axes after those in `order`.
    pub fn of_windows(source: Expr, order: &[usize]) -> Self {
        let reduced = (order.len()..source.shape.len()).collect();
        Self { source, kept: order.to_vec(), reduced, is_window: true }
    }

    /// Whether neighbouring elements in memory belong to neighbouring rows.
    pub(super) fn lies_across(&self) -> bool {
        let contiguous = |axes: &[usize]| axes.iter().any(|&axis| self.source.is_contiguous_along(axis));
        contiguous(&self.kept) && !contiguous(&self.reduced)
    }

    pub(super) fn columns(&self) -> Extent {
        extent_of(&self.source.shape, &self.reduced)
    }
}

pub(crate) fn reduce(plan: &mut Plan, label: &str, binary: Binary, rows: &Rows, epilogue: &Expr, output: &View) {
    let Rows { source, kept, .. } = rows;
    let mut reduced = rows.reduced.clone();
    if let Some((_, main)) = source.main_load() {
        reduced.sort_by_key(|&axis| Reverse(magnitude(main.strides[axis])));
    }
    let columns = rows.columns();
    let unrolled = rows.is_window && columns.constant().is_some_and(|columns| columns <= MAX_UNROLLED);
    let across = unrolled || rows.lies_across();

    let mut space = Space::new("source", &[kept, &reduced], &[source]);
    let width = vector_width(source, source.dtype());
    if !across {
        space.vectorize(1, if space.is_contiguous(1, source) { width } else { 1 });
    } else if let Some(0 | 1) = space.main_stride(0, source) {
        // With no stride, the rows share each load, as a group's filters share its pixels.
        let mut results = Space::new("result", &[kept], &[epilogue, &Expr::load(output)]);
        results.vectorize(0, width);
        space.vectorize(0, results.width());
    }
    if unrolled {
        space.fix(1);
    }
    let division =
        if unrolled { Division::undivided(&space) } else { Division::of(plan, &space, across, LOADS_IN_A_LAUNCH) };
    let Division { chunks, row_width, .. } = division;

    // With several chunks, this launch stores their totals along one more axis.
    let chunk_axis = [output.shape.len()];
    let partials = (!chunks.is_always(1)).then(|| {
        let others = (0..output.shape.len()).filter(|axis| !kept.contains(axis));
        let order: Vec<usize> = chunk_axis.into_iter().chain(others).chain(kept.iter().copied()).collect();
        let view = plan.scratch(Compute::of(source.dtype()).dtype(), &[&output.shape[..], &[chunks]].concat(), &order);
        (Expr::argument(view.dtype, &view.shape), view)
    });
    let (finish, stored, chunk_axes) = match &partials {
        Some((identity, view)) => (identity, view, &chunk_axis[..]),
        None => (epilogue, output, &[][..]),
    };
    let mut results = Space::new("result", &[chunk_axes, kept], &[finish, &Expr::load(stored)]);
    results.vectorize(1, row_width);

    let mut kernel = division.kernel(plan, "reduce", binary, source.dtype());
    if unrolled {
        kernel.define("COLUMNS", columns.fix());
    }
    kernel.define_type("RESULT", stored.dtype);
    kernel.reader("source", &space, source);
    kernel.reader("finish", &results, finish);
    kernel.writer("store", &results, stored);
    kernel.work = source.elements() * COST_OF_A_LOAD;
    kernel.include(source!("reduce"), &[]);
    plan.launch(finish.label(label), kernel, division.groups(plan));

    if let Some((_, view)) = partials {
        let rows = Rows { source: Expr::load(&view), kept: kept.clone(), reduced: chunk_axis.into(), is_window: false };
        reduce(plan, label, binary, &rows, epilogue, output);
    }
}

/// How teams share out a space whose indices are a row and a column. Each takes a vector of rows and a chunk of the columns.
pub(super) struct Division {
    team: Team,
    /// One of the two widths is 1.
    pub row_width: usize,
    column_width: usize,
    row_vectors: Extent,
    columns: Extent,
    pub chunks: Extent,
    pub chunk_length: Extent,
}

impl Division {
    /// `across` says that the space's vectors lie along the rows. Up to `uncut_loads` for each thread, a row is one chunk.
    pub fn of(plan: &Plan, space: &Space, across: bool, uncut_loads: usize) -> Self {
        let (row_width, column_width) = if across { (space.width(), 1) } else { (1, space.width()) };
        let (row_vectors, columns) = (space.extent(0) / row_width, space.extent(1));
        let items = columns / column_width;
        let team = Team::choose(&plan.target, row_vectors, items, across);
        let chunks = chunk_count(plan, row_vectors * team.lanes, items.div_ceil(team.lanes), uncut_loads);
        let chunk_length = items.div_ceil(chunks).next_multiple_of(team.lanes) * column_width;
        let chunks = if chunks.is_always(1) { chunks } else { columns.div_ceil(chunk_length) };
        Self { team, row_width, column_width, row_vectors, columns, chunks, chunk_length }
    }

    /// One thread for each vector of rows.
    fn undivided(space: &Space) -> Self {
        let (row_width, columns) = (space.width(), space.extent(1));
        let row_vectors = space.extent(0) / row_width;
        Self {
            team: Team::ALONE,
            row_width,
            column_width: 1,
            row_vectors,
            columns,
            chunks: Extent::ONE,
            chunk_length: columns,
        }
    }

    /// Starts a kernel that has these numbers, and `join`, which combines a vector of rows over the team.
    pub fn kernel(&self, plan: &Plan, name: &str, binary: Binary, dtype: DataType) -> Kernel {
        let mut built = self.team.kernel(name, &plan.target, dtype);
        define_combine(&mut built.kernel, binary, dtype);
        built.add_reduction("join", "combine", dtype, self.row_width);
        let mut kernel = built.kernel;
        kernel.define("ROW_WIDTH", self.row_width);
        kernel.define("COLUMN_WIDTH", self.column_width);
        kernel.divisor("row_vectors", self.row_vectors);
        kernel.int("columns", self.columns);
        kernel.int("chunks", self.chunks);
        kernel.int("chunk_length", self.chunk_length);
        kernel
    }

    pub fn groups(&self, plan: &Plan) -> Extent {
        self.team.groups(&plan.target, self.row_vectors * self.chunks)
    }
}

/// Into how many chunks to cut the rows, if `threads` would otherwise each make `loads` loads.
fn chunk_count(plan: &Plan, threads: Extent, loads: Extent, uncut_loads: usize) -> Extent {
    let worthwhile = loads.with(uncut_loads, |loads, uncut| Some(if loads > uncut { loads / 8 } else { 1 }));
    let to_fill = (Extent::from(Team::threads_to_fill(&plan.target)) / threads).min(worthwhile);
    if !to_fill.likely_reaches(2) && stays_within(loads, LONGEST_CHAIN) {
        return Extent::ONE;
    }
    let for_accuracy = loads.with(0, |loads, _| {
        let loads = loads as usize;
        Some(if loads > LONGEST_CHAIN { loads.div_ceil(MAX_CHAIN) as i64 } else { 1 })
    });
    to_fill.max(for_accuracy)
}
