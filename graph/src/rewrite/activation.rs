//! GELU, SiLU and hard swish, as exporters spell them out: each is `x` times a gate of `x`.

use std::f64::consts::FRAC_1_SQRT_2;

use super::Site;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Binary, GELU_TANH, Op, Unary};

/// A polynomial in `x`, lowest power first.
type Cubic = [f64; 4];

/// How many nodes deep a polynomial may be spelled.
const MAX_DEPTH: usize = 6;

pub(super) fn recognize(site: &mut Site) -> Result<Option<ValueId>> {
    let result = site.root().output;
    if !matches!(site.root().op, Op::Binary(Binary::Mul | Binary::Div)) || !site.dtype(result).is_float() {
        return Ok(None);
    }
    let (product, outer) = site.multiple(result).unwrap_or((result, 1.0));
    // The constant may multiply the product, `x` or the gate.
    let spellings = |factor: ValueId| [(factor, 1.0)].into_iter().chain(site.multiple(factor));
    let found = site.either_order(product, Binary::Mul).find_map(|[first, second]| {
        let mut pairs = spellings(first).flat_map(|x| spellings(second).map(move |gate| (x, gate)));
        pairs.find_map(|((x, x_factor), (gate, gate_factor))| {
            let (op, factor) = gated(site, x, gate).filter(|_| site.symbolic_ty(x) == site.symbolic_ty(result))?;
            site.is_about(outer * x_factor * gate_factor, factor).then_some((op, x))
        })
    });
    found.map(|(op, x)| site.add(op, &[x])).transpose()
}

/// The activation that `x * gate * factor` is, with that factor.
fn gated(site: &Site, x: ValueId, gate: ValueId) -> Option<(Unary, f64)> {
    let is = |value: ValueId, expected: Cubic| {
        polynomial(site, value, x, MAX_DEPTH)
            .is_some_and(|actual| (0..4).all(|power| site.is_about(actual[power], expected[power])))
    };
    if let Some((curve, 1.0)) = site.offset(gate) {
        let exact = site.unary(curve, Unary::Erf).is_some_and(|inner| is(inner, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]));
        let cubic = [0.0, GELU_TANH.0, 0.0, GELU_TANH.0 * GELU_TANH.1];
        let approximate = site.unary(curve, Unary::Tanh).is_some_and(|inner| is(inner, cubic));
        return (exact || approximate).then_some((if exact { Unary::Gelu } else { Unary::GeluTanh }, 0.5));
    }
    let node = site.producer(gate)?;
    let inner = node.inputs[0];
    match node.op {
        Op::Unary(Unary::Sigmoid) if inner == x => Some((Unary::Silu, 1.0)),
        Op::Unary(Unary::HardSigmoid { alpha, beta: 0.5 }) if inner == x && site.is_about(alpha.into(), 1.0 / 6.0) => {
            Some((Unary::HardSwish, 1.0))
        }
        Op::Unary(Unary::Clip { min: 0.0, max: 6.0 }) if is(inner, [3.0, 1.0, 0.0, 0.0]) => {
            Some((Unary::HardSwish, 1.0 / 6.0))
        }
        _ => None,
    }
}

/// The value as a polynomial in `x` of degree three at most.
fn polynomial(site: &Site, value: ValueId, x: ValueId, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = site.number(value) {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let node = site.producer(value)?;
    let Op::Binary(op) = node.op else { return None };
    let operand = |index: usize| polynomial(site, node.inputs[index], x, depth.checked_sub(1)?);
    let (a, b) = (operand(0)?, operand(1)?);
    match (op, b) {
        (Binary::Add, _) => Some(std::array::from_fn(|power| a[power] + b[power])),
        (Binary::Mul, _) => multiply(a, b),
        (Binary::Div, [divisor, 0.0, 0.0, 0.0]) => Some(a.map(|coefficient| coefficient / divisor)),
        (Binary::Pow, [3.0, 0.0, 0.0, 0.0]) => multiply(a, multiply(a, a)?),
        _ => None,
    }
}

fn multiply(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 7];
    for (power, coefficient) in a.into_iter().enumerate() {
        product[power..].iter_mut().zip(b).for_each(|(total, other)| *total += coefficient * other);
    }
    let (cubic, higher) = product.split_first_chunk()?;
    (higher == [0.0; 3]).then_some(*cubic)
}
