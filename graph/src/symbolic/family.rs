//! The shapes for which a result of planning holds, and the values of its extents for one of them.

use std::sync::Arc;

use super::polynomial::Polynomial;
use super::term::{Guard, Operand, Term, TermId};
use super::{Extent, trace};

/// How many times larger or smaller an extent may be than its [estimate](Extent::estimate), in an instance that is near.
pub(super) const NEAR: i64 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Formulas {
    /// Each reads only those before it.
    pub terms: Vec<Term>,
    /// One for each term.
    pub polynomials: Vec<Polynomial>,
    pub guards: Vec<Guard>,
    /// The terms by which something was chosen for speed, and their values then.
    pub estimates: Vec<(TermId, i64)>,
}

/// Symbols, the extents that are computed from them, and the guards that limit their values. Clones share it.
///
/// The default has no symbols: it is one fixed set of shapes.
#[derive(Clone, Debug, Default)]
pub struct Family {
    formulas: Option<Arc<Formulas>>,
    example: Vec<i64>,
}

impl Family {
    /// Does `work`, and gives the family for which its result holds: this one, with the terms and guards that `work`
    /// added. Its extents must be this family's, and it must compute with them on this thread only.
    pub fn trace<T>(&self, work: impl FnOnce() -> T) -> (T, Self) {
        let formulas = self.formulas.as_deref().cloned().unwrap_or_default();
        let (outcome, formulas, example) = trace::run(formulas, self.example.clone(), work);
        (outcome, Self { formulas: (!example.is_empty()).then(|| Arc::new(formulas)), example })
    }

    /// Whether it has no symbols.
    pub fn is_fixed(&self) -> bool {
        self.formulas.is_none()
    }

    /// The symbols' values in the example for which it was traced.
    pub fn example(&self) -> &[i64] {
        &self.example
    }

    /// The extents for these values of the symbols, if they pass every guard.
    pub fn instance(&self, symbols: &[i64]) -> Option<Instance> {
        if symbols.len() != self.example.len() {
            return None;
        }
        let Some(formulas) = &self.formulas else { return Some(Instance::example()) };
        let mut values = Vec::with_capacity(formulas.terms.len());
        for term in &formulas.terms {
            values.push(match *term {
                Term::Symbol(symbol) => symbols[symbol],
                Term::Apply(operator, a, b) => operator.apply(a.value(&values), b.value(&values))?,
            });
        }
        let is_near = |&(term, estimate): &(TermId, i64)| {
            let value = Operand::Term(term).value(&values);
            value / NEAR <= estimate && estimate / NEAR <= value
        };
        let is_near = formulas.estimates.iter().all(is_near);
        formulas.guards.iter().all(|guard| guard.holds(&values)).then_some(Instance { values, is_near })
    }

    /// The same family, with other values of the symbols as its example.
    pub(crate) fn with_example(&self, symbols: &[i64]) -> Self {
        Self { formulas: self.formulas.clone(), example: symbols.to_vec() }
    }

    /// For each symbol, whether the guards allow it only its value in the example, or little more.
    pub(crate) fn fixed_symbols(&self) -> Vec<bool> {
        (0..self.example.len())
            .map(|symbol| self.formulas.as_ref().is_some_and(|formulas| self.is_fixed_in(formulas, symbol)))
            .collect()
    }

    /// Tries a few other values against the guards that involve no other symbol.
    fn is_fixed_in(&self, formulas: &Formulas, symbol: usize) -> bool {
        let admits = |value: i64| {
            let mut values: Vec<Option<i64>> = Vec::with_capacity(formulas.terms.len());
            let of = |operand: Operand, values: &[Option<i64>]| match operand {
                Operand::Number(number) => Some(number),
                Operand::Term(term) => values[term as usize - 1],
            };
            for term in &formulas.terms {
                values.push(match *term {
                    Term::Symbol(other) => (other == symbol).then_some(value),
                    Term::Apply(operator, a, b) => {
                        of(a, &values).zip(of(b, &values)).and_then(|(a, b)| operator.apply(a, b))
                    }
                });
            }
            formulas.guards.iter().all(|guard| {
                let sides = of(guard.left, &values).zip(of(guard.right, &values));
                sides.is_none_or(|(left, right)| guard.relation.holds(left, right))
            })
        };
        let value = self.example[symbol];
        let others = [value / 2, value.saturating_mul(2), value.saturating_sub(64), value.saturating_add(64)];
        !others.into_iter().any(admits)
    }
}

/// The value of every extent of a [`Family`], for one set of its symbols.
#[derive(Clone, Debug)]
pub struct Instance {
    /// By term. Empty in the example, whose values the extents carry themselves.
    values: Vec<i64>,
    is_near: bool,
}

impl Instance {
    /// The example that is being traced. Only the result's first instance may be made from it.
    pub fn example() -> Self {
        Self { values: Vec::new(), is_near: true }
    }

    /// Whether it is close enough to the example for what was chosen by [`Extent::estimate`] to be a good choice.
    pub fn is_near(&self) -> bool {
        self.is_near
    }

    /// An extent's value.
    #[inline]
    pub fn value(&self, extent: Extent) -> i64 {
        match extent.operand() {
            Operand::Term(term) => self.values.get(term as usize - 1).copied().unwrap_or(extent.example()),
            Operand::Number(number) => number,
        }
    }

    /// The value of an extent that is not negative.
    #[inline]
    pub fn size(&self, extent: Extent) -> usize {
        self.value(extent) as usize
    }

    /// The value of a stride or an offset.
    #[inline]
    pub fn signed(&self, extent: Extent) -> isize {
        self.value(extent) as isize
    }

    /// The values of a shape's extents.
    pub fn sizes(&self, extents: &[Extent]) -> Vec<usize> {
        extents.iter().map(|&extent| self.size(extent)).collect()
    }

    /// The same extent, with its value here as its example.
    pub(crate) fn as_example(&self, extent: Extent) -> Extent {
        Extent::of(extent.operand(), self.value(extent))
    }
}
