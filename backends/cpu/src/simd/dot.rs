//! Dot products of bytes. Each 32-bit lane holds four unsigned codes in one operand and four signed values in the other.

use super::Vector;
use super::portable::Portable;

/// The values are from −127 to 127.
pub(crate) trait Dot: Vector {
    /// What [`add_byte_products`](Self::add_byte_products) subtracts from each code.
    const BYTE_CENTER: u8 = 0;

    /// Adds each lane's dot product to a lane of `i32`.
    fn add_byte_products(self, codes: Self, values: Self) -> Self;

    /// Adds each lane's dot product, for codes below 16, to a partial sum. That starts as zero and takes at most eight.
    #[inline(always)]
    fn add_nibble_products(self, codes: Self, values: Self) -> Self {
        self.add_byte_products(codes, values)
    }

    /// A partial sum of [`add_nibble_products`](Self::add_nibble_products), as lanes of `i32`.
    #[inline(always)]
    fn nibble_total(self) -> Self {
        self
    }
}

impl Dot for Portable {
    #[inline(always)]
    fn add_byte_products(self, codes: Self, values: Self) -> Self {
        self.add_integers(codes.zip_bits(values, |codes, values| {
            let product = |byte: u32| i32::from((codes >> (8 * byte)) as u8) * i32::from((values >> (8 * byte)) as i8);
            (product(0) + product(1) + product(2) + product(3)) as u32
        }))
    }
}

/// Without VNNI, pairs of products are summed in `i16`, which saturates. Eight pairs with codes below 16 fit. So does one
/// pair with whole bytes, once those are centred and their signs are moved to the values.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::*;

    use super::{Dot, Vector};
    use crate::simd::avx2::{Avx2, Avx2Vnni};
    use crate::simd::avx512::{Avx512, Avx512Vnni};
    use crate::simd::intrinsics;

    /// Gives a sum back unchanged, having made the compiler compute it at this point. Left to itself, the compiler
    /// reorders a tile's many integer additions until they no longer fit in the registers.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn settle_256(mut sum: __m256i) -> __m256i {
        // SAFETY: there are no instructions.
        unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nostack, nomem, preserves_flags)) };
        sum
    }

    /// As [`settle_256`].
    #[target_feature(enable = "avx512f")]
    #[inline]
    fn settle_512(mut sum: __m512i) -> __m512i {
        // SAFETY: there are no instructions.
        unsafe { asm!("/* {} */", inout(zmm_reg) sum, options(nostack, nomem, preserves_flags)) };
        sum
    }

    impl Dot for Avx2 {
        const BYTE_CENTER: u8 = 128;

        intrinsics! {
                    fn add_byte_products(self, codes: Self, values: Self) -> Self {
                        let centered = _mm256_xor_si256(codes.integers(), _mm256_set1_epi8(i8::MIN));
                        let values = _mm256_sign_epi8(values.integers(), centered);
                        let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(centered), values);
                        let sum = self.add_integers(Self::from_integers(pairs).nibble_total());
        Self::from_integers(settle_256(sum.integers()))
                    }
                    fn add_nibble_products(self, codes: Self, values: Self) -> Self {
                        let pairs = _mm256_maddubs_epi16(codes.integers(), values.integers());
                        Self::from_integers(settle_256(_mm256_add_epi16(self.integers(), pairs)))
                    }
                    fn nibble_total(self) -> Self {
                        Self::from_integers(_mm256_madd_epi16(self.integers(), _mm256_set1_epi16(1)))
                    }
                }
    }

    impl Dot for Avx512 {
        const BYTE_CENTER: u8 = 128;

        intrinsics! {
                    fn add_byte_products(self, codes: Self, values: Self) -> Self {
                        let centered = _mm512_xor_si512(codes.integers(), _mm512_set1_epi8(i8::MIN));
                        let (is_negative, values) = (_mm512_movepi8_mask(centered), values.integers());
                        let values = _mm512_mask_sub_epi8(values, is_negative, _mm512_setzero_si512(), values);
                        let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(centered), values);
        let sum = self.add_integers(Self::from_integers(pairs).nibble_total());
        Self::from_integers(settle_512(sum.integers()))
                    }
                    fn add_nibble_products(self, codes: Self, values: Self) -> Self {
                        let pairs = _mm512_maddubs_epi16(codes.integers(), values.integers());
                        Self::from_integers(settle_512(_mm512_add_epi16(self.integers(), pairs)))
                    }
                    fn nibble_total(self) -> Self {
                        Self::from_integers(_mm512_madd_epi16(self.integers(), _mm512_set1_epi16(1)))
                    }
                }
    }

    impl Dot for Avx2Vnni {
        intrinsics! {
                    fn add_byte_products(self, codes: Self, values: Self) -> Self {
                        let sum = _mm256_dpbusd_avx_epi32(self.integers(), codes.integers(), values.integers());
        Self::from_integers(settle_256(sum))
                    }
                }
    }

    impl Dot for Avx512Vnni {
        intrinsics! {
            fn add_byte_products(self, codes: Self, values: Self) -> Self {
                Self::from_integers(settle_512(self.add_quad_products(codes, values).integers()))
            }
        }
    }
}
