//! Evaluating an expression into memory.

use std::cmp::Reverse;

use abreast_graph::Instance;

use super::vector_width;
use crate::View;
use crate::codegen::{Kernel, Space, source};
use crate::expr::Expr;
use crate::extents::{extent_of, magnitude};
use crate::plan::Plan;

/// Below this many elements a launch's latency decides, and one kernel should serve every size.
const SMALL: usize = 4096;

/// The side of a transposed tile.
const SIDE: usize = 32;

pub(crate) fn map(plan: &mut Plan, expr: &Expr, output: &View) {
    let mut order: Vec<usize> = (0..output.shape.len()).filter(|&axis| !output.shape[axis].is_always(1)).collect();
    order.sort_by_key(|&axis| Reverse(magnitude(output.strides[axis])));
    let is_small = expr.elements().constant().is_some_and(|elements| elements < SMALL);
    if !is_small && !plan.target.cpu {
        let (source, epilogue) = around_transposed_load(expr, &order)
            .unwrap_or_else(|| (expr.clone(), Expr::argument(expr.dtype(), &expr.shape)));
        if let Some(axes) = transposed_axes(&source, &order) {
            return transpose(plan, expr.label("transpose"), [&source, &epilogue], output, axes);
        }
    }
    let stored = Expr::load(output);
    let mut space = Space::new("item", &[&order], &[expr, &stored]);
    if !is_small && space.is_contiguous(0, &stored) {
        space.vectorize(0, vector_width(expr, output.dtype));
    }
    let items = expr.elements() / space.width();
    let mut kernel = Kernel::new("map", plan.target.group_size());
    kernel.define("WIDTH", space.width());
    kernel.define_type("RESULT", output.dtype);
    kernel.int("items", items);
    kernel.reader("source", &space, expr);
    kernel.writer("store", &space, output);
    kernel.include(source!("map"), &[]);
    plan.launch_threads(expr.label("map"), kernel, items);
}

/// If just one of an expression's large operands must be transposed: that, and the rest as its epilogue.
fn around_transposed_load(expr: &Expr, order: &[usize]) -> Option<(Expr, Expr)> {
    let is_large = |view: &View| order.iter().all(|&axis| !view.strides[axis].is_always(0));
    let views =
        (0..expr.terms.len()).filter_map(|term| Some((term, Expr::load(&expr.view_at(term).filter(is_large)?))));
    let (transposed, straight): (Vec<_>, Vec<_>) = views.partition(|(_, load)| transposed_axes(load, order).is_some());
    let [(term, load)] =
        <[_; 1]>::try_from(transposed).ok().filter(|_| !straight.is_empty() && !expr.has_branches())?;
    let epilogue = expr.replacing(term, &Expr::argument(load.dtype(), &expr.shape));
    Some((load, epilogue))
}

/// The batch's axes, those along which the input is contiguous and those along which the output is,
/// if the last two differ and are long enough to fill half a tile.
fn transposed_axes<'a>(expr: &Expr, order: &'a [usize]) -> Option<[&'a [usize]; 3]> {
    let (_, main) = expr.main_load()?;
    let end = order.iter().rposition(|&axis| main.strides[axis].is_always(1))? + 1;
    let mut start = end - 1;
    // Any grouping of the axes is correct, so the example may decide without a guard.
    while start > 0
        && Instance::example().value(main.strides[order[start - 1]] - extent_of(&expr.shape, &order[start..end])) == 0
    {
        start -= 1;
    }
    let (read, written) = (&order[start..end], &order[end..]);
    let is_worthwhile = written.last().is_some_and(|&axis| !main.strides[axis].is_always(0))
        && [read, written].iter().all(|axes| extent_of(&expr.shape, axes).likely_reaches(SIDE / 2));
    is_worthwhile.then_some([&order[..start], read, written])
}

fn transpose(plan: &mut Plan, label: String, [source, epilogue]: [&Expr; 2], output: &View, axes: [&[usize]; 3]) {
    let space = Space::new("item", &axes, &[source, epilogue, &Expr::load(output)]);
    let (read_tiles, write_tiles) = (space.extent(1).div_ceil(SIDE), space.extent(2).div_ceil(SIDE));
    let mut kernel = Kernel::new("transpose", plan.target.group_size());
    kernel.define("SIDE", SIDE);
    kernel.define_type("RESULT", output.dtype);
    kernel.int("batches", space.extent(0));
    kernel.int("read_extent", space.extent(1));
    kernel.int("write_extent", space.extent(2));
    kernel.divisor("read_tiles", read_tiles);
    kernel.divisor("write_tiles", write_tiles);
    kernel.define_type("VALUE", source.dtype());
    kernel.shared("tile", source.dtype(), SIDE * (SIDE + 1));
    kernel.reader("source", &space, source);
    kernel.reader("finish", &space, epilogue);
    kernel.writer("store", &space, output);
    kernel.include(source!("transpose"), &[]);
    plan.launch(label, kernel, space.extent(0) * read_tiles * write_tiles);
}
