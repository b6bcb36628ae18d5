//! The statistics of group normalisation, found by the whole device in one pass over the image.

use abreast_graph::Extent;
use abreast_graph::ops::{Binary, GroupNorm};

use super::reduce::Division;
use super::team::Team;
use super::{Rows, define_combine, vector_width};
use crate::View;
use crate::codegen::{Compute, Space, source};
use crate::expr::Expr;
use crate::plan::Plan;
use crate::view::row_major;

/// For the image `[N, C, ...]`, a table `[2, N, C]` of each channel's group's mean, and its `scale` over that group's deviation.
pub(crate) fn group_statistics(plan: &mut Plan, op: GroupNorm, image: &Expr, scale: &Expr) -> View {
    let (moments, chunk_length) = channel_moments(plan, image);
    let (wide, channels) = (moments.dtype, image.shape[1] / op.groups);
    let (groups, entries) = (image.shape[0] * op.groups, moments.shape[1] * channels);
    let table = plan.scratch(wide, &[2.into(), image.shape[0], image.shape[1]], &row_major(3));
    let scale = scale.cast(wide).broadcast_to(&image.shape[..2]);

    // The entries are few, so the time is that of a lane's dependent loads.
    let team = Team::choose(&plan.target, Extent::ONE, entries * 8, false);
    let mut built = team.kernel("group_statistics", &plan.target, wide);
    define_combine(&mut built.kernel, Binary::Add, wide);
    built.add_reduction("join", "combine", wide, 1);
    let mut kernel = built.kernel;
    kernel.int("groups", groups);
    kernel.int("entries", entries);
    kernel.int("columns", image.shape[2..].iter().product::<Extent>());
    kernel.int("chunk_length", chunk_length);
    kernel.divisor("channels", channels);
    kernel.float("epsilon", op.epsilon);
    kernel.element_reader("moments", &Expr::load(&moments));
    kernel.reader("scale", &Space::new("scale", &[&[0, 1]], &[&scale]), &scale);
    kernel.element_writer("store", &table.as_row_major(&[2.into(), moments.shape[2]]));
    kernel.include(source!("group_statistics"), &[]);
    plan.launch("group_norm statistics".into(), kernel, team.groups(&plan.target, groups));
    table
}

/// The means and then the variances of each channel's pixels, as `[2, chunks, N * C]`, and the pixels in a chunk.
fn channel_moments(plan: &mut Plan, image: &Expr) -> (View, Extent) {
    let rows = Rows::along(image.clone(), &Vec::from_iter(2..image.shape.len()), &[0, 1]);
    let (wide, across) = (Compute::of(image.dtype()).dtype(), rows.lies_across());
    let mut space = Space::new("source", &[&rows.kept, &rows.reduced], &[image]);
    if space.is_contiguous(usize::from(!across), image) {
        space.vectorize(usize::from(!across), vector_width(image, image.dtype()));
    }
    // More chunks cost no launch here.
    let division = Division::of(plan, &space, across, 8);
    let moments = plan.scratch(wide, &[2.into(), division.chunks, space.extent(0)], &row_major(3));
    let mut results = Space::of_axes(&Expr::load(&moments));
    results.vectorize(2, division.row_width);

    let mut kernel = division.kernel(plan, "moments", Binary::Add, wide);
    kernel.reader("source", &space, image);
    kernel.writer("store", &results, &moments);
    kernel.include(source!("moments"), &[]);
    plan.launch("group_norm moments".into(), kernel, division.groups(plan));
    (moments, division.chunk_length)
}
