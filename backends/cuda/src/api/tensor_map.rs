//! Descriptions of tensors of one-byte or two-byte elements for Hopper's tensor copy engine.
//!
//! Axes are listed innermost first, and strides are in elements, for every axis but the first.
//! A tile's rows have 128 or 64 bytes, and land with the swizzle of that width; whatever lies outside the tensor reads as zero.

use cudarc::driver::sys;

use super::Address;
use abreast_hal::Result;

const PLAIN: sys::CUtensorMapInterleave = sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
const PROMOTION: sys::CUtensorMapL2promotion = sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
const ZEROS: sys::CUtensorMapFloatOOBfill = sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;

/// A kernel parameter that the copy engine reads.
pub(crate) struct TensorMap(pub(super) sys::CUtensorMap);

/// Where a convolution's windows start along one axis of an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ImageWindows {
    /// The first start.
    pub lower: i64,
    /// The last possible start, from the last pixel.
    pub upper: i64,
    pub step: usize,
    /// The farthest that a tap lies from its window's start.
    pub reach: i64,
}

impl ImageWindows {
    /// Whether the copy engine's fields are wide enough for these two or three axes, which share 16 bits.
    pub fn are_encodable(axes: &[Self]) -> bool {
        let values = 1 << (16 / axes.len());
        let fits = |offset: i64| (-values / 2..values / 2).contains(&offset);
        axes.iter().all(|axis| fits(axis.lower) && fits(axis.upper) && axis.step <= 8 && axis.reach < values)
    }
}

impl TensorMap {
    /// Copies boxes of `tile`.
    pub fn tiled<const RANK: usize>(
        address: Address,
        element_bytes: usize,
        shape: [usize; RANK],
        strides: &[usize],
        tile: [usize; RANK],
    ) -> Result<Self> {
        let mut map = sys::CUtensorMap { opaque: [0; 16] };
        let (shape, strides) = (shape.map(|extent| extent as u64), in_bytes::<RANK>(strides, element_bytes));
        let (tile, steps) = (tile.map(|extent| extent as u32), [1; RANK]);
        // SAFETY: every array has `RANK` entries, and the address is only recorded.
        unsafe {
            call!(cuTensorMapEncodeTiled(
                &mut map,
                element_type(element_bytes),
                RANK as u32,
                address as *mut _,
                shape.as_ptr(),
                strides.as_ptr(),
                tile.as_ptr(),
                steps.as_ptr(),
                PLAIN,
                swizzle(tile[0] as usize * element_bytes),
                PROMOTION,
                ZEROS,
            ))?;
        }
        Ok(Self(map))
    }

    /// From (channel, x, y, z?, image), gathers one tap of successive windows: `tile` is (channels, windows).
    pub fn windowed<const RANK: usize>(
        address: Address,
        element_bytes: usize,
        shape: [usize; RANK],
        strides: &[usize],
        windows: &[ImageWindows],
        tile: [usize; 2],
    ) -> Result<Self> {
        let mut map = sys::CUtensorMap { opaque: [0; 16] };
        let (shape, strides) = (shape.map(|extent| extent as u64), in_bytes::<RANK>(strides, element_bytes));
        let (mut lower, mut upper, mut steps) = ([0; RANK], [0; RANK], [1; RANK]);
        for (axis, along) in windows.iter().enumerate() {
            (lower[axis], upper[axis], steps[1 + axis]) = (along.lower as i32, along.upper as i32, along.step as u32);
        }
        // SAFETY: every array has `RANK` entries, and the address is only recorded.
        unsafe {
            call!(cuTensorMapEncodeIm2col(
                &mut map,
                element_type(element_bytes),
                RANK as u32,
                address as *mut _,
                shape.as_ptr(),
                strides.as_ptr(),
                lower.as_ptr(),
                upper.as_ptr(),
                tile[0] as u32,
                tile[1] as u32,
                steps.as_ptr(),
                PLAIN,
                swizzle(tile[0] * element_bytes),
                PROMOTION,
                ZEROS,
            ))?;
        }
        Ok(Self(map))
    }
}

fn element_type(bytes: usize) -> sys::CUtensorMapDataType {
    match bytes {
        1 => sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        _ => sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
    }
}

fn swizzle(row_bytes: usize) -> sys::CUtensorMapSwizzle {
    match row_bytes {
        64 => sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        _ => sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
    }
}

fn in_bytes<const RANK: usize>(strides: &[usize], element_bytes: usize) -> [u64; RANK] {
    std::array::from_fn(|axis| strides.get(axis).map_or(0, |&stride| (element_bytes * stride) as u64))
}
