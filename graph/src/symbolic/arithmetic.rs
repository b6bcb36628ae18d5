//! Arithmetic on extents. None of it records a guard, except as it says.

use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, Sub, SubAssign};

use super::term::Operator;
use super::{Extent, Size};

impl Extent {
    /// The lesser of the two.
    #[inline]
    pub fn min(self, other: impl Size) -> Self {
        self.apply(Operator::Min, other.extent())
    }

    /// The greater of the two.
    #[inline]
    pub fn max(self, other: impl Size) -> Self {
        self.apply(Operator::Max, other.extent())
    }

    /// The nearest value from `low` to `high`.
    pub fn clamp(self, low: impl Size, high: impl Size) -> Self {
        self.max(low).min(high)
    }

    /// Its distance from zero.
    pub fn abs(self) -> Self {
        self.max(-self)
    }

    /// The difference, or zero if that is negative.
    pub fn saturating_sub(self, other: impl Size) -> Self {
        (self - other.extent()).max(0)
    }

    /// The quotient of two numbers that are not negative, rounded up.
    pub fn div_ceil(self, divisor: impl Size) -> Self {
        let divisor = divisor.extent();
        if self.is_always_multiple_of(divisor) {
            return self / divisor;
        }
        self.with(divisor, |a, b| a.checked_div(b)?.checked_add(i64::from(a % b > 0)))
    }

    /// The least multiple of `factor` that is not below it.
    pub fn next_multiple_of(self, factor: impl Size) -> Self {
        self.div_ceil(factor) * factor.extent()
    }

    /// The least power of two that is not below it.
    pub fn next_power_of_two(self) -> Self {
        self.with(0, |a, _| i64::try_from(u64::try_from(a).ok()?.checked_next_power_of_two()?).ok())
    }

    /// Whether `divisor` divides it. It records a guard, unless that is always so.
    pub fn is_multiple_of(self, divisor: impl Size) -> bool {
        self % divisor.extent() == 0
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $(, $assign:ident $assign_method:ident)?;)+) => {$(
        impl<S: Size> $operator<S> for Extent {
            type Output = Self;

            #[inline]
            fn $method(self, other: S) -> Self {
                self.apply(Operator::$operator, other.extent())
            }
        }

        $(impl<S: Size> $assign<S> for Extent {
            #[inline]
            fn $assign_method(&mut self, other: S) {
                *self = self.$method(other);
            }
        })?
    )+};
}

operators! {
    Add add, AddAssign add_assign;
    Sub sub, SubAssign sub_assign;
    Mul mul, MulAssign mul_assign;
    Div div, DivAssign div_assign;
    Rem rem;
}

impl Neg for Extent {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl Sum for Extent {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl<'a> Sum<&'a Self> for Extent {
    fn sum<I: Iterator<Item = &'a Self>>(terms: I) -> Self {
        terms.copied().sum()
    }
}

impl Product for Extent {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::ONE, Mul::mul)
    }
}

impl<'a> Product<&'a Self> for Extent {
    fn product<I: Iterator<Item = &'a Self>>(factors: I) -> Self {
        factors.copied().product()
    }
}
