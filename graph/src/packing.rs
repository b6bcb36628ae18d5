//! Constants of ONNX's 4-bit and 2-bit integer types, in the packed form that a [`Scheme`](crate::ops::Scheme) describes.
//!
//! A tensor of such a type takes a byte for each element. Weights should take only their bits.

use crate::builder::Builder;
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Binary, Packing};
use crate::tensor::{DataType, TensorType};

/// Whether [`pack`] takes constants of this type.
pub(crate) fn is_packable(dtype: DataType) -> bool {
    dtype.is_integer() && dtype.bits() < 8
}

/// What is added to codes of this type, and to their zero points, to make them unsigned.
fn offset(dtype: DataType) -> u8 {
    if dtype.is_signed_integer() { 1 << (dtype.bits() - 1) } else { 0 }
}

/// A recipe for the same codes, unsigned and packed along their last axis. They have at least one axis and one element.
pub(crate) fn pack(codes: &Constant) -> (Constant, Packing) {
    let (dtype, mut shape) = (codes.ty().dtype, codes.ty().shape.clone());
    let (bits, length) = (dtype.bits(), shape.pop().unwrap_or(1));
    let row_bytes = (length * bits).div_ceil(8);
    shape.push(row_bytes);
    let (key, codes) = (key_of("packed", &[codes]), codes.clone());
    let packed = Constant::from_reader(TensorType::new(DataType::U8, shape), key, move |bytes| {
        let pack_byte =
            |codes: &[u8]| codes.iter().rev().fold(0, |byte, code| byte << bits | code.wrapping_add(offset(dtype)));
        for (packed, row) in bytes.chunks_exact_mut(row_bytes).zip(codes.tensor()?.bytes().chunks_exact(length)) {
            packed.iter_mut().zip(row.chunks(8 / bits)).for_each(|(byte, codes)| *byte = pack_byte(codes));
        }
        Ok(())
    });
    (packed, Packing { bits, length })
}

/// The zero points that go with what [`pack`] makes of codes of this type.
pub(crate) fn packed_zero_points(b: &mut Builder, dtype: DataType, zero: Option<ValueId>) -> Result<ValueId> {
    let Some(zero) = zero else { return b.scalar(DataType::U8, offset(dtype).into()) };
    let signed = b.cast(zero, DataType::I8)?;
    let unsigned = b.with_scalar(Binary::Add, signed, offset(dtype).into())?;
    b.cast(unsigned, DataType::U8)
}

/// The key of a constant that is read from others, which is the same each time that the model is bound.
pub(crate) fn key_of(name: &str, sources: &[&Constant]) -> [u8; 16] {
    let (mut hasher, mut key) = (blake3::Hasher::new(), [0; 16]);
    hasher.update(name.as_bytes());
    sources.iter().for_each(|source| _ = hasher.update(&source.id().to_bytes()));
    hasher.finalize_xof().fill(&mut key);
    key
}
