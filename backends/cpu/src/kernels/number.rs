//! The element types that kernels compute with, and the ways in which two elements combine.

/// An element in memory. Integer arithmetic wraps, and `Bool` is `u8`.
pub trait Number: Copy + Default + PartialOrd + Send + Sync + 'static {
    const IS_FLOAT: bool;
    const ONE: Self;
    const LEAST: Self;
    const GREATEST: Self;
    type Key: Key;
    /// What a running total is kept in, so that its error doesn't grow with the length.
    type Total: Number;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// An integer that sorts as the number does. Both zeros have the same, and NaN has the greatest.
    fn key(self) -> Self::Key;
    fn to_total(self) -> Self::Total;
    fn from_total(total: Self::Total) -> Self;
    fn from_f64(value: f64) -> Self;
    fn is_nan(self) -> bool;

    /// NaN if either is.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if (self > other) | self.is_nan() { self } else { other }
    }

    /// NaN if either is.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        if (self < other) | self.is_nan() { self } else { other }
    }
}

/// A [sort key](Number::key).
pub trait Key: Copy + Ord + std::ops::BitXor<Output = Self> + From<i8> {
    const MIN: Self;
    const MAX: Self;
    /// A key above an index, so that these sort from the greatest key, and equal keys from the earliest index.
    type Ranked: Copy + Ord;

    fn ranked(self, index: u32) -> Self::Ranked;
    fn unranked(ranked: Self::Ranked) -> (Self, u32);
}

macro_rules! keys {
    ($($key:ty => $ranked:ty),+) => {$(
        impl Key for $key {
            const MIN: Self = Self::MIN;
            const MAX: Self = Self::MAX;
            type Ranked = $ranked;

            #[inline(always)]
            fn ranked(self, index: u32) -> $ranked {
                <$ranked>::from(!self) << 32 | <$ranked>::from(index)
            }

            #[inline(always)]
            fn unranked(ranked: $ranked) -> (Self, u32) {
                (!((ranked >> 32) as Self), ranked as u32)
            }
        }
    )+};
}
keys!(i32 => i64, i64 => i128);

macro_rules! floats {
    ($($float:ty: $key:ty),+) => {$(
        #[allow(clippy::unnecessary_cast, reason = "one macro covers both widths")]
        impl Number for $float {
            const IS_FLOAT: bool = true;
            const ONE: Self = 1.0;
            const LEAST: Self = Self::NEG_INFINITY;
            const GREATEST: Self = Self::INFINITY;
            type Key = $key;
            type Total = f64;

            inlined! {
                fn plus(self, other: Self) -> Self { self + other }
                fn times(self, other: Self) -> Self { self * other }
                fn key(self) -> $key {
                    let magnitude = self.abs().to_bits() as $key;
                    let signed = if self.is_sign_negative() { -magnitude } else { magnitude };
                    if self.is_nan() { <$key>::MAX } else { signed }
                }
                fn to_total(self) -> f64 { self as f64 }
                fn from_total(total: f64) -> Self { total as Self }
                fn from_f64(value: f64) -> Self { value as Self }
                fn is_nan(self) -> bool { <$float>::is_nan(self) }
            }
        }
    )+};
}

macro_rules! integers {
    ($($integer:ty: $key:ty, $flip:expr;)+) => {$(
        #[allow(clippy::unnecessary_cast, reason = "one macro covers every width")]
        impl Number for $integer {
            const IS_FLOAT: bool = false;
            const ONE: Self = 1;
            const LEAST: Self = Self::MIN;
            const GREATEST: Self = Self::MAX;
            type Key = $key;
            type Total = Self;

            inlined! {
                fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
                fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
                fn key(self) -> $key { self as $key ^ $flip }
                fn to_total(self) -> Self { self }
                fn from_total(total: Self) -> Self { total }
                fn from_f64(value: f64) -> Self { value as Self }
                fn is_nan(self) -> bool { false }
            }
        }
    )+};
}

