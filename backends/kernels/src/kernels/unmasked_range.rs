//! Finding the keys that an attention's mask leaves to each query, so that the others need not be read.

use abreast_graph::DataType::{F16, I32};
use abreast_graph::ops::Binary;

use super::team::Team;
use super::vector_width;
use crate::View;
use crate::codegen::{Space, source};
use crate::expr::Expr;
use crate::plan::Plan;
use crate::view::row_major;

/// `mask` is `[B, S, T]`. The result is [`Attention::ranges`](crate::Attention::ranges).
pub(crate) fn unmasked_ranges(plan: &mut Plan, mask: &Expr) -> View {
    // A mask saturates on its way into `f16`.
    let (hidden, seen) = if mask.dtype() == F16 { (-65504.0, -4096.0) } else { (-1e30, -1e20) };
    let ranges = plan.scratch(I32, &[mask.shape[0], mask.shape[1], 2.into()], &row_major(3));
    let mut space = Space::new("source", &[&[0, 1], &[2]], &[mask]);
    if space.is_contiguous(1, mask) {
        space.vectorize(1, vector_width(mask, mask.dtype()));
    }
    let (rows, keys) = (space.extent(0), space.extent(1));
    let team = Team::choose(&plan.target, rows, keys / space.width(), false);

    let mut built = team.kernel("unmasked_range", &plan.target, I32);
    let greater = built.kernel.combiner(Binary::Max, I32);
    built.add_reduction("join", &greater, I32, 3);
    let mut kernel = built.kernel;
    kernel.define("WIDTH", space.width());
    kernel.int("rows", rows);
    kernel.int("keys", keys);
    kernel.float("hidden", hidden);
    kernel.float("seen", seen);
    kernel.reader("source", &space, mask);
    kernel.element_writer("store", &ranges.as_row_major(&[rows, 2.into()]));
    kernel.include(source!("unmasked_range"), &[]);
    plan.launch("unmasked keys".into(), kernel, team.groups(&plan.target, rows));
    ranges
}
