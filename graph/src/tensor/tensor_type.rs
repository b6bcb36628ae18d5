//! An element type with a concrete shape.

use std::fmt;

use super::DataType;
use crate::error::{Result, ensure};
use crate::symbolic::{Size, SymbolicType};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 64;

/// An element type and a concrete shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The type of the elements.
    pub dtype: DataType,
    /// The extent of each axis; empty for a scalar.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// A type of this shape.
    pub fn new(dtype: DataType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    /// The size in memory.
    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }

    /// The elements before `axis`, along it, and after it.
    pub fn around(&self, axis: usize) -> (usize, usize, usize) {
        let (before, rest) = self.shape.split_at(axis);
        (before.iter().product(), rest[0], rest[1..].iter().product())
    }

    /// Checks that no product of the extents overflows. Every type in a tensor or a graph has passed.
    pub fn validate(&self) -> Result<()> {
        SymbolicType::from(self).validate()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The shape to which two shapes broadcast, by NumPy's rule.
pub fn broadcast_shapes<S: Size>(a: &[S], b: &[S]) -> Result<Vec<S>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if extent.extent().is_always(1) {
            *extent = other;
        } else if !stretches_to(other, *extent) {
            ensure!(extent.extent() == 1, "shapes {a:?} and {b:?} don't broadcast together");
            *extent = other;
        }
    }
    Ok(shape)
}

/// Whether `shape` broadcasts to `target` and leaves it as it is.
pub fn broadcasts_to<S: Size>(shape: &[S], target: &[S]) -> bool {
    let mut pairs = shape.iter().rev().zip(target.iter().rev());
    shape.len() <= target.len() && pairs.all(|(&from, &to)| stretches_to(from, to))
}

/// An extent that is always 1 is asked about first, since that needs no guard.
fn stretches_to<S: Size>(from: S, to: S) -> bool {
    from.extent().is_always(1) || from == to || from.extent() == 1
}
