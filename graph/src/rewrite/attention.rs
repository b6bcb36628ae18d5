//! Attention, as exporters spell it out.

use super::Site;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Attention, Binary, MatMul, Op, Softmax, Unary};
use crate::symbolic::Extent;

/// Enough for a bias by position, a causal mask and one for padding.
const MAX_MASKS: usize = 3;

/// `softmax(scale * q × k + masks) × v`. Each is `[..., tokens, depth]`, unless it is transposed.
struct Spelled {
    op: Attention,
    operands: [(ValueId, bool); 3],
    masks: Vec<Mask>,
    /// The scores' shape. Exporters split its first axis to add a mask that repeats along one of the parts.
    finest_shape: Vec<Extent>,
}

/// One addend of the scores.
#[derive(Clone, Copy)]
struct Mask {
    value: ValueId,
    sum: ValueId,
}

/// What may be the product of queries and keys, with the factor and the addends that follow it.
struct Scores {
    product: ValueId,
    scale: f64,
    masks: Vec<Mask>,
}

pub(super) fn recognize(site: &mut Site) -> Result<Option<ValueId>> {
    let Some(Spelled { op, operands, masks, finest_shape }) = find(site) else { return Ok(None) };
    let mut mask = None;
    for addend in masks {
        let addend = on_finest_axes(site, addend, &finest_shape)?;
        mask = Some(site.with_optional(Binary::Add, addend, mask)?);
    }
    let Some(first_head_axis) = first_head_axis(&finest_shape, mask.map(|mask| &site.symbolic_ty(mask).shape[..]))
    else {
        return Ok(None);
    };
    let four_axes = |leading: &[Extent], shape: &[Extent]| {
        let (batch, heads) = leading[..finest_shape.len() - 2].split_at(first_head_axis);
        [batch.iter().product(), heads.iter().product(), shape[shape.len() - 2], shape[shape.len() - 1]]
    };
    let mut inputs = Vec::new();
    for (x, transposed) in operands {
        let shape = four_axes(&finest_shape, &site.dims(x));
        let x = site.reshape_to(x, &shape)?;
        inputs.push(site.transpose(x, if transposed { &[0, 3, 1, 2] } else { &[0, 2, 1, 3] })?);
    }
    if let Some(mask) = mask {
        let shape = site.dims(mask);
        inputs.push(site.reshape_to(mask, &four_axes(&shape, &shape))?);
    }
    let shape = site.dims(site.root().output);
    let result = site.add(op, &inputs)?;
    let result = site.transpose(result, &[0, 2, 1, 3])?;
    site.reshape_to(result, &shape).map(Some)
}

/// The mask in a shape that has the rank of `finest`, and broadcasts to it.
fn on_finest_axes(site: &mut Site, mask: Mask, finest: &[Extent]) -> Result<ValueId> {
    let rank = site.rank(mask.sum);
    let value = site.with_rank(mask.value, rank)?;
    let shape = site.dims(value);
    match rank < finest.len() && shape[0] != 1 {
        true => site.reshape_to(value, &[&finest[..2], &shape[1..]].concat()),
        false => site.with_rank(value, finest.len()),
    }
}

/// Where to divide the scores' leading axes into a batch and heads, so that the mask spans each or repeats along it.
fn first_head_axis(scores: &[Extent], mask: Option<&[Extent]>) -> Option<usize> {
    let (leading, mask) = (scores.len() - 2, mask.unwrap_or(scores));
    let merges = |axes: std::ops::Range<usize>| {
        mask[axes.clone()].iter().all(|extent| extent.is_always(1)) || mask[axes.clone()] == scores[axes]
    };
    // A batch of plain matrices has one head each.
    if leading < 2 { Some(leading) } else { (1..leading).rev().find(|&axis| merges(0..axis) && merges(axis..leading)) }
}

