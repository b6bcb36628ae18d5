//! Finding where the extreme elements of each row are.

use abreast_graph::ops::{ArgReduce, Binary, TopK};
use abreast_graph::{DataType, Extent};

use super::team::Team;
use super::{GROUP_SIZE, Rows, define_combine};
use crate::View;
use crate::codegen::{Kernel, Space, source};
use crate::expr::Expr;
use crate::plan::Plan;

/// Adds `source` and `store`, which both take a row and a column.
fn add_rows(kernel: &mut Kernel, rows: &Rows, output: &View) -> Extent {
    let indices = [&rows.kept[..], &rows.reduced];
    let space = Space::new("source", &indices, &[&rows.source]);
    kernel.define("IS_NAN(x)", if rows.source.dtype().is_float() { "isnan(x)" } else { "false" });
    kernel.int("rows", space.extent(0));
    kernel.divisor("columns", space.extent(1));
    kernel.reader("source", &space, &rows.source);
    kernel.writer("store", &Space::new("result", &indices, &[&Expr::load(output)]), output);
    space.extent(0)
}

pub(crate) fn arg_reduce(plan: &mut Plan, op: &ArgReduce, rows: &Rows, output: &View) {
    let dtype = rows.source.dtype();
    let team = Team::choose(&plan.target, output.elements(), rows.columns(), rows.lies_across());
    let mut built = team.kernel("arg_reduce", &plan.target, dtype);
    define_combine(&mut built.kernel, if op.greatest { Binary::Max } else { Binary::Min }, dtype);
    let least = built.kernel.combiner(Binary::Min, DataType::I32);
    built.add_reduction("join_values", "combine", dtype, 1);
    built.add_reduction("join_columns", &least, DataType::I32, 1);
    let mut kernel = built.kernel;
    kernel.int("last", usize::from(op.last));
    let count = add_rows(&mut kernel, rows, output);
    kernel.include(source!("arg_reduce"), &[]);
    plan.launch(rows.source.label("arg_reduce"), kernel, team.groups(count));
}

pub(crate) fn top_k(plan: &mut Plan, op: &TopK, rows: &Rows, output: &View) {
    let mut kernel = Kernel::new("top_k", GROUP_SIZE);
    kernel.define_type("VALUE", rows.source.dtype());
    kernel.int("count", output.shape[op.axis]);
    kernel.int("greatest", usize::from(op.greatest));
    add_rows(&mut kernel, rows, output);
    kernel.include(source!("top_k"), &[]);
    plan.launch("top_k".into(), kernel, rows.source.elements().div_ceil(GROUP_SIZE));
}
