//! Views of a dense tensor that need no copy.

use super::{Tensor, TensorType};
use crate::error::Result;
use crate::ops::Op;

/// Where the elements of a view lie in the dense tensor under it, counted in elements.
///
/// Element `[i, j, …]` is at `offset + i * strides[0] + j * strides[1] + …`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strided {
    /// Position of the first element.
    pub offset: usize,
    /// The extent of each axis.
    pub shape: Vec<usize>,
    /// The step along each axis: zero where it is broadcast, negative where it is reversed.
    pub strides: Vec<isize>,
}

impl Strided {
    /// A whole row-major tensor.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { offset: 0, shape: shape.to_vec(), strides }
    }

    /// The number of elements in the view.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the elements are one row-major run, starting at `offset`.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.coalesced().strides[..], [] | [1])
    }

    /// The view after a Reshape, Transpose, Slice or Expand of it; `None` for any other operator,
    /// and for a Reshape that needs a copy.
    pub fn apply(&self, op: &Op) -> Option<Self> {
        match op {
            Op::Reshape(reshape) => self.reshaped(&reshape.shape),
            Op::Transpose(transpose) => Some(self.transposed(&transpose.perm)),
            Op::Expand(expand) => Some(self.broadcast_to(&expand.shape)),
            Op::Slice(slice) => {
                let skipped: isize =
                    slice.starts.iter().zip(&self.strides).map(|(&start, stride)| start as isize * stride).sum();
                Some(Self {
                    offset: self.offset.saturating_add_signed(skipped),
                    shape: slice.shape.clone(),
                    strides: self.strides.iter().zip(&slice.steps).map(|(stride, step)| stride * step).collect(),
                })
            }
            _ => None,
        }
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
    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        for (stride, (&extent, &own)) in strides.iter_mut().rev().zip(self.shape.iter().zip(&self.strides).rev()) {
            *stride = if extent == 1 { 0 } else { own };
        }
        Self { offset: self.offset, shape: shape.to_vec(), strides }
    }

    /// The same elements in another shape, if strides can express it.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if self.elements() == 0 {
            return Some(Self::dense(shape));
        }
        // Each new axis must lie inside one evenly spaced run of the old ones.
        let runs = self.coalesced();
        let mut runs = runs.shape.into_iter().zip(runs.strides).rev();
        let (mut left, mut stride) = runs.next().unwrap_or((1, 1));
        let mut strides = vec![0; shape.len()];
        for (axis, &extent) in shape.iter().enumerate().rev() {
            if left == 1 && extent > 1 {
                (left, stride) = runs.next()?;
            }
            if !left.is_multiple_of(extent) {
                return None;
            }
            strides[axis] = stride;
            left /= extent;
            stride *= extent as isize;
        }
        Some(Self { offset: self.offset, shape: shape.to_vec(), strides })
    }

    /// The same elements in the same order, over the fewest axes.
    pub fn coalesced(&self) -> Self {
        let mut merged = Self { offset: self.offset, shape: Vec::new(), strides: Vec::new() };
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).filter(|(extent, _)| **extent != 1) {
            match (merged.shape.last_mut(), merged.strides.last_mut()) {
                (Some(outer), Some(outer_stride)) if *outer_stride == stride * extent as isize => {
                    *outer *= extent;
                    *outer_stride = stride;
                }
                _ => {
                    merged.shape.push(extent);
                    merged.strides.push(stride);
                }
            }
        }
        merged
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
}