macro_rules! inlined {
    ($($method:item)+) => { $(#[inline(always)] $method)+ };
}

floats!(f32: i32, f64: i64);
integers! {
    i8: i32, 0; i16: i32, 0; i32: i32, 0; i64: i64, 0;
    u8: i32, 0; u16: i32, 0; u32: i32, i32::MIN; u64: i64, i64::MIN;
}

/// Evaluates an expression with `$name` as the [`Number`] in which a data type is computed. Half precision is not one.
macro_rules! by_type {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::kernels::number::by_type!(@among $dtype, $name => $body,
            F32 f32, F64 f64, I8 i8, I16 i16, I32 i32, I64 i64, U16 u16, U32 u32, U64 u64)
    };
    (integer $dtype:expr, $name:ident => $body:expr) => {
        $crate::kernels::number::by_type!(@among $dtype, $name => $body,
            I8 i8, I16 i16, I32 i32, I64 i64, U16 u16, U32 u32, U64 u64)
    };
    (code $dtype:expr, $name:ident => $body:expr) => {
        $crate::kernels::number::by_type!(@among $dtype, $name => $body, I8 i8, I16 i16, U16 u16)
    };
    (float $dtype:expr, $name:ident => $body:expr) => {
        if $dtype == abreast_graph::DataType::F64 {
            type $name = f64;
            $body
        } else {
            type $name = f32;
            $body
        }
    };
    (@among $dtype:expr, $name:ident => $body:expr, $($variant:ident $number:ty),+) => {
        match $dtype {
            $(abreast_graph::DataType::$variant => {
                type $name = $number;
                $body
            })+
            _ => {
                type $name = u8;
                $body
            }
        }
    };
}
pub(crate) use by_type;

/// Evaluates an expression with `$name` as an unsigned integer of `$size` bytes.
macro_rules! by_size {
    ($size:expr, $name:ident => $body:expr) => {
        match $size {
            1 => {
                type $name = u8;
                $body
            }
            2 => {
                type $name = u16;
                $body
            }
            4 => {
                type $name = u32;
                $body
            }
            _ => {
                type $name = u64;
                $body
            }
        }
    };
}
pub(super) use by_size;

/// How many elements become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Sum,
    Product,
    Maximum,
    Minimum,
}

/// A [`Fold`] as a type.
pub trait Monoid {
    fn identity<T: Number>() -> T;
    fn combine<T: Number>(a: T, b: T) -> T;

    /// The same in one instruction, which for an extreme may lose a NaN.
    fn combine_numbers<T: Number>(a: T, b: T) -> T;
    const LOSES_NAN: bool;
}

macro_rules! monoids {
    ($($monoid:ident: $identity:expr, $combine:ident, $loses_nan:literal, |$a:ident, $b:ident| $quick:expr;)+) => {$(
        pub struct $monoid;

        impl Monoid for $monoid {
            const LOSES_NAN: bool = $loses_nan;

            inlined! {
                fn identity<T: Number>() -> T { $identity }
                fn combine<T: Number>(a: T, b: T) -> T { a.$combine(b) }
                fn combine_numbers<T: Number>($a: T, $b: T) -> T { $quick }
            }
        }
    )+};
}
monoids! {
    Sum: T::default(), plus, false, |a, b| a.plus(b);
    Product: T::ONE, times, false, |a, b| a.times(b);
    Maximum: T::LEAST, greater, true, |a, b| if a > b { a } else { b };
    Minimum: T::GREATEST, lesser, true, |a, b| if a < b { a } else { b };
}

/// Evaluates an expression with `$name` as the [`Monoid`] of a [`Fold`].
macro_rules! by_fold {
    ($fold:expr, $name:ident => $body:expr) => {
        $crate::kernels::number::by_fold!(@among $fold, $name => $body, Sum Product Maximum Minimum)
    };
    (@among $fold:expr, $name:ident => $body:expr, $($monoid:ident)+) => {
        match $fold {
            $($crate::kernels::number::Fold::$monoid => {
                type $name = $crate::kernels::number::$monoid;
                $body
            })+
        }
    };
}
pub(super) use by_fold;
