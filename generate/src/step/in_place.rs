//! The rewrite that stops a decoder which joins new tokens to its past from copying that past at every step.
//!
//! The step program gives such a decoder `past = cache[..n]`, and writes `present[n..]` back to the cache. Once the
//! decoder is lowered, its `present` is `Concat(past, new)`, whether it had a Concat node, a MultiHeadAttention or an
//! Attention. From GroupQueryAttention it is `CacheAppend(Pad(past), new)`. This turns either into
//! `CacheAppend(cache, new)[..n + tokens]`, and drops the step's own write. The cache then has one reader, so it is
//! updated in place.

use abreast_graph::ops::{CacheAppend, SymbolicOp};
use abreast_graph::rewrite::{Rewrite, Site};
use abreast_graph::{Extent, Op, Result, ValueId};

/// It is only for a step program whose decoder doesn't write into its cache, since it takes every write to start at
/// the end of the past.
pub(super) struct InPlaceCache;

impl Rewrite for InPlaceCache {
    fn apply(&self, site: &mut Site) -> Result<Option<ValueId>> {
        match (&site.root().op, &site.root().inputs[..]) {
            (Op::Concat(concat), &[past, new]) => append_instead(site, past, new, concat.axis),
            (Op::CacheAppend(append), &[target, new, _]) => match site.producer(target) {
                Some(node) if matches!(node.op, Op::Pad(_)) => append_instead(site, node.inputs[0], new, append.axis),
                _ => Ok(earlier_append(site, target, new)),
            },
            _ => Ok(None),
        }
    }

    fn keeps_symbols(&self) -> bool {
        true
    }
}

fn append_instead(site: &mut Site, past: ValueId, new: ValueId, axis: usize) -> Result<Option<ValueId>> {
    let Some(cache) = cache_that_starts_with(site, past, axis) else { return Ok(None) };
    let (start, length) = (site.dim(past, axis), site.dim(site.root().output, axis));
    if length > site.dim(cache, axis) {
        return Ok(None);
    }
    let start = site.counting(start, Extent::ONE)?;
    let appended = site.add(CacheAppend { axis, wraps: false }, &[cache, new, start])?;
    site.narrow(appended, axis, 0, length).map(Some)
}

/// The input of the graph whose first positions along `axis` a value is.
fn cache_that_starts_with(site: &Site, past: ValueId, axis: usize) -> Option<ValueId> {
    let node = site.producer(past).filter(|node| matches!(node.op, Op::Slice(_)))?;
    let (cache, op) = (node.inputs[0], node.symbolic_op()?);
    let SymbolicOp::Slice(slice) = &*op else { return None };
    let is_leading_part = (0..site.rank(cache)).all(|other| {
        let is_whole = other == axis || slice.shape[other].is_always(site.dim(cache, other));
        is_whole && slice.starts[other].is_always(0) && slice.steps[other] == 1
    });
    let is_input = site.producer(cache).is_none() && site.as_constant(cache).is_none();
    (is_leading_part && is_input && axis > 0 && site.dtype(cache).is_float()).then_some(cache)
}

/// The append to this cache of which `written` is a slice.
fn earlier_append(site: &Site, cache: ValueId, written: ValueId) -> Option<ValueId> {
    let mut node = site.producer(written)?;
    while let Op::Slice(_) = node.op {
        node = site.producer(node.inputs[0])?;
    }
    (matches!(node.op, Op::CacheAppend(_)) && node.inputs[0] == cache).then_some(node.output)
}
