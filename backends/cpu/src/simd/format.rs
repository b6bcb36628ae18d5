//! The types that a kernel can read from memory and compute with as `f32`.

use abreast_graph::{DataType, bf16, f16};

use super::Vector;

/// Where the format is a constant, the choice in each method costs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    F32,
    F16,
    BF16,
    U8,
}

impl Format {
    pub fn of(dtype: DataType) -> Option<Self> {
        match dtype {
            DataType::F32 => Some(Self::F32),
            DataType::F16 => Some(Self::F16),
            DataType::BF16 => Some(Self::BF16),
            DataType::U8 => Some(Self::U8),
            _ => None,
        }
    }

    /// Bytes in one value.
    #[inline(always)]
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 => 1,
        }
    }

    /// # Safety
    /// Value number `index` is readable.
    #[inline(always)]
    pub unsafe fn read(self, values: *const u8, index: usize) -> f32 {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::F32 => *values.cast::<f32>().add(index),
                Self::F16 => (*values.cast::<f16>().add(index)).to_f32(),
                Self::BF16 => (*values.cast::<bf16>().add(index)).to_f32(),
                Self::U8 => (*values.add(index)).into(),
            }
        }
    }

    /// Loads a vector, from value number `first` on.
    ///
    /// # Safety
    /// Those values are readable.
    #[inline(always)]
    pub unsafe fn load<V: Vector>(self, values: *const u8, first: usize) -> V {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::F32 => V::load(values.cast::<f32>().add(first)),
                Self::F16 => V::load_f16(values.cast::<u16>().add(first)),
                Self::BF16 => V::load_bf16(values.cast::<u16>().add(first)),
                Self::U8 => V::load_u8(values.add(first)),
            }
        }
    }

    /// Loads as many of `count` values as fit, from value number `first` on, and zeros after them.
    ///
    /// # Safety
    /// Those values are readable.
    #[inline(always)]
    pub unsafe fn load_up_to<V: Vector>(self, values: *const u8, first: usize, count: usize) -> V {
        // SAFETY: the caller's. The copy has room for the widest vector of 16-bit values.
        unsafe {
            if count >= V::LANES {
                return self.load(values, first);
            }
            if self == Self::F32 {
                return V::load_partial(values.cast::<f32>().add(first), count);
            }
            let mut copy = [0u16; 16];
            let copy = copy.as_mut_ptr().cast::<u8>();
            copy.copy_from_nonoverlapping(values.add(first * self.size()), count * self.size());
            self.load(copy, 0)
        }
    }
}
