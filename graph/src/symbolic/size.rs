//! What plain and symbolic extents have in common, so that logic about shapes is written once for both.

use std::fmt::Debug;
use std::hash::Hash;

use super::Extent;

/// A `usize` or an [`Extent`].
pub trait Size: Copy + Debug + Eq + Hash {
    /// The same kind of number, with a sign.
    type Signed: Copy + Debug + Eq + Hash;

    /// The number as an extent.
    fn extent(self) -> Extent;

    /// The inverse of [`extent`](Self::extent). A plain number [fixes](Extent::fix) it.
    fn from_extent(extent: Extent) -> Self;

    /// A signed number as an extent.
    fn signed_extent(signed: Self::Signed) -> Extent;

    /// The inverse of [`signed_extent`](Self::signed_extent).
    fn signed_from_extent(extent: Extent) -> Self::Signed;
}

impl Size for usize {
    type Signed = isize;

    #[inline]
    fn extent(self) -> Extent {
        self.into()
    }

    #[inline]
    fn from_extent(extent: Extent) -> Self {
        extent.fix()
    }

    #[inline]
    fn signed_extent(signed: isize) -> Extent {
        Extent::signed(signed as i64)
    }

    #[inline]
    fn signed_from_extent(extent: Extent) -> isize {
        extent.fix_signed() as isize
    }
}

impl Size for Extent {
    type Signed = Self;

    #[inline]
    fn extent(self) -> Self {
        self
    }

    #[inline]
    fn from_extent(extent: Self) -> Self {
        extent
    }

    #[inline]
    fn signed_extent(signed: Self) -> Self {
        signed
    }

    #[inline]
    fn signed_from_extent(extent: Self) -> Self {
        extent
    }
}

/// A shape's extents.
pub fn extents(shape: &[impl Size]) -> Vec<Extent> {
    shape.iter().map(|size| size.extent()).collect()
}
