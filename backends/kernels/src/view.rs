//! Strided windows on memory that has no address yet.

use abreast_graph::{DataType, Strided};

/// An input, an output, a weight or a temporary of the executable being planned.
/// Each starts at a multiple of 256 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StorageId(pub(crate) usize);

/// A tensor in a storage. Element `[i, j, …]` is at `offset + i * strides[0] + j * strides[1] + …`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// What it looks into.
    pub storage: StorageId,
    /// The type of its elements.
    pub dtype: DataType,
    /// Where its first element is, in elements.
    pub offset: isize,
    /// The extent of each axis.
    pub shape: Vec<usize>,
    /// The step along each axis, in elements. That of an axis of extent 1 means nothing.
    pub strides: Vec<isize>,
}

/// The axes of a row-major tensor, outermost first.
pub(crate) fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The axes of a tensor whose second is innermost.
pub(crate) fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// The strides of a dense tensor whose axes lie in `order`, outermost first.
pub(crate) fn dense_strides(shape: &[usize], order: &[usize]) -> Vec<isize> {
    let mut strides = vec![0; shape.len()];
    let mut stride = 1;
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    strides
}

/// The product of the extents of some axes.
pub(crate) fn extent_of(shape: &[usize], axes: &[usize]) -> usize {
    axes.iter().map(|&axis| shape[axis]).product()
}

impl View {
    /// A whole storage, with its axes in `order`.
    pub(crate) fn dense(storage: StorageId, dtype: DataType, shape: &[usize], order: &[usize]) -> Self {
        Self { storage, dtype, offset: 0, shape: shape.to_vec(), strides: dense_strides(shape, order) }
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements are one run with the axes in `order`, outermost first.
    pub fn is_dense(&self, order: &[usize]) -> bool {
        self.steps_like(&dense_strides(&self.shape, order))
    }

    /// Whether its strides are these, wherever they matter.
    pub(crate) fn steps_like(&self, strides: &[isize]) -> bool {
        (0..self.shape.len()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == strides[axis])
    }

    /// The same elements in another shape, if strides can express it.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        self.steps().reshaped(shape).map(|steps| self.with(steps))
    }

    /// The view whose axis `i` is this one's axis `perm[i]`.
    pub fn transposed(&self, perm: &[usize]) -> Self {
        self.with(self.steps().transposed(perm))
    }

    /// The view repeated to fill `shape`.
    pub(crate) fn broadcast_to(&self, shape: &[usize]) -> Self {
        self.with(self.steps().broadcast_to(shape))
    }

    /// `length` indices of one axis, from `start`.
    pub(crate) fn narrowed(&self, axis: usize, start: usize, length: usize) -> Self {
        let mut view = self.clone();
        view.offset += start as isize * view.strides[axis];
        view.shape[axis] = length;
        view
    }

    /// The view with one axis running backward.
    pub(crate) fn reversed(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.offset += (view.shape[axis] as isize - 1) * view.strides[axis];
        view.strides[axis] *= -1;
        view
    }

    /// The view with `axis` replaced by several whose extents multiply to its own.
    pub(crate) fn split(&self, axis: usize, extents: &[usize]) -> Self {
        let mut view = self.clone();
        let strides = dense_strides(extents, &row_major(extents.len()));
        view.strides.splice(axis..=axis, strides.iter().map(|stride| stride * self.strides[axis]));
        view.shape.splice(axis..=axis, extents.iter().copied());
        view
    }

    fn steps(&self) -> Strided {
        Strided { offset: 0, shape: self.shape.clone(), strides: self.strides.clone() }
    }

    fn with(&self, steps: Strided) -> Self {
        Self { shape: steps.shape, strides: steps.strides, ..*self }
    }
}
