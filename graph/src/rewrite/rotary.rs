//! Rotary position embeddings, as `transformers` spells them: `x * cos + rotate_half(x) * sin`.

use super::Site;
use crate::error::Result;
use crate::graph::{Node, ValueId};
use crate::ops::{Binary, Op, RotaryEmbedding, SymbolicOp, Unary};
use crate::symbolic::Extent;

const SWAP_TOKENS_AND_HEADS: [usize; 4] = [0, 2, 1, 3];

/// How many nodes may lie between a table and the concatenation that repeats its angles.
const MAX_DEPTH: usize = 8;

/// A table of cosines or sines whose two halves are equal.
struct Doubled {
    half: ValueId,
    /// The nodes that compute the table from both halves, the last first, each with the position of that operand.
    nodes: Vec<(Node, usize)>,
}

pub(super) fn recognize(site: &mut Site) -> Result<Option<ValueId>> {
    let result = site.root().output;
    if site.rank(result) != 4 || !site.dtype(result).is_float() {
        return Ok(None);
    }
    let found = site.either_order(result, Binary::Add).find_map(|[straight, turned]| {
        let mut turned_factors = site.either_order(turned, Binary::Mul);
        let (x, sines) = turned_factors.find_map(|[rotated, sines]| Some((half_rotated(site, rotated)?, sines)))?;
        let [_, cosines] = site.either_order(straight, Binary::Mul).find(|&[factor, _]| factor == x)?;
        let is_alike = |a: ValueId, b: ValueId| site.symbolic_ty(a).is_always(site.symbolic_ty(b));
        let fits = is_alike(x, result) && is_alike(cosines, sines) && site.rank(sines) >= 2;
        fits.then_some((x, site.dims(sines), [doubled(site, cosines)?, doubled(site, sines)?]))
    });
    let Some((x, mut shape, tables)) = found else { return Ok(None) };
    shape.splice(0..0, vec![Extent::ONE; 4 - shape.len()]);
    // All heads turn alike, so the tables say on which axis the heads are.
    let Some(head_axis) = [1, 2].into_iter().find(|&axis| shape[axis].is_always(1)) else { return Ok(None) };
    let perm = if head_axis == 1 { SWAP_TOKENS_AND_HEADS } else { [0, 1, 2, 3] };
    let mut operands = vec![site.transpose(x, &perm)?];
    for table in tables {
        let half = table.build_half(site)?;
        operands.push(site.reshape_to(half, &[shape[0], shape[3 - head_axis], shape[3] / 2])?);
    }
    let rotated = site.add(RotaryEmbedding { interleaved: false }, &operands)?;
    site.transpose(rotated, &perm).map(Some)
}

/// `x`, if the value is the negated second half of its last axis, followed by the first half.
fn half_rotated(site: &Site, value: ValueId) -> Option<ValueId> {
    let [negated, first] = halves(site, value)?;
    let source_of = |half: ValueId, start: Extent| {
        let node = site.producer(half)?;
        let SymbolicOp::Slice(slice) = &*node.symbolic_op()? else { return None };
        let is_half = slice.steps.iter().all(|&step| step == 1) && slice.starts.last()?.is_always(start);
        (is_half && site.symbolic_ty(node.inputs[0]).is_always(site.symbolic_ty(value))).then_some(node.inputs[0])
    };
    let x = source_of(first, Extent::ZERO)?;
    (source_of(site.unary(negated, Unary::Neg)?, *site.dims(first).last()?)? == x).then_some(x)
}

/// The operands, if the value joins two of one shape along its last axis.
fn halves(site: &Site, value: ValueId) -> Option<[ValueId; 2]> {
    let node = site.producer(value)?;
    let (Op::Concat(concat), &[first, second]) = (&node.op, &node.inputs[..]) else { return None };
    let are_alike = site.symbolic_ty(first).is_always(site.symbolic_ty(second));
    (concat.axis + 1 == site.rank(value) && are_alike).then_some([first, second])
}

fn doubled(site: &Site, mut value: ValueId) -> Option<Doubled> {
    let mut nodes = Vec::new();
    for _ in 0..MAX_DEPTH {
        if let Some([first, second]) = halves(site, value) {
            return (first == second).then_some(Doubled { half: first, nodes });
        }
        let node = site.producer(value)?;
        let operand = match node.op {
            Op::Unary(_) | Op::Cast(_) => node.inputs[0],
            Op::Reshape(_) if site.dims(node.inputs[0]).last()?.is_always(*site.dims(value).last()?) => node.inputs[0],
            _ => site.multiple(value)?.0,
        };
        nodes.push((node.clone(), node.inputs.iter().position(|&input| input == operand)?));
        value = operand;
    }
    None
}

impl Doubled {
    /// The first half of the table, in any shape. The layers that share a table build twins, which are then merged.
    fn build_half(&self, site: &mut Site) -> Result<ValueId> {
        let (mut half, origin) = (self.half, site.root().origin.clone());
        for (node, position) in self.nodes.iter().rev().filter(|(node, _)| !matches!(node.op, Op::Reshape(_))) {
            let mut operands = node.inputs.clone();
            operands[*position] = half;
            site.set_origin(node.origin.clone());
            half = site.add_like(node, &operands)?;
        }
        site.set_origin(origin);
        Ok(half)
    }
}
