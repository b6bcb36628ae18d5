//! A whole number that may depend on a family's symbols.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use super::family::NEAR;
use super::term::{Guard, Operand, Operator, Relation, TermId};
use super::{Size, trace};

/// The term of a result that was computed from symbolic operands outside any trace.
const UNTRACED: TermId = TermId::MAX;

/// An extent, a stride, an offset, or any other whole number that follows from shapes.
///
/// It has the arithmetic of `i64`, with another extent or a `usize`, but saturates and never panics. Comparing it
/// records a guard, which narrows the [`Family`](crate::Family) that is being traced. Where the answer only allows
/// an optimisation, [`is_always`](Self::is_always) asks without one.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    example: i64,
    /// Zero if it is a constant.
    term: TermId,
}

impl Extent {
    /// The constant 0.
    pub const ZERO: Self = Self::signed(0);
    /// The constant 1.
    pub const ONE: Self = Self::signed(1);

    /// A constant that may be negative.
    #[inline]
    pub const fn signed(value: i64) -> Self {
        Self { example: value, term: 0 }
    }

    /// A new symbol of the family that is being traced, which has this value in the example.
    pub fn symbol(example: i64) -> Self {
        Self { example, term: trace::with(|trace| trace.symbol(example)).unwrap_or(0) }
    }

    /// Whether it may differ between the instances of its family.
    #[inline]
    pub fn is_symbolic(self) -> bool {
        self.term != 0
    }

    /// Its value, if that is the same in every instance and not negative.
    #[inline]
    pub fn constant(self) -> Option<usize> {
        usize::try_from(self.example).ok().filter(|_| !self.is_symbolic())
    }

    /// Its value, which is not negative. The family is narrowed to the instances in which it has that value.
    #[inline]
    pub fn fix(self) -> usize {
        self.fix_signed() as usize
    }

    /// Like [`fix`](Self::fix), for a number that may be negative.
    #[inline]
    pub fn fix_signed(self) -> i64 {
        self.guard(Relation::Equal, Self::signed(self.example));
        self.example
    }

    /// Its value in the example, for a choice that is right for any value and only faster for this one.
    ///
    /// An instance in which it is very different is not [near](crate::Instance::is_near), and gets a plan of its own.
    pub fn estimate(self) -> usize {
        if self.is_symbolic() {
            trace::with(|trace| trace.knows(self.operand()).then(|| trace.estimate(self.term, self.example)));
        }
        self.example.max(0) as usize
    }

    /// Whether its [`estimate`](Self::estimate) is at least `threshold`. Only an instance that is on the other side of
    /// the threshold can fail to be near because of this.
    pub fn likely_reaches(self, threshold: usize) -> bool {
        let near = NEAR as usize;
        self.clamp(threshold / near, threshold.saturating_mul(near)).estimate() >= threshold
    }

    /// Whether it equals `other` in the example. Only `true` records a guard, so the caller's way for `false` must be
    /// right for equal values too.
    pub fn happens_to_be(self, other: impl Size) -> bool {
        self.example == other.extent().example && self == other.extent()
    }

    /// Whether it equals `other` whatever the symbols are. It records no guard, so `false` doesn't mean that they differ.
    #[inline]
    pub fn is_always(self, other: impl Size) -> bool {
        let other = other.extent();
        self.example == other.example && self.term == other.term && self.term != UNTRACED
    }

    /// Whether `divisor` divides it whatever the symbols are. It records no guard.
    pub fn is_always_multiple_of(self, divisor: impl Size) -> bool {
        let divisor = divisor.extent();
        if !self.is_symbolic() && !divisor.is_symbolic() {
            return self.is_multiple_of(divisor);
        }
        let (a, b) = (self.operand(), divisor.operand());
        trace::with(|trace| trace.knows(a) && trace.knows(b) && trace.always_divides(a, b)).unwrap_or(false)
    }

    /// `function` of the two values, for arithmetic that extents lack. An instance in which that gives `None` is not
    /// of the family.
    pub fn with(self, other: impl Size, function: fn(i64, i64) -> Option<i64>) -> Self {
        self.apply(Operator::Call(function), other.extent())
    }

