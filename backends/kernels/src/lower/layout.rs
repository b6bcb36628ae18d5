//! Reshaping, joining and padding.

use std::ops::Range;

use abreast_graph::ops::{Pad, PadMode};
use abreast_graph::{DataType, Extent, Node, Op};
use abreast_hal::Result;

use super::{Lowering, Value};
use crate::expr::{Address, Expr, Function};
use crate::extents::magnitude;
use crate::view::{channels_last, row_major};
use crate::{View, kernels};

/// The most parts that one expression chooses between.
const MAX_BRANCHES: usize = 8;

/// For each axis of `merged`, the axes of `shape` that it stands for, if a reshape only merges axes.
pub(super) fn merged_axes(shape: &[Extent], merged: &[Extent]) -> Option<Vec<Range<usize>>> {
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

/// A copy of the expression in `shape`, which merges these ranges of its axes. The copy takes an epilogue.
pub(super) fn merging_copy(expr: Expr, shape: &[Extent], ranges: Vec<Range<usize>>, order: &[usize]) -> Value {
    Value::produced(expr.dtype(), shape, order, move |plan, epilogue, output| {
        let (mut epilogue, mut output) = (epilogue.clone(), output.clone());
        for (axis, range) in ranges.iter().enumerate().rev() {
            let extents = &expr.shape[range.clone()];
            (epilogue, output) = (epilogue.split(axis, extents), output.split(axis, extents));
        }
        kernels::map(plan, &epilogue.after(&expr), &output);
        Ok(())
    })
}

/// Whether the result of such a copy is an image whose channels were closer together in memory than its pixels.
fn has_channels_innermost(expr: &Expr, ranges: &[Range<usize>]) -> bool {
    let Some((_, address)) = expr.main_load().filter(|_| ranges.len() >= 4) else { return false };
    let spacing = |range: &Range<usize>| {
        let longest = range.clone().max_by_key(|&axis| magnitude(expr.shape[axis]));
        let long = longest.filter(|&axis| !expr.shape[axis].is_always(1));
        long.map_or(u64::MAX, |axis| magnitude(address.strides[axis]))
    };
    ranges[2..].iter().all(|range| spacing(&ranges[1]) < spacing(range))
}

impl Lowering<'_> {
    pub(super) fn reshape(&mut self, node: &Node, shape: &[Extent]) -> Result<Value> {
        let input = node.inputs[0];
        if let Some(value) = self.value(input)?.reshaped(shape) {
            return Ok(value);
        }
        let expr = self.expr(input)?;
        if let Some(reshaped) = expr.reshaped(shape) {
            return Ok(reshaped.into());
        }
        let Some(ranges) = merged_axes(&expr.shape, shape).filter(|ranges| !ranges.is_empty()) else {
            let result = self.destination(node, &row_major(shape.len()));
            kernels::map(&mut self.plan, &expr, &result.as_row_major(&expr.shape));
            return Ok(Value::from(&result));
        };
        if self.only_transposes_and_reshapes(node) {
            return Ok(expr.into());
        }
        if let Some(merged) = merge_repeats(&expr, shape) {
            return Ok(merged.into());
        }
        let is_image = has_channels_innermost(&expr, &ranges) && !self.leads_to_output(node.output);
        Ok(merging_copy(
            expr,
            shape,
            ranges,
            &if is_image { channels_last(shape.len()) } else { row_major(shape.len()) },
        ))
    }

    /// Whether all that reads a node's result is a transpose, and all that reads that is a reshape, as when
    /// exporters transpose the keys of attention. Axes that strides can't merge then stay apart until that reshape.
    fn only_transposes_and_reshapes(&self, node: &Node) -> bool {
        let next = |node: &Node| self.graph.sole_consumer(node.output).map(|consumer| &self.graph[consumer]);
        let transpose = next(node).filter(|next| matches!(next.op, Op::Transpose(_)));
        transpose.and_then(next).is_some_and(|next| matches!(next.op, Op::Reshape(_)))
    }

    pub(super) fn transpose(&mut self, node: &Node, perm: &[usize]) -> Result<Value> {
        let (mut x, shape) = (self.value(node.inputs[0])?, self.graph.dims(node.inputs[0]));
        // Neighbouring threads of a later kernel would gather from different rows.
        if x.expr.gathers_each_element() && perm.last().is_some_and(|&axis| axis + 1 != perm.len()) {
            x = Value::from(&self.view(node.inputs[0])?);
        }
        let perm = match merged_axes(&x.expr.shape, shape).filter(|_| x.expr.shape != shape) {
            Some(axes) => perm.iter().flat_map(|&axis| axes[axis].clone()).collect(),
            None => perm.to_vec(),
        };
        Ok(x.transposed(&perm))
    }

    pub(super) fn concat(&mut self, node: &Node, axis: usize) -> Result<Value> {
        if let Some(whole) = self.concat_in_place(node)? {
            return Ok(whole);
        }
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
