//! Short spellings of the operators that lowerings and rewrites use most.

use super::Builder;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueId;
use crate::ops::{
    Binary, Cast, Concat, Expand, MatMul, Reduce, Reduction, Reshape, Slice, SymbolicOp, Transpose, Where,
};
use crate::symbolic::{Extent, Size, extents};
use crate::tensor::{DataType, Tensor, TensorType};

impl Builder {
    /// A value's shape in the example, as [`ty`](Self::ty) gives it.
    pub fn shape(&self, value: ValueId) -> Vec<usize> {
        self.ty(value).shape.clone()
    }

    /// The extents of a value that must have `N` axes.
    pub fn extents<const N: usize>(&self, value: ValueId) -> Result<[usize; N]> {
        Ok(self.dims_of_rank(value)?.map(Extent::fix))
    }

    /// A value's extents, which may be symbolic.
    pub fn dims(&self, value: ValueId) -> Vec<Extent> {
        self.symbolic_ty(value).shape.to_vec()
    }

    /// The extent of one of a value's axes, or 1 for an axis that it lacks.
    pub fn dim(&self, value: ValueId, axis: usize) -> Extent {
        self.symbolic_ty(value).shape.get(axis).copied().unwrap_or(Extent::ONE)
    }

    /// The [`dims`](Self::dims) of a value that must have `N` axes.
    pub fn dims_of_rank<const N: usize>(&self, value: ValueId) -> Result<[Extent; N]> {
        let ty = self.symbolic_ty(value);
        ty.shape[..].try_into().map_err(|_| invalid!("a tensor of {N} axes is needed, not {ty}"))
    }

    /// A value's number of elements.
    pub fn elements(&self, value: ValueId) -> Extent {
        self.symbolic_ty(value).elements()
    }

    /// A value's element type.
    pub fn dtype(&self, value: ValueId) -> DataType {
        self.symbolic_ty(value).dtype
    }

    /// A value's number of axes.
    pub fn rank(&self, value: ValueId) -> usize {
        self.symbolic_ty(value).rank()
    }

    /// A constant with no axes.
    pub fn scalar(&mut self, dtype: DataType, value: f64) -> Result<ValueId> {
        Ok(self.constant(Tensor::from_wide(TensorType::new(dtype, []), &[value])?))
    }

    /// A tensor with `value` everywhere.
    pub fn full(&mut self, dtype: DataType, shape: &[usize], value: f64) -> Result<ValueId> {
        self.filled(dtype, &extents(shape), value)
    }

    /// Like [`full`](Self::full), for a shape that may be symbolic.
    pub fn filled(&mut self, dtype: DataType, shape: &[Extent], value: f64) -> Result<ValueId> {
        let scalar = self.scalar(dtype, value)?;
        self.expand_to(scalar, shape)
    }

    /// `x` where `condition` holds, else `number`.
    pub fn keep_where(&mut self, condition: ValueId, x: ValueId, number: f64) -> Result<ValueId> {
        let number = self.scalar(self.dtype(x), number)?;
        self.add(Where, &[condition, x, number])
    }

    /// `x op other`, or `x` if there is no other.
    pub fn with_optional(&mut self, op: Binary, x: ValueId, other: Option<ValueId>) -> Result<ValueId> {
        other.map_or(Ok(x), |other| self.add(op, &[x, other]))
    }

    /// `x * factor`, with no node for a factor of one.
    pub fn scaled(&mut self, x: ValueId, factor: f64) -> Result<ValueId> {
        if factor == 1.0 { Ok(x) } else { self.with_scalar(Binary::Mul, x, factor) }
    }

    /// `x op number`.
    pub fn with_scalar(&mut self, op: Binary, x: ValueId, number: f64) -> Result<ValueId> {
        let number = self.scalar(self.dtype(x), number)?;
        self.add(op, &[x, number])
    }

    /// `x` converted to `to`.
    pub fn cast(&mut self, x: ValueId, to: DataType) -> Result<ValueId> {
        self.add(Cast { to, saturate: false }, &[x])
    }

    /// `x` as `f32` if it is a narrower float, for arithmetic that would overflow or lose too much.
    pub fn widen(&mut self, x: ValueId) -> Result<ValueId> {
        let dtype = self.dtype(x);
        if dtype.is_float() && dtype.size() < 4 { self.cast(x, DataType::F32) } else { Ok(x) }
    }

    /// Like [`widen`](Self::widen), for the products of a graph, which stay in `f16` if the user asked for that.
    pub(crate) fn widen_unless_half_is_allowed(&mut self, x: ValueId) -> Result<ValueId> {
        if self.allows_half && self.dtype(x) == DataType::F16 { Ok(x) } else { self.widen(x) }
    }

