//! An element type with a shape that may be symbolic.

use std::fmt;

use smallvec::SmallVec;

use super::{Extent, Instance, Size};
use crate::error::{Result, ensure};
use crate::tensor::{DataType, MAX_RANK, TensorType};

/// The extent of each axis.
pub type Shape = SmallVec<[Extent; 4]>;

/// A [`TensorType`] for every instance of a family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SymbolicType {
    /// The type of the elements.
    pub dtype: DataType,
    /// Empty for a scalar.
    pub shape: Shape,
}

impl SymbolicType {
    /// A type of this shape.
    pub fn new(dtype: DataType, shape: &[impl Size]) -> Self {
        Self { dtype, shape: shape.iter().map(|size| size.extent()).collect() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> Extent {
        self.shape.iter().product()
    }

    /// The size in memory.
    pub fn bytes(&self) -> Extent {
        self.elements() * self.dtype.size()
    }

    /// Whether it has no elements. It records a guard.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&Extent::ZERO)
    }

    /// The elements before `axis`, along it, and after it.
    pub fn around(&self, axis: usize) -> (Extent, Extent, Extent) {
        let (before, rest) = self.shape.split_at(axis);
        (before.iter().product(), rest[0], rest[1..].iter().product())
    }

    /// Whether any extent is symbolic.
    pub fn is_symbolic(&self) -> bool {
        self.shape.iter().any(|extent| extent.is_symbolic())
    }

    /// Whether it equals `other` whatever the symbols are. It records no guard.
    pub fn is_always(&self, other: &Self) -> bool {
        let is_same = |(own, &other): (&Extent, &Extent)| own.is_always(other);
        self.dtype == other.dtype && self.rank() == other.rank() && self.shape.iter().zip(&other.shape).all(is_same)
    }

    /// The type in one instance.
    pub fn at(&self, instance: &Instance) -> TensorType {
        TensorType::new(self.dtype, instance.sizes(&self.shape))
    }

    /// The type in the example, to whose extents the family is [narrowed](Extent::fix).
    pub fn fix(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.iter().map(|extent| extent.fix()).collect::<Vec<_>>())
    }

    /// Checks that no extent is negative and no product of them overflows. Every type in a graph has passed.
    pub fn validate(&self) -> Result<()> {
        ensure!(self.rank() <= MAX_RANK, "a tensor has {} axes; the limit is {MAX_RANK}", self.rank());
        let mut bytes = Extent::from(self.dtype.size());
        for &extent in &self.shape {
            ensure!(extent >= 0, "{:?} has an extent below zero", self.shape);
            bytes *= if extent == 0 { Extent::ONE } else { extent };
        }
        ensure!(bytes <= isize::MAX as usize / 16, "a tensor of {self} is too large");
        Ok(())
    }
}

impl From<&TensorType> for SymbolicType {
    fn from(ty: &TensorType) -> Self {
        Self::new(ty.dtype, &ty.shape)
    }
}

impl From<TensorType> for SymbolicType {
    fn from(ty: TensorType) -> Self {
        Self::from(&ty)
    }
}

impl fmt::Display for SymbolicType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
