//! Strided views of memory that has no address yet.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

use abreast_graph::{DataType, Extent, Strided};

use crate::extents::{agree, are_always, shapes_agree};

/// An input, an output, a weight or a temporary of the executable being planned.
/// Each starts at a multiple of 256 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StorageId(pub(crate) usize);

/// A tensor in a storage. It dereferences to its layout.
///
/// Two views are equal only if they are in every instance of the family, so comparing them records no guard.
#[derive(Clone, Debug)]
pub struct View {
    /// The storage that it views.
    pub storage: StorageId,
    /// The type of its elements.
    pub dtype: DataType,
    /// Where its elements are. The stride of an axis of extent 1 means nothing.
    pub layout: Strided<Extent>,
}

/// The axes of a row-major tensor, outermost first.
pub(crate) fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The axes of a tensor whose second is innermost.
pub(crate) fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// The permutation that undoes this one.
pub(crate) fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut inverse = row_major(perm.len());
    inverse.sort_by_key(|&axis| perm[axis]);
    inverse
}

/// The same elements in another shape, if strides can express it.
pub(crate) fn reshaped(layout: &Strided<Extent>, shape: &[Extent]) -> Option<Strided<Extent>> {
    match shapes_agree(&layout.shape, shape) && !are_always(&layout.shape, shape) {
        // Dividing one formula by an equal one would give strides that nothing is known of.
        true => Some(Strided { shape: shape.to_vec(), ..layout.clone() }),
        false => layout.reshaped(shape),
    }
}

impl View {
    /// A whole storage, with its axes in `order`.
    pub(crate) fn dense(storage: StorageId, dtype: DataType, shape: &[Extent], order: &[usize]) -> Self {
        Self { storage, dtype, layout: Strided::dense_in(shape, order) }
    }

    /// Another view of the same storage.
    pub fn with(&self, layout: Strided<Extent>) -> Self {
        Self { layout, ..*self }
    }

    /// The view with the same first element and strides, in a shape of the same rank.
    pub fn resized(&self, shape: &[Extent]) -> Self {
        self.with(Strided { shape: shape.to_vec(), ..self.layout.clone() })
    }

    /// The memory from the first element on, as a dense tensor with its axes in `order`.
    pub(crate) fn reinterpreted(&self, shape: &[Extent], order: &[usize]) -> Self {
        self.with(Strided { offset: self.offset, ..Strided::dense_in(shape, order) })
    }

    /// The memory from the first element on, as a row-major tensor.
    pub fn as_row_major(&self, shape: &[Extent]) -> Self {
        self.with(Strided { offset: self.offset, ..Strided::dense(shape) })
    }

    /// Whether it has this shape in every instance. After `false` it still may in some.
    pub fn has_shape(&self, shape: &[Extent]) -> bool {
        shapes_agree(&self.shape, shape)
    }

    /// Whether the elements are one run with the axes in `order`, outermost first, in every instance.
    pub fn is_dense(&self, order: &[usize]) -> bool {
        let strides = Strided::dense_in(&self.shape, order).strides;
        (0..self.shape.len()).all(|axis| self.shape[axis].is_always(1) || agree(self.strides[axis], strides[axis]))
    }

    /// The elements from one pixel to the next, if it is a channels-last image that is dense but for such gaps, as a part of
    /// a wider image is.
    pub fn pixel_pitch(&self) -> Option<usize> {
        let order = channels_last(self.shape.len());
        let innermost = order.iter().rev().skip(1).find(|&&axis| !self.shape[axis].is_always(1));
        let channels = self.shape[1].constant()?;
        let pitch = innermost.map_or(Some(channels), |&axis| self.strides[axis].constant())?;
        let mut whole = self.clone();
        whole.shape[1] = pitch.into();
        (pitch >= channels && whole.is_dense(&order)).then_some(pitch)
    }

    /// Whether no axis runs backward.
    pub(crate) fn is_forward(&self) -> bool {
        self.strides.iter().all(|&stride| stride >= 0)
    }

    /// The same elements in another shape, if strides can express it.
    pub fn reshaped(&self, shape: &[Extent]) -> Option<Self> {
        reshaped(&self.layout, shape).map(|layout| self.with(layout))
    }

    /// The view whose axis `i` is this one's axis `perm[i]`.
    pub fn transposed(&self, perm: &[usize]) -> Self {
        self.with(self.layout.transposed(perm))
    }

    /// The view repeated to fill `shape`.
    pub(crate) fn broadcast_to(&self, shape: &[Extent]) -> Self {
        self.with(self.layout.broadcast_to(shape))
    }

    /// `length` indices of one axis, from `start`.
    pub(crate) fn narrowed(&self, axis: usize, start: Extent, length: Extent) -> Self {
        self.with(self.layout.narrowed(axis, start, length))
    }

    /// The view with one axis running backward.
    pub(crate) fn reversed(&self, axis: usize) -> Self {
        self.with(self.layout.reversed(axis))
    }

    /// The view with `axis` replaced by several whose extents multiply to its own.
    pub(crate) fn split(&self, axis: usize, extents: &[Extent]) -> Self {
        self.with(self.layout.split(axis, extents))
    }
}

impl Deref for View {
    type Target = Strided<Extent>;

    fn deref(&self) -> &Self::Target {
        &self.layout
    }
}

impl DerefMut for View {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.layout
    }
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        (self.storage, self.dtype) == (other.storage, other.dtype)
            && self.offset.is_always(other.offset)
            && are_always(&self.shape, &other.shape)
            && are_always(&self.strides, &other.strides)
    }
}

impl Eq for View {}

impl Hash for View {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.storage, self.dtype, &self.layout).hash(state);
    }
}