fn find(site: &Site) -> Option<Spelled> {
    let root = site.root();
    let Op::MatMul(MatMul { transpose_a: false, transpose_b: v_transposed }) = root.op else { return None };
    let (weights, rank) = (root.inputs[0], site.rank(root.output));
    let unguarded = unguarded(site, weights);
    let softmax = match unguarded {
        Some(weights) => site.producer(weights)?,
        None => site.sole_producer(weights)?,
    };
    if softmax.op != Op::Softmax(Softmax { axis: rank - 1, log: false }) || rank > 4 {
        return None;
    }
    let logits = softmax.inputs[0];
    let batch = &site.symbolic_ty(root.output).shape[..rank - 2];
    // With constant keys or values these are plain layers, which run best on packed weights.
    let suits = |x: ValueId| site.symbolic_ty(x).shape[..rank - 2] == *batch && site.as_constant(x).is_none();
    let candidates = scores_behind(site, logits, MAX_MASKS);
    candidates.into_iter().find_map(|Scores { product, scale, masks }| {
        let node = site.producer(product).filter(|_| site.symbolic_ty(product) == site.symbolic_ty(logits))?;
        let Op::MatMul(product) = node.op else { return None };
        let ((q, q_scale), (k, k_scale)) = (unscaled(site, node.inputs[0]), unscaled(site, node.inputs[1]));
        let operands = [(q, product.transpose_a), (k, !product.transpose_b), (root.inputs[1], v_transposed)];
        let op = Attention { scale: (scale * q_scale * k_scale) as f32, zero_nan_rows: unguarded.is_some() };
        let exact = site.dtype(q).size() <= 4 && op.scale.is_normal();
        let finest_shape = finest_shape(site, &site.symbolic_ty(logits).shape, &masks)?;
        (exact && operands.iter().all(|&(x, _)| suits(x))).then_some(Spelled { op, operands, masks, finest_shape })
    })
}

/// Each product that leads to the value through reshapes and up to `spare_masks` additions, and to nothing else.
fn scores_behind(site: &Site, value: ValueId, spare_masks: usize) -> Vec<Scores> {
    let (product, scale) = unscaled(site, value);
    if site.sole_producer(product).is_some_and(|node| matches!(node.op, Op::MatMul(_))) {
        return vec![Scores { product, scale, masks: Vec::new() }];
    }
    let Some(node) = site.sole_producer(value) else { return Vec::new() };
    let is_reshape = |value: ValueId| site.producer(value).is_some_and(|node| matches!(node.op, Op::Reshape(_)));
    // Reshapes in a row are about to be merged.
    if is_reshape(value) && !is_reshape(node.inputs[0]) {
        return scores_behind(site, node.inputs[0], spare_masks);
    }
    let mut found = Vec::new();
    for [addend, mask] in site.either_order(value, Binary::Add) {
        if spare_masks > 0 && site.symbolic_ty(addend) == site.symbolic_ty(value) {
            for mut scores in scores_behind(site, addend, spare_masks - 1) {
                scores.masks.push(Mask { value: mask, sum: value });
                found.push(scores);
            }
        }
    }
    found
}

/// `None` unless every mask is added in the scores' own shape, or in one other that only splits its first axis.
fn finest_shape(site: &Site, scores: &[Extent], masks: &[Mask]) -> Option<Vec<Extent>> {
    let mut others = masks.iter().map(|mask| &site.symbolic_ty(mask.sum).shape[..]).filter(|&shape| shape != scores);
    let Some(finest) = others.next() else { return Some(scores.to_vec()) };
    let splits_a_leading_axis =
        scores.len() > 2 && finest.get(2..) == Some(&scores[1..]) && finest[0] * finest[1] == scores[0];
    (splits_a_leading_axis && others.all(|other| other == finest)).then(|| finest.to_vec())
}

/// `w`, if the value is `where(isnan(w), 0, w)` and nothing else reads either.
fn unguarded(site: &Site, value: ValueId) -> Option<ValueId> {
    let node = site.sole_producer(value).filter(|node| matches!(node.op, Op::Where(_)))?;
    let [is_nan, zero, weights] = node.inputs[..] else { return None };
    let private =
        site.uses(is_nan) == 1 && site.uses(weights) == 2 && site.symbolic_ty(weights) == site.symbolic_ty(value);
    (private && site.unary(is_nan, Unary::IsNan)? == weights && site.number(zero)? == 0.0).then_some(weights)
}

/// The value without the constant factors that only it uses, and their product.
fn unscaled(site: &Site, mut value: ValueId) -> (ValueId, f64) {
    let mut scale = 1.0;
    while let Some((x, factor)) = site.multiple(value).filter(|_| site.uses(value) == 1) {
        (value, scale) = (x, scale * factor);
    }
    (value, scale)
}
