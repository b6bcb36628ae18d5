//! What a trace records: how each extent is computed, and what must hold of the results.

/// A position among a family's terms, from 1.
pub(super) type TermId = u32;

/// A function of two numbers that is opaque to the trace. `None` means that it has no result.
pub(super) type Function = fn(i64, i64) -> Option<i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Number(i64),
    Term(TermId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(unpredictable_function_pointer_comparisons, reason = "a missed match only records a term twice")]
pub(super) enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    Call(Function),
}

impl Operator {
    /// The result, unless it overflows or is undefined.
    #[inline]
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::Div => a.checked_div(b),
            Self::Rem => a.checked_rem(b),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Call(function) => function(a, b),
        }
    }

    /// What stands in for a result that [`apply`](Self::apply) doesn't give, so that no extent can cause a panic.
    pub fn saturate(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.saturating_add(b),
            Self::Sub => a.saturating_sub(b),
            Self::Mul => a.saturating_mul(b),
            Self::Rem => a,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Term {
    Symbol(usize),
    Apply(Operator, Operand, Operand),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Guard {
    pub left: Operand,
    pub relation: Relation,
    pub right: Operand,
}

impl Operand {
    /// `values` has one for each term.
    #[inline]
    pub fn value(self, values: &[i64]) -> i64 {
        match self {
            Self::Number(number) => number,
            Self::Term(term) => values[term as usize - 1],
        }
    }
}

impl Relation {
    #[inline]
    pub fn holds(self, left: i64, right: i64) -> bool {
        match self {
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::Less => left < right,
            Self::AtMost => left <= right,
        }
    }
}

impl Guard {
    #[inline]
    pub fn holds(&self, values: &[i64]) -> bool {
        self.relation.holds(self.left.value(values), self.right.value(values))
    }
}
