//! Fewer moves of data, and no arithmetic that changes nothing.

use std::ops::Range;

use super::Site;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{MatMul, Op, SymbolicOp};
use crate::symbolic::Extent;

pub(super) fn merge_reshapes(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::Reshape(_) = &site.root().op else { return Ok(None) };
    let (shape, Some(inner)) = (site.dims(site.root().output), site.producer(site.root().inputs[0])) else {
        return Ok(None);
    };
    let source = match &inner.op {
        Op::Reshape(_) => inner.inputs[0],
        // Exporters merge the batch axes, transpose, and split them again: one transpose does it.
        Op::Transpose(transpose) if site.uses(inner.output) == 1 => {
            if let Some((source, before, perm)) = splitting_first(site, inner.inputs[0], &transpose.perm, &shape) {
                let split = site.reshape_to(source, &before)?;
                return site.transpose(split, &perm).map(Some);
            }
            let Some((source, groups)) = merged_axes(site, inner.inputs[0]) else { return Ok(None) };
            let perm: Vec<usize> = transpose.perm.iter().flat_map(|&axis| groups[axis].clone()).collect();
            let is_wide = |extent: &Extent| !extent.is_always(1);
            let transposed = perm.iter().map(|&axis| site.symbolic_ty(source).shape[axis]);
            if !transposed.filter(is_wide).eq(shape.iter().copied().filter(is_wide)) {
                return Ok(None);
            }
            site.transpose(source, &perm)?
        }
        _ => return Ok(None),
    };
    site.reshape_to(source, &shape).map(Some)
}

/// If the value is a reshape, whose transpose keeps the first axis and becomes `shape` by splitting that in two: the
/// reshape's operand, the shape that it has when it is split at once, and the transpose of that.
fn splitting_first(
    site: &Site,
    value: ValueId,
    perm: &[usize],
    shape: &[Extent],
) -> Option<(ValueId, Vec<Extent>, Vec<usize>)> {
    let source = site.producer(value).filter(|node| matches!(node.op, Op::Reshape(_)))?.inputs[0];
    let merged = site.dims(value);
    let keeps_the_rest = || perm[1..].iter().zip(&shape[2..]).all(|(&axis, &extent)| merged[axis].is_always(extent));
    if perm.first() != Some(&0) || shape.len() != perm.len() + 1 || !keeps_the_rest() {
        return None;
    }
    let perm = [0].into_iter().chain(perm.iter().map(|axis| axis + 1)).collect();
    Some((source, [&shape[..2], &merged[1..]].concat(), perm))
}

/// If the value is a reshape that only merges axes: its operand, and which of that's axes each became.
fn merged_axes(site: &Site, value: ValueId) -> Option<(ValueId, Vec<Range<usize>>)> {
    let source = site.producer(value).filter(|node| matches!(node.op, Op::Reshape(_)))?.inputs[0];
    let (from, mut end) = (&site.symbolic_ty(source).shape, 0);
    let mut groups = Vec::new();
    for &extent in &site.symbolic_ty(value).shape {
        let start = end;
        end = (start + 1..=from.len()).find(|&end| from[start..end].iter().product::<Extent>().is_always(extent))?;
        groups.push(start..end);
    }
    (end == from.len()).then_some((source, groups))
}

pub(super) fn merge_transposes(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::Transpose(outer) = &site.root().op else { return Ok(None) };
    let input = site.root().inputs[0];
    if let Some(node) = site.producer(input)
        && let Op::Transpose(inner) = &node.op
    {
        let (source, perm) = (node.inputs[0], outer.perm.iter().map(|&axis| inner.perm[axis]).collect::<Vec<_>>());
        return site.transpose(source, &perm).map(Some);
    }
    let moves_nothing = outer.perm.iter().filter(|&&axis| !site.dim(input, axis).is_always(1)).is_sorted();
    let shape = site.dims(site.root().output);
    moves_nothing.then(|| site.reshape_to(input, &shape)).transpose()
}

/// A slice of a concatenation that is just one of its parts.
pub(super) fn take_part_of_concat(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::Slice(_) = site.root().op else { return Ok(None) };
    let Some(node) = site.producer(site.root().inputs[0]) else { return Ok(None) };
    let (Op::Concat(concat), Some(op)) = (&node.op, site.root().symbolic_op()) else { return Ok(None) };
    let SymbolicOp::Slice(slice) = &*op else { return Ok(None) };
    // A guard is worth recording only against a constant, which is what an unrolled layer's length has become.
    let is_same = |part: Extent, taken: Extent| part.is_always(taken) || (!part.is_symbolic() && part == taken);
    let mut start = Extent::ZERO;
    for &part in node.inputs.iter().filter(|_| slice.steps.iter().all(|&step| step == 1)) {
        let shape = &site.symbolic_ty(part).shape;
        let is_taken = |axis: usize| {
            let own_start = if axis == concat.axis { start } else { Extent::ZERO };
            is_same(own_start, slice.starts[axis]) && is_same(shape[axis], slice.shape[axis])
        };
        if (0..shape.len()).all(is_taken) {
            return Ok(Some(part));
        }
        start += shape[concat.axis];
    }
    Ok(None)
}

pub(super) fn transpose_into_matmul(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::MatMul(product) = site.root().op else { return Ok(None) };
    let untransposed = |operand: ValueId| {
        let node = site.producer(operand)?;
        let Op::Transpose(transpose) = &node.op else { return None };
        let batch = transpose.perm.len() - 2;
        transpose.perm.iter().copied().eq((0..batch).chain([batch + 1, batch])).then_some(node.inputs[0])
    };
    let (a, b) = (site.root().inputs[0], site.root().inputs[1]);
    let (plain_a, plain_b) = (untransposed(a), untransposed(b));
    let op = MatMul {
        transpose_a: product.transpose_a != plain_a.is_some(),
        transpose_b: product.transpose_b != plain_b.is_some(),
    };
    (op != product).then(|| site.add(op, &[plain_a.unwrap_or(a), plain_b.unwrap_or(b)])).transpose()
}

/// `x * 1`, `x / 1`, and an integer plus zero. Not a float plus zero, which turns −0 into 0.
pub(super) fn drop_neutral_operand(site: &mut Site) -> Result<Option<ValueId>> {
    let result = site.root().output;
    let sum = site.offset(result).filter(|&(x, term)| term == 0.0 && site.dtype(x).is_integer());
    Ok(sum.or_else(|| site.multiple(result).filter(|(_, factor)| *factor == 1.0)).map(|(x, _)| x))
}
