//! Attention, as exporters spell it out.

use super::Site;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Attention, Binary, MatMul, Op, Softmax, Unary};

/// `softmax(scale * q × k + mask) × v`. Each is `[..., tokens, depth]`, unless it is transposed.
struct Spelled {
    op: Attention,
    operands: [(ValueId, bool); 3],
    mask: Option<ValueId>,
}

pub(super) fn recognize(site: &mut Site) -> Result<Option<ValueId>> {
    let Some(Spelled { op, operands, mask }) = find(site) else { return Ok(None) };
    let shape = site.shape(site.root().output);
    // A batch of plain matrices has one head each.
    let four_axes = |site: &mut Site, x: ValueId| {
        let x = site.with_rank(x, shape.len().max(3))?;
        if shape.len() < 4 { site.unsqueeze(x, 1) } else { Ok(x) }
    };
    let mut inputs = Vec::new();
    for (x, transposed) in operands {
        let x = four_axes(site, x)?;
        inputs.push(site.transpose(x, if transposed { &[0, 3, 1, 2] } else { &[0, 2, 1, 3] })?);
    }
    inputs.extend(mask.map(|mask| four_axes(site, mask)).transpose()?);
    let result = site.add(op, &inputs)?;
    let result = site.transpose(result, &[0, 2, 1, 3])?;
    site.reshape(result, &shape).map(Some)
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
    let masked = site
        .either_order(logits, Binary::Add)
        .filter(|_| site.uses(logits) == 1)
        .map(|[scores, mask]| (scores, Some(mask)));
    [(logits, None)].into_iter().chain(masked).find_map(|(scores, mask)| {
        let (scores, scale) = unscaled(site, scores);
        let node = site.sole_producer(scores).filter(|_| site.ty(scores) == site.ty(logits))?;
        let Op::MatMul(product) = node.op else { return None };
        let ((q, q_scale), (k, k_scale)) = (unscaled(site, node.inputs[0]), unscaled(site, node.inputs[1]));
        let operands = [(q, product.transpose_a), (k, !product.transpose_b), (root.inputs[1], v_transposed)];
        let batch = &site.ty(root.output).shape[..rank - 2];
        // With constant keys or values these are plain layers, which run best on packed weights.
        let suits = |&(x, _): &(ValueId, bool)| site.ty(x).shape[..rank - 2] == *batch && site.as_constant(x).is_none();
        let op = Attention { scale: (scale * q_scale * k_scale) as f32, zero_nan_rows: unguarded.is_some() };
        let exact = site.dtype(q).size() <= 4 && op.scale.is_normal();
        (exact && operands.iter().all(suits)).then_some(Spelled { op, operands, mask })
    })
}

/// `w`, if the value is `where(isnan(w), 0, w)` and nothing else reads either.
fn unguarded(site: &Site, value: ValueId) -> Option<ValueId> {
    let node = site.sole_producer(value).filter(|node| matches!(node.op, Op::Where(_)))?;
    let [is_nan, zero, weights] = node.inputs[..] else { return None };
    let private = site.uses(is_nan) == 1 && site.uses(weights) == 2 && site.ty(weights) == site.ty(value);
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
