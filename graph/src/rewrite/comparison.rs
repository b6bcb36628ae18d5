//! Comparisons whose outcome is known though their shape is symbolic.

use super::Site;
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::Op;

/// The largest constant that is read to decide a comparison.
const MAX_INSPECTED: usize = 1 << 16;

/// A comparison of a number with part of a constant, where the whole constant gives one answer.
///
/// Exporters start a padding mask from `arange(length) >= 0`. With a fixed length that is folded, and a back end sees that
/// it is true throughout. Left as it is, it would make a mask of keys a square one.
pub(super) fn decide(site: &mut Site) -> Result<Option<ValueId>> {
    let (op, output) = (&site.root().op, site.root().output);
    if !matches!(op, Op::Binary(binary) if binary.is_comparison()) {
        return Ok(None);
    }
    let (Some(a), Some(b)) = (source(site, site.root().inputs[0]), source(site, site.root().inputs[1])) else {
        return Ok(None);
    };
    let sizes = [a, b].map(|constant| constant.ty().elements());
    if !sizes.contains(&1) || !sizes.iter().all(|size| (1..=MAX_INSPECTED).contains(size)) {
        return Ok(None);
    }
    let answers = op.evaluate(&[a.tensor()?.reshape([sizes[0]])?, b.tensor()?.reshape([sizes[1]])?])?;
    let first = answers.bytes()[0];
    if answers.bytes().iter().any(|&answer| answer != first) {
        return Ok(None);
    }
    let (shape, answer) = (site.dims(output), site.scalar(answers.dtype(), first.into())?);
    site.expand_to(answer, &shape).map(Some)
}

/// The constant that a value is, or of which it is a view.
fn source<'a>(site: &'a Site, mut value: ValueId) -> Option<&'a Constant> {
    while let Some(node) = site.producer(value)
        && matches!(node.op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Expand(_))
    {
        value = node.inputs[0];
    }
    site.as_constant(value)
}
