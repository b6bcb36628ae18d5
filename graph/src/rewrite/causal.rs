//! Causal and windowed attention, from a mask that compares the positions of queries and keys.
//!
//! What is left of the mask, such as the part for padding, stays a mask. It no longer has a row for each query.

use super::Site;
use crate::builder::{Builder, is_whole_numbers};
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{AttentionOperands, Binary, MaskedAttention, Op, SymbolicOp, Unary};
use crate::symbolic::{Extent, extents};
use crate::tensor::DataType;

/// How many operators deep a mask, or a position, may be spelled.
const MAX_DEPTH: usize = 8;
/// The longest constant that is read to see whether it counts positions.
const MAX_POSITIONS: usize = 1 << 20;
/// Beside a score this low, any other has all the weight.
const NEGLIGIBLE: f64 = -1e30;

pub(super) fn recognize(site: &mut Site) -> Result<Option<ValueId>> {
    let (Op::Attention(attention), &[q, k, v, mask]) = (&site.root().op, &site.root().inputs[..]) else {
        return Ok(None);
    };
    let (attention, scores) = (*attention, [site.dim(q, 1), site.dim(k, 1)]);
    let mut addends = Vec::new();
    Term::Value(mask).flatten(site, Binary::Add, MAX_DEPTH, &mut addends);
    let found = addends.iter().enumerate().find_map(|(index, addend)| Some((index, Band::of(site, addend, scores)?)));
    let Some((index, band)) = found else { return Ok(None) };
    addends.remove(index);
    // A query whose keys all have a finite fill attends to them all, later ones too. So it must be sure to see one.
    let sees_a_key = || addends.is_empty() && band.others.is_empty() && band.before.is_none() && band.offset >= 0;
    if band.fill != f64::NEG_INFINITY && !sees_a_key() {
        return Ok(None);
    }

    let mut mask = combine(site, Binary::Add, addends)?;
    if let Some(is_allowed) = combine(site, Binary::And, band.others)? {
        let dtype = site.dtype(q);
        let so_far = mask.map_or_else(|| site.scalar(dtype, 0.0), Ok)?;
        mask = Some(site.keep_where(is_allowed, so_far, band.fill)?);
    }
    let offset = Builder::number(site, DataType::I64, band.offset)?;
    let operands = AttentionOperands {
        qkv: [q, k, v],
        offsets: Some(site.reshape(offset, &[1])?),
        key_lengths: None,
        sinks: None,
        mask: mask.map(|mask| site.with_rank(mask, 4)).transpose()?,
    };
    let op = MaskedAttention { before: band.before, after: Some(0), ..attention.into() };
    site.add(op, &operands.into_list()).map(Some)
}

fn combine(site: &mut Site, op: Binary, terms: Vec<Term>) -> Result<Option<ValueId>> {
    let mut total = None;
    for term in terms {
        let value = match term {
            Term::Value(value) => value,
            Term::Folded(constant) => site.constant(constant),
        };
        total = Some(site.with_optional(op, value, total)?);
    }
    Ok(total)
}

/// An addend of the scores that is zero where query `i` sees key `j`, and `fill` elsewhere.
struct Band {
    /// A key is seen only if `j <= i + offset`.
    offset: Extent,
    /// And only if `j >= i + offset - before`.
    before: Option<i64>,
    /// And only where these hold.
    others: Vec<Term>,
    fill: f64,
}

/// A limit on `j - i`.
#[derive(Clone, Copy)]
enum Limit {
    AtMost(Extent),
    AtLeast(Extent),
}

