//! Attention reads shared keys and values itself, where an exporter repeats them for each query head.

use super::Site;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::Op;
use crate::symbolic::Extent;

/// Keys or values by token, in which each head comes several times in a row.
struct Repeated {
    source: ValueId,
    times: Extent,
    /// The shape with each head once, before the transpose.
    shape: Vec<Extent>,
    perm: Vec<usize>,
}

pub(super) fn drop_repeats(site: &mut Site) -> Result<Option<ValueId>> {
    let (Op::Attention(_) | Op::MaskedAttention(_)) = site.root().op else { return Ok(None) };
    let root = site.root().clone();
    let (Some(keys), Some(values)) = (repeated(site, root.inputs[1]), repeated(site, root.inputs[2])) else {
        return Ok(None);
    };
    if !keys.times.is_always(values.times) {
        return Ok(None);
    }
    let mut operands = root.inputs.clone();
    for (operand, Repeated { source, shape, perm, .. }) in operands[1..].iter_mut().zip([keys, values]) {
        let once = site.reshape_to(source, &shape)?;
        *operand = site.transpose(once, &perm)?;
    }
    site.add_like(&root, &operands).map(Some)
}

/// Matches an Expand of one axis, then perhaps a Reshape that merges it into the heads, then perhaps a Transpose.
fn repeated(site: &Site, mut value: ValueId) -> Option<Repeated> {
    let mut perm = vec![0, 1, 2, 3];
    let mut node = site.producer(value)?;
    if let Op::Transpose(transpose) = &node.op {
        (perm, value) = (transpose.perm.clone(), node.inputs[0]);
        node = site.producer(value)?;
    }
    if let Op::Reshape(_) = node.op {
        node = site.producer(node.inputs[0])?;
    }
    let (Op::Expand(_), source) = (&node.op, node.inputs[0]) else { return None };
    let (before, after) = (site.dims(source), site.dims(node.output));
    let mut expanded = (0..before.len()).filter(|&axis| !before[axis].is_always(after[axis]));
    let axis = expanded.next().filter(|_| before.len() == after.len())?;

    let (mut shape, head_axis, times) = (site.dims(value), perm[2], after[axis]);
    let up_to = |shape: &[Extent], axis: usize| shape[..=axis].iter().product::<Extent>();
    let is_innermost_of_heads =
        up_to(&after, axis).is_always(up_to(&shape, head_axis)) && shape[head_axis].is_always_multiple_of(times);
    if expanded.next().is_some() || !is_innermost_of_heads {
        return None;
    }
    shape[head_axis] /= times;
    Some(Repeated { source, times, shape, perm })
}
