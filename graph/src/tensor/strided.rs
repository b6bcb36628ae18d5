//! Views of a dense tensor that need no copy.

use super::{Tensor, TensorType};
use crate::error::Result;
use crate::graph::Node;
use crate::ops::{Op, Slice, SymbolicOp};
use crate::symbolic::{Extent, Instance, Size};

/// Where the elements of a view lie in the dense tensor under it, counted in elements.
///
/// Element `[i, j, …]` is at `offset + i * strides[0] + j * strides[1] + …`. A symbolic axis is taken to be longer than 1
/// wherever that gives a view which is right for 1 too, so that one plan serves both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided<S: Size = usize> {
    /// Position of the first element.
    pub offset: S,
    /// The extent of each axis.
    pub shape: Vec<S>,
    /// The step along each axis: zero where it is broadcast, negative where it is reversed.
    pub strides: Vec<S::Signed>,
}

impl<S: Size> Strided<S> {
    /// A whole row-major tensor.
    pub fn dense(shape: &[S]) -> Self {
        Self::dense_along(shape, 0..shape.len())
    }

    /// A whole tensor whose axes lie in `order`, outermost first.
    pub fn dense_in(shape: &[S], order: &[usize]) -> Self {
        Self::dense_along(shape, order.iter().copied())
    }

    fn dense_along(shape: &[S], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut view = Self::repeated(S::from_extent(Extent::ZERO), shape);
        let mut stride = Extent::ONE;
        for axis in order.rev() {
            view.set_stride(axis, stride);
            stride *= shape[axis];
        }
        view
    }

    /// One element, everywhere.
    fn repeated(offset: S, shape: &[S]) -> Self {
        Self { offset, shape: shape.to_vec(), strides: vec![S::signed_from_extent(Extent::ZERO); shape.len()] }
    }

    fn stride(&self, axis: usize) -> Extent {
        S::signed_extent(self.strides[axis])
    }

    fn set_stride(&mut self, axis: usize, stride: Extent) {
        self.strides[axis] = S::signed_from_extent(stride);
    }

    /// Each axis's extent and stride.
    fn axes(&self) -> impl DoubleEndedIterator<Item = (Extent, Extent)> + ExactSizeIterator {
        (0..self.shape.len()).map(|axis| (self.shape[axis].extent(), self.stride(axis)))
    }

    /// The number of elements in the view.
    pub fn elements(&self) -> S {
        S::from_extent(self.axes().map(|(extent, _)| extent).product())
    }

    /// Whether the elements are always one row-major run, starting at `offset`.
    pub fn is_contiguous(&self) -> bool {
        let mut run = Extent::ONE;
        self.axes().rev().all(|(extent, stride)| {
            let continues = extent.is_always(1) || stride.is_always(run);
            run *= extent;
            continues
        })
    }