    /// Its value in the example, with no guard.
    #[inline]
    pub(crate) fn example(self) -> i64 {
        self.example
    }

    #[inline]
    pub(super) fn operand(self) -> Operand {
        if self.is_symbolic() { Operand::Term(self.term) } else { Operand::Number(self.example) }
    }

    #[inline]
    pub(super) fn of(operand: Operand, example: i64) -> Self {
        Self { example, term: if let Operand::Term(term) = operand { term } else { 0 } }
    }

    #[inline]
    pub(super) fn apply(self, operator: Operator, other: Self) -> Self {
        match operator.apply(self.example, other.example) {
            Some(example) if self.term | other.term == 0 => Self::signed(example),
            Some(example) => self.record(operator, other, example),
            None => Self::signed(operator.saturate(self.fix_signed(), other.fix_signed())),
        }
    }

    fn record(self, operator: Operator, other: Self, example: i64) -> Self {
        let (a, b) = (self.operand(), other.operand());
        let result = trace::with(|trace| {
            if trace.knows(a) && trace.knows(b) { trace.apply(operator, a, b) } else { Operand::Number(example) }
        });
        Self::of(result.unwrap_or(Operand::Term(UNTRACED)), example)
    }

    /// Records a relation that holds in the example.
    #[inline]
    fn guard(self, relation: Relation, other: Self) {
        if self.term | other.term != 0 {
            let (left, right) = (self.operand(), other.operand());
            trace::with(|trace| {
                if trace.knows(left) && trace.knows(right) {
                    trace.guard(Guard { left, relation, right });
                }
            });
        }
    }

    #[inline]
    fn equals(self, other: Self) -> bool {
        let is_equal = self.example == other.example;
        self.guard(if is_equal { Relation::Equal } else { Relation::Unequal }, other);
        is_equal
    }

    #[inline]
    fn is_less(self, other: Self) -> bool {
        let is_less = self.example < other.example;
        if is_less {
            self.guard(Relation::Less, other)
        } else {
            other.guard(Relation::AtMost, self)
        }
        is_less
    }

    fn compare(self, other: Self) -> Ordering {
        match () {
            () if self.is_less(other) => Ordering::Less,
            () if other.is_less(self) => Ordering::Greater,
            () => Ordering::Equal,
        }
    }
}

impl From<usize> for Extent {
    #[inline]
    fn from(size: usize) -> Self {
        Self::signed(i64::try_from(size).unwrap_or(i64::MAX))
    }
}

/// Each operator is spelled out, so that it records the one guard that it needs.
macro_rules! comparisons {
    ($($left:ty, $right:ty;)+) => {$(
        impl PartialEq<$right> for $left {
            #[inline]
            fn eq(&self, other: &$right) -> bool {
                self.extent().equals(other.extent())
            }
        }

        #[allow(clippy::non_canonical_partial_ord_impl, reason = "`Ord` compares in the same way")]
        impl PartialOrd<$right> for $left {
            fn partial_cmp(&self, other: &$right) -> Option<Ordering> {
                Some(self.extent().compare(other.extent()))
            }

            #[inline]
            fn lt(&self, other: &$right) -> bool {
                self.extent().is_less(other.extent())
            }

            #[inline]
            fn le(&self, other: &$right) -> bool {
                !other.extent().is_less(self.extent())
            }

            #[inline]
            fn gt(&self, other: &$right) -> bool {
                other.extent().is_less(self.extent())
            }

            #[inline]
            fn ge(&self, other: &$right) -> bool {
                !self.extent().is_less(other.extent())
            }
        }
    )+};
}

comparisons! {
    Extent, Extent;
    Extent, usize;
}

impl Eq for Extent {}

impl Ord for Extent {
    fn cmp(&self, other: &Self) -> Ordering {
        self.compare(*other)
    }
}

/// By its value in the example, as it is compared. A digest of a symbolic extent therefore identifies nothing.
impl Hash for Extent {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.example.hash(state);
    }
}

/// Its value in the example.
impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.example.fmt(f)
    }
}

/// Its value in the example, so that a message shows a shape as the user knows it.
impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.example.fmt(f)
    }
}
