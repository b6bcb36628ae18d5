//! A normal form for terms, by which a trace sees that `batch * length * 768 / (batch * 768)` is `length`.

use smallvec::SmallVec;

use super::term::TermId;

/// A longer sum, or a product of more factors, is left as an opaque term.
const MAX_MONOMIALS: usize = 12;
const MAX_DEGREE: usize = 8;

/// The factors of a monomial, in ascending order: symbols, and terms that have no normal form.
type Factors = SmallVec<[TermId; 4]>;

/// A sum of monomials in ascending order, each with a coefficient that is not zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Polynomial(Vec<(Factors, i64)>);

impl Polynomial {
    pub fn number(number: i64) -> Self {
        Self(if number == 0 { Vec::new() } else { vec![(Factors::new(), number)] })
    }

    /// A term that has no simpler form than itself.
    pub fn opaque(term: TermId) -> Self {
        Self(vec![(Factors::from_slice(&[term]), 1)])
    }

    pub fn as_number(&self) -> Option<i64> {
        match &self.0[..] {
            [] => Some(0),
            [(factors, number)] if factors.is_empty() => Some(*number),
            _ => None,
        }
    }

    pub fn sum(&self, other: &Self) -> Option<Self> {
        Self::of(self.0.iter().chain(&other.0).cloned().collect())
    }

    pub fn difference(&self, other: &Self) -> Option<Self> {
        self.sum(&other.product(&Self::number(-1))?)
    }

    pub fn product(&self, other: &Self) -> Option<Self> {
        let mut monomials = Vec::with_capacity(self.0.len() * other.0.len());
        for (own_factors, own) in &self.0 {
            for (other_factors, other) in &other.0 {
                let mut factors: Factors = own_factors.iter().chain(other_factors).copied().collect();
                factors.sort_unstable();
                monomials.push((factors, own.checked_mul(*other)?));
            }
        }
        Self::of(monomials)
    }

    /// The quotient, if the divisor leaves no remainder whatever the symbols are.
    pub fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        let (divisor_factors, divisor_coefficient) = divisor.leading()?;
        let (mut rest, mut quotient) = (self.clone(), Self::default());
        for _ in 0..=MAX_MONOMIALS {
            let Some((factors, coefficient)) = rest.leading() else { return Some(quotient) };
            if coefficient.checked_rem(*divisor_coefficient)? != 0 {
                return None;
            }
            let part = Self(vec![(without(factors, divisor_factors)?, coefficient / divisor_coefficient)]);
            rest = rest.difference(&part.product(divisor)?)?;
            quotient = quotient.sum(&part)?;
        }
        None
    }

    /// The greatest monomial, in an order that multiplication keeps.
    fn leading(&self) -> Option<&(Factors, i64)> {
        self.0.iter().max_by_key(|(factors, _)| (factors.len(), factors))
    }

    fn of(mut monomials: Vec<(Factors, i64)>) -> Option<Self> {
        monomials.sort_unstable();
        let mut merged: Vec<(Factors, i64)> = Vec::with_capacity(monomials.len());
        for (factors, coefficient) in monomials {
            match merged.last_mut() {
                Some((last, total)) if *last == factors => *total = total.checked_add(coefficient)?,
                _ => merged.push((factors, coefficient)),
            }
        }
        merged.retain(|(_, coefficient)| *coefficient != 0);
        let is_small = merged.len() <= MAX_MONOMIALS && merged.iter().all(|(factors, _)| factors.len() <= MAX_DEGREE);
        is_small.then_some(Self(merged))
    }
}

/// `factors` less each of `removed`, if it has them all.
fn without(factors: &Factors, removed: &Factors) -> Option<Factors> {
    let mut rest = factors.clone();
    for factor in removed {
        rest.remove(rest.iter().position(|own| own == factor)?);
    }
    Some(rest)
}
