//! How a quantised tensor's codes are stored, and which scale and zero point each of them has.

use super::Binary;
use crate::builder::Builder;
use crate::error::{Result, ensure};
use crate::graph::ValueId;
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::{DataType, Strided, Tensor, TensorType, broadcasts_to};

/// How the codes of a quantised tensor, with a scale and a zero point, stand for `(code - zero) * scale`.
///
/// The scale and the zero point broadcast to the codes, so their shapes say whether they are for the whole tensor or
/// for each channel. The default is no more than that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scheme {
    /// The runs of codes that share a scale and a zero point.
    pub blocks: Option<Blocks>,
    /// How several codes share a byte.
    pub packing: Option<Packing>,
}

/// Along `axis`, a scale or a zero point that has any axes has one entry for each run of `size` codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// The axis that is cut into blocks.
    pub axis: usize,
    /// The codes in a block. The last may have fewer.
    pub size: usize,
}

/// Unsigned codes that are stored as `U8`, lowest bits first. Each row along the last axis starts a new byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// The width of a code: 2, 4 or 8.
    pub bits: usize,
    /// The codes in a row, which may be followed by padding.
    pub length: usize,
}

impl Scheme {
    /// Checks the stored codes and their parameters, and gives the shape that they stand for.
    pub(super) fn check(&self, stored: &SymbolicType, parameters: &[&SymbolicType]) -> Result<Vec<Extent>> {
        let mut shape = stored.shape.to_vec();
        if let Some(Packing { bits, length }) = self.packing {
            ensure!([2, 4, 8].contains(&bits), "codes can't be packed in {bits} bits");
            let has_room = shape.pop().is_some_and(|bytes| bytes * (8 / bits) >= length);
            ensure!(
                stored.dtype == DataType::U8 && has_room,
                "{stored} doesn't hold rows of {length} {bits}-bit codes"
            );
            shape.push(length.into());
        }
        for parameter in parameters.iter().filter(|parameter| parameter.rank() > 0) {
            let mut spread = parameter.shape.to_vec();
            if let Some(Blocks { axis, size }) = self.blocks {
                let covers = spread.len() == shape.len() && axis < shape.len() && spread[axis] * size >= shape[axis];
                ensure!(size > 0 && covers, "{parameter} doesn't have a value for each block of {shape:?}");
                spread[axis] = shape[axis];
            }
            ensure!(broadcasts_to(&spread, &shape), "{parameter} doesn't broadcast to {shape:?}");
        }
        Ok(shape)
    }

    /// The reference's codes, one in each element.
    pub(super) fn unpacked(&self, stored: &Tensor) -> Result<Tensor> {
        let Some(Packing { bits, length }) = self.packing else { return Ok(stored.clone()) };
        let mut shape = stored.shape().to_vec();
        let bytes = shape.pop().unwrap_or(1);
        shape.push(length);
        Tensor::build(TensorType::new(DataType::U8, shape), |codes| {
            for (row, packed) in codes.chunks_exact_mut(length).zip(stored.bytes().chunks_exact(bytes)) {
                for (index, code) in row.iter_mut().enumerate() {
                    *code = packed[index * bits / 8] >> (index * bits % 8) & (u8::MAX >> (8 - bits));
                }
            }
            Ok(())
        })
    }

    /// The reference's scales or zero points, so that they broadcast to codes of this shape.
    pub(super) fn repeated(&self, parameter: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let Some(Blocks { axis, size }) = self.blocks.filter(|_| parameter.ty().rank() > 0) else {
            return Ok(parameter.clone());
        };
        let size = size.min(shape[axis]);
        let mut each_code = Strided::dense(parameter.shape());
        each_code.shape.insert(axis + 1, size);
        each_code.strides.insert(axis + 1, 0);
        let mut whole_blocks = parameter.shape().to_vec();
        whole_blocks[axis] *= size;
        Strided::dense(&whole_blocks).narrowed(axis, 0, shape[axis]).read(&each_code.read(parameter)?)
    }

    /// Builds what [`unpacked`](Self::unpacked) computes.
    pub(super) fn unpack(&self, b: &mut Builder, stored: ValueId) -> Result<ValueId> {
        let Some(Packing { bits, length }) = self.packing else { return Ok(stored) };
        let (mut shape, last) = (b.dims(stored), b.rank(stored) - 1);
        let bytes = b.unsqueeze(stored, last + 1)?;
        let shifts = b.constant(Tensor::vector((0..8).step_by(bits).collect::<Vec<u8>>()));
        let shifted = b.add(Binary::ShiftRight, &[bytes, shifts])?;
        let codes = b.with_scalar(Binary::And, shifted, f64::from(u8::MAX >> (8 - bits)))?;
        shape[last] *= 8 / bits;
        let codes = b.reshape_to(codes, &shape)?;
        b.narrow(codes, last, 0, length)
    }

    /// Builds what [`repeated`](Self::repeated) computes.
    pub(super) fn repeat(&self, b: &mut Builder, parameter: ValueId, codes: ValueId) -> Result<ValueId> {
        let Some(Blocks { axis, size }) = self.blocks.filter(|_| b.rank(parameter) > 0) else { return Ok(parameter) };
        let single = b.unsqueeze(parameter, axis + 1)?;
        let mut shape = b.dims(single);
        shape[axis + 1] = size.into();
        let each_code = b.expand_to(single, &shape)?;
        shape[axis] *= size;
        shape.remove(axis + 1);
        let whole_blocks = b.reshape_to(each_code, &shape)?;
        b.narrow(whole_blocks, axis, 0, b.dim(codes, axis))
    }
}