    /// Whether the elements are always one run with the axes in `order`, outermost first.
    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        self.transposed(order).is_contiguous()
    }

    /// The view whose axis `i` is this one's axis `perm[i]`.
    pub fn transposed(&self, perm: &[usize]) -> Self {
        Self {
            offset: self.offset,
            shape: perm.iter().map(|&axis| self.shape[axis]).collect(),
            strides: perm.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// The view repeated to fill `shape`, to which it must broadcast.
    pub fn broadcast_to(&self, shape: &[S]) -> Self {
        let mut view = Self::repeated(self.offset, shape);
        for (axis, (extent, stride)) in (0..shape.len()).rev().zip(self.axes().rev()) {
            let is_kept = !extent.is_always(1) && (extent.is_always(shape[axis]) || extent != 1);
            view.set_stride(axis, if is_kept { stride } else { Extent::ZERO });
        }
        view
    }

    /// The part of the view that a slice takes.
    pub fn sliced(&self, slice: &Slice<S>) -> Self {
        let skipped: Extent = self.axes().zip(&slice.starts).map(|((_, stride), &start)| stride * start).sum();
        let mut view = Self::repeated(S::from_extent(skipped + self.offset), &slice.shape);
        for (axis, &step) in slice.steps.iter().enumerate() {
            view.set_stride(axis, self.stride(axis) * Extent::signed(step as i64));
        }
        view
    }

    /// `length` indices of one axis, from `start`.
    pub fn narrowed(&self, axis: usize, start: S, length: S) -> Self {
        let mut view = self.clone();
        view.offset = S::from_extent(self.stride(axis) * start + self.offset);
        view.shape[axis] = length;
        view
    }

    /// The view with one axis running backward.
    pub fn reversed(&self, axis: usize) -> Self {
        let mut view = self.narrowed(axis, S::from_extent(self.shape[axis].extent() - 1), self.shape[axis]);
        view.set_stride(axis, -self.stride(axis));
        view
    }

    /// The view with `axis` replaced by several whose extents multiply to its own.
    pub fn split(&self, axis: usize, extents: &[S]) -> Self {
        let (mut view, inner) = (self.clone(), Self::dense(extents));
        let strides = inner.axes().map(|(_, stride)| S::signed_from_extent(stride * self.stride(axis)));
        view.strides.splice(axis..=axis, strides);
        view.shape.splice(axis..=axis, extents.iter().copied());
        view
    }

    /// The same elements in another shape, if strides can express it.
    pub fn reshaped(&self, shape: &[S]) -> Option<Self> {
        if self.elements().extent() == 0 {
            return Some(Self::dense(shape));
        }
        // Each new axis must lie inside one evenly spaced run of the old ones.
        let runs = self.coalesced();
        let mut runs = runs.axes().rev();
        let (mut left, mut stride) = runs.next().unwrap_or((Extent::ONE, Extent::ONE));
        let mut view = Self::repeated(self.offset, shape);
        for (axis, extent) in shape.iter().map(|extent| extent.extent()).enumerate().rev() {
            while !left.is_always_multiple_of(extent) {
                // An axis that joins this run to the next would be a view only where an extent happens to be 1.
                if runs.len() > 0 && !left.is_always(1) && extent.is_always_multiple_of(left) {
                    return None;
                } else if runs.len() > 0 && left.happens_to_be(1) {
                    (left, stride) = runs.next()?;
                } else if (left % extent).happens_to_be(0) {
                    break;
                } else {
                    return None;
                }
            }
            view.set_stride(axis, stride);
            left /= extent;
            stride *= extent;
        }
        Some(view)
    }

    /// The same elements in the same order, over the fewest axes.
    pub fn coalesced(&self) -> Self {
        let mut merged = Self::repeated(self.offset, &[]);
        for (mut extent, stride) in self.axes().filter(|(extent, _)| !extent.is_always(1)) {
            if merged.strides.pop_if(|&mut outer| S::signed_extent(outer).is_always(stride * extent)).is_some() {
                extent *= merged.shape.pop().map_or(Extent::ONE, Size::extent);
            }
            merged.shape.push(S::from_extent(extent));
            merged.strides.push(S::signed_from_extent(stride));
        }
        merged
    }
}

impl Strided<Extent> {
    /// The view after a node that is a Reshape, Transpose, Slice or Expand; `None` for any other, and for a Reshape
    /// that needs a copy.
    pub fn after(&self, node: &Node) -> Option<Self> {
        match (&node.op, node.symbolic_op().as_deref()) {
            (Op::Transpose(transpose), _) => Some(self.transposed(&transpose.perm)),
            (_, Some(SymbolicOp::Reshape(reshape))) => self.reshaped(&reshape.shape),
            (_, Some(SymbolicOp::Expand(expand))) => Some(self.broadcast_to(&expand.shape)),
            (_, Some(SymbolicOp::Slice(slice))) => Some(self.sliced(slice)),
            _ => None,
        }
    }

    /// The view in one instance.
    pub fn at(&self, instance: &Instance) -> Strided {
        let strides = self.strides.iter().map(|&stride| instance.signed(stride)).collect();
        Strided { offset: instance.size(self.offset), shape: instance.sizes(&self.shape), strides }
    }

    /// The view, if it is the same in every instance.
    pub fn constant(&self) -> Option<Strided> {
        let mut numbers = self.shape.iter().chain(&self.strides).chain([&self.offset]);
        (!numbers.any(|number| number.is_symbolic())).then(|| self.at(&Instance::example()))
    }
}

impl Strided {
    /// The view after a Reshape, Transpose, Slice or Expand of it; `None` for any other operator,
    /// and for a Reshape that needs a copy.
    pub fn apply(&self, op: &Op) -> Option<Self> {
        match op {
            Op::Reshape(reshape) => self.reshaped(&reshape.shape),
            Op::Transpose(transpose) => Some(self.transposed(&transpose.perm)),
            Op::Expand(expand) => Some(self.broadcast_to(&expand.shape)),
            Op::Slice(slice) => Some(self.sliced(slice)),
            _ => None,
        }
    }

    /// The position of each element, in row-major order.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { offset, shape, strides } = self.coalesced();
        let mut index = vec![0; shape.len()];
        let mut next = offset as isize;
        (0..self.elements()).map(move |_| {
            let position = next as usize;
            for axis in (0..shape.len()).rev() {
                index[axis] += 1;
                next += strides[axis];
                if index[axis] < shape[axis] {
                    break;
                }
                index[axis] = 0;
                next -= strides[axis] * shape[axis] as isize;
            }
            position
        })
    }

    /// Copies the view out of `tensor`.
    pub(crate) fn read(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.elements() == tensor.elements() && self.is_contiguous() {
            return tensor.reshape(self.shape.clone());
        }
        Tensor::build(TensorType::new(tensor.dtype(), self.shape.clone()), |target| {
            match tensor.dtype().size() {
                1 => self.copy::<1>(tensor.bytes(), target),
                2 => self.copy::<2>(tensor.bytes(), target),
                4 => self.copy::<4>(tensor.bytes(), target),
                _ => self.copy::<8>(tensor.bytes(), target),
            }
            Ok(())
        })
    }

    fn copy<const SIZE: usize>(&self, source: &[u8], target: &mut [u8]) {
        let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
        let mut rows = self.coalesced();
        let (length, stride) = rows.shape.pop().zip(rows.strides.pop()).unwrap_or((1, 1));
        for (row, start) in target.chunks_exact_mut(length.max(1)).zip(rows.positions()) {
            match stride {
                0 => row.fill(source[start]),
                1 => row.copy_from_slice(&source[start..start + length]),
                _ => {
                    for (index, element) in row.iter_mut().enumerate() {
                        *element = source[start.wrapping_add_signed(index as isize * stride)];
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshaped_view_keeps_its_positions() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut reshaped = 0;
        for _ in 0..500 {
            let mut perm = [0, 1, 2, 3];
            random.shuffle(&mut perm);
            let view = Strided::dense(&[2, 1, 6, 4]).transposed(&perm);
            let mut shape = [vec![48], vec![2, 24], vec![2, 3, 1, 2, 4], vec![6, 8]][random.usize(..4)].clone();
            random.shuffle(&mut shape);
            if let Some(other) = view.reshaped(&shape) {
                assert!(other.positions().eq(view.positions()), "{view:?} as {other:?}");
                reshaped += 1;
            }
        }
        assert!((50..450).contains(&reshaped), "{reshaped}");
    }

    #[test]
    fn a_symbolic_reshape_keeps_its_positions_in_every_instance() {
        let (mut random, mut checked) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..2000 {
            let (views, family) = crate::Family::default().trace(|| {
                let [a, b] = [(); 2].map(|()| Extent::symbol(random.i64(1..4)));
                let mut factors = [a, b, 2.into(), 3.into(), Extent::ONE];
                let mut perm = [0, 1, 2, 3, 4];
                random.shuffle(&mut factors);
                perm.swap(random.usize(..5), random.usize(..5));
                let view = Strided::dense(&factors).transposed(&perm);
                factors = perm.map(|axis| factors[axis]);
                factors.swap(random.usize(..5), random.usize(..5));
                let shape: Vec<Extent> = factors.chunks(random.usize(1..4)).map(|run| run.iter().product()).collect();
                view.reshaped(&shape).map(|reshaped| (view, reshaped))
            });
            let instances = (1..5).flat_map(|a| (1..5).map(move |b| [a, b])).filter_map(|at| family.instance(&at));
            for ((view, reshaped), instance) in views.iter().cycle().zip(instances) {
                assert!(reshaped.at(&instance).positions().eq(view.at(&instance).positions()), "{view:?} {reshaped:?}");
                checked += 1;
            }
        }
        assert!(checked > 5000, "{checked}");
    }
}
