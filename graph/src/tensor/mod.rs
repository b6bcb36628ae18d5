//! Tensors in host memory.

mod data_type;
mod minifloat;
mod strided;
mod tensor_type;
mod wide;

use std::fmt;

use bytes::Bytes;

pub use self::data_type::{DataType, Element};
pub use self::strided::Strided;
pub use self::tensor_type::{MAX_RANK, TensorType, broadcast_shapes, broadcasts_to};
pub use self::wide::Wide;
use crate::error::{Error, Result, ensure, invalid};

/// A dense, row-major, immutable tensor in host memory. Clones share the elements.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    ty: TensorType,
    /// Aligned for the element type, unless empty.
    bytes: Bytes,
}

/// Lends a vector's elements as bytes.
struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// A tensor of these elements, in row-major order. The vector is not copied.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, elements: Vec<T>) -> Result<Self> {
        let ty = TensorType::new(T::TYPE, shape);
        check_count(&ty, elements.len())?;
        Ok(Self { ty, bytes: Bytes::from_owner(Elements(elements)) })
    }

    /// A tensor of one axis.
    pub fn vector<T: Element>(elements: Vec<T>) -> Self {
        let ty = TensorType::new(T::TYPE, [elements.len()]);
        Self { ty, bytes: Bytes::from_owner(Elements(elements)) }
    }

    /// A tensor of no axes.
    pub fn scalar<T: Element>(element: T) -> Self {
        let ty = TensorType::new(T::TYPE, []);
        Self { ty, bytes: Bytes::from_owner(Elements(vec![element])) }
    }

    /// A tensor whose bytes `fill` writes. They start as zeros, aligned for any element type.
    pub fn build<E: From<Error>>(ty: TensorType, fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        ty.validate()?;
        let size = ty.bytes();
        let mut words =
            bytemuck::try_zeroed_vec::<u64>(size.div_ceil(8)).map_err(|()| Error::OutOfMemory { bytes: size })?;
        let written = &mut bytemuck::cast_slice_mut(&mut words)[..size];
        fill(written)?;
        if ty.dtype == DataType::Bool {
            written.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        let mut bytes = Bytes::from_owner(Elements(words));
        bytes.truncate(size);
        Ok(Self { ty, bytes })
    }

    /// A tensor of zeros.
    pub fn zeros(ty: TensorType) -> Result<Self> {
        Self::build(ty, |_| Ok(()))
    }

    /// A tensor with a copy of these bytes, in the host's byte order.
    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() == ty.bytes(), "{ty} takes {} bytes, but there are {}", ty.bytes(), bytes.len());
        Self::build(ty, |own| {
            own.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// A tensor of any element type from `f64` or `i128` values, converted as [`Cast`](crate::ops::Cast) does.
    pub fn from_wide<W: Wide>(ty: TensorType, values: &[W]) -> Result<Self> {
        check_count(&ty, values.len())?;
        let dtype = ty.dtype;
        Self::build(ty, |bytes| {
            W::encode(dtype, values, bytes);
            Ok(())
        })
    }

    /// The element type and the shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DataType {
        self.ty.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.bytes.len() / self.dtype().size()
    }

    /// The elements as bytes, aligned for their type.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The elements, which must be of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(T::TYPE == self.dtype(), "the tensor holds {}, not {}", self.dtype(), T::TYPE);
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(&self.bytes)
            .map_err(|cause| invalid!("a tensor's bytes are unusable: {cause}"))
    }

    /// The elements, whatever their type, as `f64` or `i128`.
    pub fn to_wide<W: Wide>(&self) -> Result<Vec<W>> {
        let mut values = try_filled(W::default(), self.elements())?;
        W::decode(self.dtype(), &self.bytes, &mut values);
        Ok(values)
    }

    /// The same elements in another shape.
    pub fn reshape(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let ty = TensorType::new(self.dtype(), shape);
        check_count(&ty, self.elements())?;
        Ok(Self { ty, bytes: self.bytes.clone() })
    }
}

fn check_count(ty: &TensorType, count: usize) -> Result<()> {
    ty.validate()?;
    ensure!(ty.elements() == count, "shape {:?} has {} elements, not {count}", ty.shape, ty.elements());
    Ok(())
}

/// `vec![value; count]` for a count that a model decides.
pub(crate) fn try_filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let bytes = count.saturating_mul(size_of::<T>());
    values.try_reserve_exact(count).map_err(|_| Error::OutOfMemory { bytes })?;
    values.resize(count, value);
    Ok(values)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let mut first = vec![0.0; self.elements().min(SHOWN)];
        f64::decode(self.dtype(), &self.bytes, &mut first);
        let more = if self.elements() > SHOWN { "…" } else { "" };
        write!(f, "{} {first:?}{more}", self.ty)
    }
}
