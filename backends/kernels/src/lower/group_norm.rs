//! Group and instance normalisation, in whichever layout the image has.

use abreast_graph::ops::{Binary, GroupNorm};
use abreast_graph::{Extent, Node};
use abreast_hal::Result;

use super::{Lowering, Value};
use crate::expr::Expr;
use crate::kernels::{self, Normalization, Rows};
use crate::plan::Plan;
use crate::view::row_major;

/// In one launch, each group is one team's work. From this many elements on, that takes longer than two more launches.
const LARGE_GROUP: usize = 6 << 10;

/// The same where neighbouring threads take neighbouring groups, and so a team is small.
const LARGE_GROUP_ACROSS: usize = 1 << 9;

impl Lowering<'_> {
    pub(super) fn group_norm(&mut self, node: &Node, op: GroupNorm) -> Result<Value> {
        let (x, ty) = (self.expr(node.inputs[0])?, self.graph.symbolic_ty(node.output));
        let [scale, bias] = [self.view(node.inputs[1])?, self.view(node.inputs[2])?].map(|view| Expr::load(&view));
        let (order, by_group) = (x.natural_order(), [op.groups.into(), ty.shape[1] / op.groups]);
        let is_across = by_group[1].is_always(1) && order != row_major(order.len());
        let large = if is_across { LARGE_GROUP_ACROSS } else { LARGE_GROUP };
        if ty.rank() > 2 && (by_group[1] * ty.shape[2..].iter().product::<Extent>()).likely_reaches(large) {
            let x = Expr::load(&self.view(node.inputs[0])?);
            return Ok(in_several_launches(&mut self.plan, op, &x, [&scale, &bias]).into());
        }

        let [scale, bias] = [scale, bias].map(|parameter| parameter.followed_by(ty.rank() - 2));
        let affine = Expr::argument(ty.dtype, &ty.shape).binary(Binary::Mul, &scale).binary(Binary::Add, &bias);
        // Splitting the channels moves the axes from there on up by one. They stay in the order of memory.
        let reduced = order[1..].iter().map(|&axis| axis + 1).collect();
        let rows = Rows { source: x.split(1, &by_group), kept: vec![0, 1], reduced, is_window: false };
        Ok(Value::produced(ty.dtype, &ty.shape, &order, move |plan, epilogue, output| {
            let (kind, epilogue) = (Normalization::Layer { epsilon: op.epsilon, rms: false }, epilogue.after(&affine));
            kernels::normalize(plan, kind, &rows, &epilogue.split(1, &by_group), &output.split(1, &by_group));
            Ok(())
        }))
    }
}

/// Finds the statistics with the whole device. What is left is a formula, which the next kernel evaluates as it reads.
fn in_several_launches(plan: &mut Plan, op: GroupNorm, x: &Expr, [scale, bias]: [&Expr; 2]) -> Expr {
    let (table, pixel_axes) = (kernels::group_statistics(plan, op, x, scale), x.shape.len() - 2);
    let [means, factors] = [0, 1].map(|part| Expr::load(&table).selected(0, part.into()).followed_by(pixel_axes));
    let scaled = x.cast(table.dtype).binary(Binary::Sub, &means).binary(Binary::Mul, &factors);
    scaled.binary(Binary::Add, &bias.cast(table.dtype).followed_by(pixel_axes)).cast(x.dtype())
}