impl Band {
    /// `scores` has the numbers of queries and of keys.
    fn of(site: &Site, addend: &Term, scores: [Extent; 2]) -> Option<Self> {
        let (Op::Where(_), operands) = addend.parts(site)? else { return None };
        let mut conditions = Vec::new();
        let (fill, is_negated) = match [operands[1].number(site)?, operands[2].number(site)?] {
            [0.0, fill] => (fill, false),
            [fill, 0.0] => (fill, true),
            _ => return None,
        };
        match is_negated {
            false => operands[0].clone().flatten(site, Binary::And, MAX_DEPTH, &mut conditions),
            true => conditions.push(operands[0].clone().unexpanded(site)),
        }
        conditions.retain(|condition| condition.number(site) != Some(1.0));

        let limits: Vec<_> = conditions.iter().map(|condition| limit(site, condition, is_negated, scores)).collect();
        let upper = limits.iter().position(|limit| matches!(limit, Some(Limit::AtMost(_))))?;
        let Some(Limit::AtMost(offset)) = limits[upper].filter(|_| fill <= NEGLIGIBLE) else { return None };
        let window = limits.iter().enumerate().find_map(|(index, limit)| match (*limit)? {
            Limit::AtLeast(least) => Some((index, (offset - least).constant()? as i64)),
            Limit::AtMost(_) => None,
        });
        let is_other = |index: usize| index != upper && window.is_none_or(|(lower, _)| index != lower);
        let others = conditions.into_iter().enumerate().filter(|(index, _)| is_other(*index));
        let others = others.map(|(_, condition)| condition).collect();
        Some(Self { offset, before: window.map(|(_, before)| before), others, fill })
    }
}

/// What a condition, or its negation, says of the distance from a query to a key, if it says nothing else.
fn limit(site: &Site, condition: &Term, is_negated: bool, [queries, keys]: [Extent; 2]) -> Option<Limit> {
    let (op, operands) = condition.parts(site)?;
    let (is_strict, is_reversed) = match op {
        Op::Unary(Unary::Not) => return limit(site, &operands[0], !is_negated, [queries, keys]),
        Op::Binary(Binary::LessOrEqual) => (false, false),
        Op::Binary(Binary::Less) => (true, false),
        Op::Binary(Binary::GreaterOrEqual) => (false, true),
        Op::Binary(Binary::Greater) => (true, true),
        _ => return None,
    };
    let [lesser, greater] = if is_reversed == is_negated { [0, 1] } else { [1, 0] };
    let side = |index: usize| Affine::of(site, &operands[index], MAX_DEPTH);
    // The condition is that this is not above zero.
    let Affine { steps, first } = side(lesser)?.plus(side(greater)?, -1)?;
    let first = first + usize::from(is_strict != is_negated);
    let step = |axis: usize| steps.get(axis).copied().unwrap_or(0);
    let is_distance = queries.is_always(1) || step(1) == -step(0);
    if !is_distance || steps.iter().skip(2).any(|&step| step != 0) || keys.is_always(1) {
        return None;
    }
    match step(0) {
        1 => Some(Limit::AtMost(-first)),
        -1 => Some(Limit::AtLeast(first)),
        _ => None,
    }
}

/// Integers that change by a fixed step along each axis.
struct Affine {
    /// The last axis's first, as broadcasting aligns them. An axis of extent 1 has a step of zero.
    steps: Vec<i64>,
    first: Extent,
}

impl Affine {
    fn of(site: &Site, term: &Term, depth: usize) -> Option<Self> {
        if !matches!(term.dtype(site), DataType::I32 | DataType::I64) {
            return None;
        }
        let Some((op, operands)) = term.parts(site) else { return Self::of_vector(term.constant(site)?) };
        let operand = |index: usize| Self::of(site, &operands[index], depth.checked_sub(1)?);
        match op {
            Op::Expand(_) => operand(0),
            Op::Cast(_) if term.dtype(site) == DataType::I64 => operand(0),
            Op::Binary(Binary::Add) => operand(0)?.plus(operand(1)?, 1),
            Op::Binary(Binary::Sub) => operand(0)?.plus(operand(1)?, -1),
            Op::Reshape(_) => operand(0)?.reshaped(&operands[0].dims(site), &term.dims(site)),
            Op::Slice(_) if term.constant(site).is_none() => {
                let Term::Value(value) = term else { return None };
                let SymbolicOp::Slice(slice) = &*site.producer(*value)?.symbolic_op()? else { return None };
                is_whole_numbers(operands[0].constant(site)?).then(|| Self {
                    steps: vec![if slice.shape[0].is_always(1) { 0 } else { slice.steps[0] as i64 }],
                    first: slice.starts[0],
                })
            }
            _ => Self::of_vector(term.constant(site)?),
        }
    }