    /// `x` converted to the element type of `like`.
    pub fn cast_like(&mut self, x: ValueId, like: ValueId) -> Result<ValueId> {
        self.cast(x, self.dtype(like))
    }

    /// `x` in another shape.
    pub fn reshape(&mut self, x: ValueId, shape: &[usize]) -> Result<ValueId> {
        self.reshape_to(x, &extents(shape))
    }

    /// `x` in another shape, which may be symbolic.
    pub fn reshape_to(&mut self, x: ValueId, shape: &[Extent]) -> Result<ValueId> {
        self.add_symbolic(SymbolicOp::Reshape(Reshape { shape: shape.to_vec() }), &[x])
    }

    /// `x` with leading axes of extent 1, up to `rank`.
    pub fn with_rank(&mut self, x: ValueId, rank: usize) -> Result<ValueId> {
        let mut shape = vec![Extent::ONE; rank.saturating_sub(self.rank(x))];
        shape.extend(&self.symbolic_ty(x).shape);
        self.reshape_to(x, &shape)
    }

    /// `x` with a new axis of extent 1 at `axis`.
    pub fn unsqueeze(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        let mut shape = self.dims(x);
        ensure!(axis <= shape.len(), "axis {axis} is out of range for {}", self.ty(x));
        shape.insert(axis, Extent::ONE);
        self.reshape_to(x, &shape)
    }

    /// `x`'s elements along `axis` of a tensor with `rank` axes, ready to broadcast.
    pub fn along(&mut self, x: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
        ensure!(axis < rank, "axis {axis} is out of range for {rank} axes");
        let mut shape = vec![Extent::ONE; rank];
        shape[axis] = self.elements(x);
        self.reshape_to(x, &shape)
    }

    /// A vector of `x`'s elements, in which each comes so many times in a row.
    pub(crate) fn repeat_each(&mut self, x: ValueId, times: Extent) -> Result<ValueId> {
        let column = self.along(x, 0, 2)?;
        let repeated = self.expand_to(column, &[self.elements(x), times])?;
        self.along(repeated, 0, 1)
    }

    /// `x` with its axes reordered.
    pub fn transpose(&mut self, x: ValueId, perm: &[usize]) -> Result<ValueId> {
        self.add(Transpose { perm: perm.to_vec() }, &[x])
    }

    /// `x` broadcast to `shape`.
    pub fn expand(&mut self, x: ValueId, shape: &[usize]) -> Result<ValueId> {
        self.expand_to(x, &extents(shape))
    }

    /// `x` broadcast to `shape`, which may be symbolic.
    pub fn expand_to(&mut self, x: ValueId, shape: &[Extent]) -> Result<ValueId> {
        self.add_symbolic(SymbolicOp::Expand(Expand { shape: shape.to_vec() }), &[x])
    }

    /// `length` elements of `x` along `axis`, from `start`.
    pub fn narrow(&mut self, x: ValueId, axis: usize, start: impl Size, length: impl Size) -> Result<ValueId> {
        let mut slice = Slice::whole(&self.symbolic_ty(x).shape);
        ensure!(axis < slice.shape.len(), "axis {axis} is out of range for {}", self.ty(x));
        (slice.starts[axis], slice.shape[axis]) = (start.extent(), length.extent());
        self.add_symbolic(SymbolicOp::Slice(slice), &[x])
    }

    /// `x` at `index` along `axis`, without that axis.
    pub fn select(&mut self, x: ValueId, axis: usize, index: impl Size) -> Result<ValueId> {
        let slice = self.narrow(x, axis, index, 1)?;
        let mut shape = self.dims(slice);
        shape.remove(axis);
        self.reshape_to(slice, &shape)
    }

    /// `parts` joined along `axis`.
    pub fn concat(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        self.add(Concat { axis }, parts)
    }

    /// `x` reduced over `axes`, which stay with extent 1.
    pub fn reduce(&mut self, kind: Reduction, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        self.add(Reduce { kind, axes: axes.to_vec() }, &[x])
    }

    /// The product of two matrices, or of batches of them that broadcast, either transposed first.
    pub fn matmul(&mut self, a: ValueId, b: ValueId, transpose_a: bool, transpose_b: bool) -> Result<ValueId> {
        let rank = self.rank(a).max(self.rank(b));
        let (a, b) = (self.with_rank(a, rank)?, self.with_rank(b, rank)?);
        self.add(MatMul { transpose_a, transpose_b }, &[a, b])
    }
}
