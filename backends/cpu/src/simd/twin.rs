//! Two vectors computed in step.
//!
//! A polynomial is one long chain of dependent instructions, and a core can't look far enough ahead
//! to overlap one vector's chain with the next. Interleaving two in the code does it for the core.

use std::ops::{Add, Div, Mul, Sub};

use super::{Lanes, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Twin<V>(pub V, pub V);

impl<V: Vector> Twin<V> {
    /// # Safety
    /// Two vectors are readable.
    #[inline(always)]
    pub unsafe fn load(source: *const f32) -> Self {
        // SAFETY: the caller's.
        unsafe { Self(V::load(source), V::load(source.add(V::LANES))) }
    }

    /// # Safety
    /// Two vectors are writable.
    #[inline(always)]
    pub unsafe fn store(self, target: *mut f32) {
        // SAFETY: the caller's.
        unsafe {
            self.0.store(target);
            self.1.store(target.add(V::LANES));
        }
    }
}

/// Defines methods that do to both halves what the half's method of that name does.
macro_rules! on_both {
    ($($method:ident($($operand:ident),*)),+) => {$(
        #[inline(always)]
        fn $method(self $(, $operand: Self)*) -> Self {
            Self(self.0.$method($($operand.0),*), self.1.$method($($operand.1),*))
        }
    )+};
}

macro_rules! arithmetic {
    ($($operator:ident::$method:ident),+) => {$(
        impl<V: Lanes> $operator for Twin<V> {
            type Output = Self;
            on_both!($method(other));
        }
    )+};
}
arithmetic!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<V: Lanes> Lanes for Twin<V> {
    type Mask = (V::Mask, V::Mask);

    on_both!(mul_add(factor, addend), sqrt(), at_least(low), at_most(high));
    on_both!(and_bits(other), xor_bits(other), low_bits_as_exponent(), exponent_as_low_bits());

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(V::splat(value), V::splat(value))
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self::Mask {
        (self.0.less(other.0), self.1.less(other.1))
    }

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        (self.0.is_nan(), self.1.is_nan())
    }

    #[inline(always)]
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        Self(V::select(mask.0, if_true.0, if_false.0), V::select(mask.1, if_true.1, if_false.1))
    }
}
