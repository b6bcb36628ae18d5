//! Reshaping, joining and padding.

use std::ops::Range;

use abreast_graph::ops::{Pad, PadMode};
use abreast_graph::{DataType, Extent, Node, Op};
use abreast_hal::Result;

use super::{Lowering, Value};
use crate::expr::{Address, Expr, Function};
use crate::view::row_major;
use crate::{View, kernels};

/// The most parts that one expression chooses between.
const MAX_BRANCHES: usize = 8;

/// For each axis of `merged`, the axes of `shape` that it stands for, if a reshape only merges axes.
fn merged_axes(shape: &[Extent], merged: &[Extent]) -> Option<Vec<Range<usize>>> {
    let mut start = 0;
    let mut next = |(axis, &extent): (usize, &Extent)| {
        let first_end = if axis + 1 == merged.len() { shape.len() } else { start };
        let end =
            (first_end..=shape.len()).find(|&end| extent.is_always(shape[start..end].iter().product::<Extent>()))?;
        Some(std::mem::replace(&mut start, end)..end)
    };
    merged.iter().enumerate().map(&mut next).collect()
}

/// The expression in `shape`, if that only merges axes with inner ones along which the expression is repeated. This is
/// how upsampling an image arrives.
fn merge_repeats(expr: &Expr, shape: &[Extent]) -> Option<Expr> {
    let (mut distinct, mut extents, mut factors) = (expr.clone(), Vec::new(), Vec::new());
    for axes in merged_axes(&expr.shape, shape)? {
        let last_varying = axes.clone().rfind(|&axis| !expr.shape[axis].is_always(1) && expr.varies_along(axis));
        let end = last_varying.map_or(axes.end, |axis| axis + 1);
        extents.push(expr.shape[axes.start..end].iter().product());
        factors.push(expr.shape[end..axes.end].iter().product());
        distinct.shape[end..axes.end].fill(Extent::ONE);
    }
    let merged = distinct.reshaped(&extents)?.repeated(&factors, shape);
    Expr::fit_together([&merged].into_iter()).then_some(merged)
}

impl Lowering<'_> {
    pub(super) fn reshape(&mut self, node: &Node, shape: &[Extent]) -> Result<Value> {
        let input = node.inputs[0];
        let mut value = self.value(input)?;
        if value.producer.as_ref().is_some_and(|producer| !producer.is_row_major()) {
            value = self.expr(input)?.into();
        }
        if let Some(expr) = value.expr.reshaped(shape) {
            return Ok(Value { expr, ..value });
        }
        if self.only_transposes_and_reshapes(node) && merged_axes(&value.expr.shape, shape).is_some() {
            return Ok(self.expr(input)?.into());
        }
        if value.producer.is_none()
            && let Some(merged) = merge_repeats(&value.expr, shape)
        {
            return Ok(merged.into());
        }
        let result = self.destination(node, &row_major(shape.len()));
        value.compute(&mut self.plan, Some(result.as_row_major(&value.expr.shape)))?;
        Ok(Value::from(&result))
    }

    /// Whether all that reads a node's result is a transpose, and all that reads that is a reshape, as when
    /// exporters transpose the keys of attention. Axes that strides can't merge then stay apart until that reshape.
    fn only_transposes_and_reshapes(&self, node: &Node) -> bool {
        let next = |node: &Node| self.graph.sole_consumer(node.output).map(|consumer| &self.graph[consumer]);
        let transpose = next(node).filter(|next| matches!(next.op, Op::Transpose(_)));
        transpose.and_then(next).is_some_and(|next| matches!(next.op, Op::Reshape(_)))
    }

    pub(super) fn transpose(&mut self, node: &Node, perm: &[usize]) -> Result<Value> {
        let (x, shape) = (self.expr(node.inputs[0])?, self.graph.dims(node.inputs[0]));
        let perm = match merged_axes(&x.shape, shape).filter(|_| x.shape != shape) {
            Some(axes) => perm.iter().flat_map(|&axis| axes[axis].clone()).collect(),
            None => perm.to_vec(),
        };
        Ok(x.transposed(&perm).into())
    }

    pub(super) fn concat(&mut self, node: &Node, axis: usize) -> Result<Value> {
        let inputs = node.inputs.iter().filter(|&&input| !self.graph.symbolic_ty(input).is_empty());
        let parts = inputs.map(|&input| self.expr(input)).collect::<Result<Vec<_>>>()?;
        Ok(self.join(&parts, axis, |lowering, _, order| lowering.destination(node, order)).into())
    }

    /// Joins parts along an axis. If they are too many for one expression, they are copied into the
    /// view that `destination` gives for the whole's shape and order of axes.
    pub(super) fn join(
        &mut self,
        parts: &[Expr],
        axis: usize,
        destination: impl FnOnce(&mut Self, &[Extent], &[usize]) -> View,
    ) -> Expr {
        if parts.len() <= MAX_BRANCHES && Expr::fit_together(parts.iter()) {
            return Expr::concat(parts, axis);
        }
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let result = destination(self, &shape, &parts[0].natural_order());
        let (mut start, mut rest) = (Extent::ZERO, parts);
        while !rest.is_empty() {
            let fits = |&count: &usize| Expr::fit_together(rest[..count].iter());
            let count = (2..=rest.len().min(MAX_BRANCHES)).take_while(fits).last().unwrap_or(1);
            let joined = Expr::concat(&rest[..count], axis);
            kernels::map(&mut self.plan, &joined, &result.narrowed(axis, start, joined.shape[axis]));
            start += joined.shape[axis];
            rest = &rest[count..];
        }
        Expr::load(&result)
    }

    pub(super) fn pad(&mut self, node: &Node, pad: &Pad<Extent>) -> Result<Value> {
        let shape = self.graph.dims(node.output);
        if self.graph.symbolic_ty(node.inputs[0]).is_empty() {
            return Ok(self.cheap(node.inputs[1])?.broadcast_to(shape).into());
        }
        let mut x = self.cheap(node.inputs[0])?;
        x.shape = self.graph.dims(node.inputs[0]).to_vec();
        if pad.mode == PadMode::Constant {
            return Ok(x.surrounded(&pad.before, shape, &self.cheap(node.inputs[1])?).into());
        }
        let walks: Vec<_> = (0..shape.len()).map(|axis| shape[axis].is_always(x.shape[axis]).then_some(axis)).collect();
        let index = |axis: usize| {
            let position = Expr::position(shape, Address::along(axis, shape.len(), -pad.before[axis]));
            let extent = Expr::extent(DataType::I32, x.shape[axis]);
            (axis, Expr::apply(Function::Padding(pad.mode), &[&position, &extent]))
        };
        let indices: Vec<_> = (0..shape.len()).filter(|&axis| walks[axis].is_none()).map(index).collect();
        Ok(x.looked_up(shape, &walks, &indices).into())
    }
}