    /// Reads a constant that has one axis of any extent at most.
    fn of_vector(constant: &Constant) -> Option<Self> {
        let (shape, count) = (&constant.ty().shape, constant.ty().elements());
        if !(1..=MAX_POSITIONS).contains(&count) || shape.iter().filter(|&&extent| extent > 1).count() > 1 {
            return None;
        }
        let values = constant.tensor().ok()?.to_wide::<i128>().ok()?;
        let step = values.get(1).map_or(0, |second| second - values[0]);
        let (first, narrow_step) = (i32::try_from(values[0]).ok()?, i32::try_from(step).ok()?);
        let steps = shape.iter().rev().map(|&extent| if extent > 1 { narrow_step.into() } else { 0 }).collect();
        values
            .windows(2)
            .all(|pair| pair[1] - pair[0] == step)
            .then(|| Self { steps, first: Extent::signed(first.into()) })
    }

    /// `self + sign * other`.
    fn plus(mut self, other: Self, sign: i64) -> Option<Self> {
        self.steps.resize(self.steps.len().max(other.steps.len()), 0);
        for (own, other) in self.steps.iter_mut().zip(other.steps) {
            *own = own.checked_add(other.checked_mul(sign)?)?;
        }
        Some(Self { steps: self.steps, first: self.first + other.first * Extent::signed(sign) })
    }

    /// The same numbers after a reshape that only adds or removes axes of extent 1.
    fn reshaped(mut self, from: &[Extent], to: &[Extent]) -> Option<Self> {
        self.steps.resize(from.len(), 0);
        let mut wide_axes = from.iter().rev().zip(self.steps).filter(|(extent, _)| !extent.is_always(1));
        let step_of = |extent: &Extent| match extent.is_always(1) {
            true => Some(0),
            false => wide_axes.next().filter(|(old, _)| old.is_always(*extent)).map(|(_, step)| step),
        };
        Some(Self { steps: to.iter().rev().map(step_of).collect::<Option<_>>()?, first: self.first })
    }
}

/// A value of the graph, or a part of a constant's recipe. With fixed shapes, a causal mask is all such a recipe.
#[derive(Clone)]
enum Term {
    Value(ValueId),
    Folded(Constant),
}

impl Term {
    fn constant<'a>(&'a self, site: &'a Site) -> Option<&'a Constant> {
        match self {
            Self::Value(value) => site.as_constant(*value),
            Self::Folded(constant) => Some(constant),
        }
    }

    fn dims(&self, site: &Site) -> Vec<Extent> {
        match self {
            Self::Value(value) => site.dims(*value),
            Self::Folded(constant) => extents(&constant.ty().shape),
        }
    }

    fn dtype(&self, site: &Site) -> DataType {
        match self {
            Self::Value(value) => site.dtype(*value),
            Self::Folded(constant) => constant.ty().dtype,
        }
    }

    /// The operator that computes it, and the operands.
    fn parts(&self, site: &Site) -> Option<(Op, Vec<Self>)> {
        if let Some(constant) = self.constant(site) {
            let (op, operands) = constant.recipe()?;
            return Some((op.clone(), operands.iter().cloned().map(Self::Folded).collect()));
        }
        let Self::Value(value) = self else { return None };
        let node = site.producer(*value)?;
        Some((node.op.clone(), node.inputs.iter().copied().map(Self::Value).collect()))
    }

    /// The smallest term that broadcasts to the same elements.
    fn unexpanded(mut self, site: &Site) -> Self {
        while let Some((op, operands)) = self.parts(site) {
            let (before, after) = (operands[0].dims(site), self.dims(site));
            let keeps_last_axes = before.iter().rev().zip(after.iter().rev()).all(|(old, new)| old.is_always(*new));
            match op {
                Op::Expand(_) => self = operands[0].clone(),
                Op::Reshape(_) if keeps_last_axes && before.len() <= after.len() => self = operands[0].clone(),
                _ => break,
            }
        }
        self
    }

    /// The number that all its elements are.
    fn number(&self, site: &Site) -> Option<f64> {
        self.clone().unexpanded(site).constant(site)?.scalar()
    }

    /// Adds to `terms` those that `op` combines into this one.
    fn flatten(self, site: &Site, op: Binary, depth: usize, terms: &mut Vec<Self>) {
        let term = self.unexpanded(site);
        match term.parts(site) {
            Some((own, operands)) if own == Op::Binary(op) && depth > 0 => {
                operands.into_iter().for_each(|operand| operand.flatten(site, op, depth - 1, terms));
            }
            _ => terms.push(term),
        }
    }
}
