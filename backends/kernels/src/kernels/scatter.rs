//! Writing at computed positions.

use abreast_graph::DataType;
use abreast_graph::ops::Binary;

use super::team::is_short;
use super::{GROUP_SIZE, Rows, define_combine};
use crate::View;
use crate::codegen::{Kernel, Space, source};
use crate::expr::Expr;
use crate::plan::Plan;

/// Up to this many replacements in a row, applying them in order is quicker than two more launches.
const SHORT_ROW: usize = 32;

/// Updates the dense `output` at the positions that `targets` gives. `combine` is `None` to replace.
pub(crate) fn scatter(plan: &mut Plan, combine: Option<Binary>, targets: &Rows, updates: &Expr, output: &View) {
    let flat = output.as_row_major(&[output.elements()]);
    let claims = plan.scratch(DataType::U32, &flat.shape, &[0]);
    let fits = || flat.elements() * 4 <= plan.target.max_binding_bytes;
    let in_order = combine.is_some() || is_short(targets.columns(), SHORT_ROW) || !fits();
    let space = Space::new("item", &[&targets.kept, &targets.reduced], &[&targets.source, updates]);
    let current = Expr::load(&flat);
    let elements = Space::new("element", &[&[0]], &[&current]);
    for &stage in if in_order { &["IN_ORDER"][..] } else { &["CLEAR", "CLAIM", "COMMIT"] } {
        let mut kernel = Kernel::new("scatter", GROUP_SIZE);
        kernel.define("STAGE", stage);
        kernel.define_flag("COMBINES", combine.is_some());
        kernel.divisor("rows", space.extent(0));
        kernel.int("columns", space.extent(1));
        kernel.reader("target", &space, &targets.source);
        if let Some(binary) = combine {
            define_combine(&mut kernel, binary, output.dtype);
            kernel.reader("current", &elements, &current);
        } else {
            kernel.define_type("VALUE", output.dtype);
        }
        let stores = matches!(stage, "IN_ORDER" | "COMMIT");
        if stores {
            kernel.reader("update", &space, updates);
            kernel.writer("store", &elements, &flat);
        }
        let claims = if in_order { String::new() } else { kernel.buffer(claims.storage, 4, !stores) };
        kernel.include(source!("scatter"), &[("$claims", &claims)]);
        let threads = if in_order { space.extent(0) } else { updates.elements() };
        plan.launch("scatter".into(), kernel, threads.div_ceil(GROUP_SIZE));
    }
}
