//! What the 32-bit elements of a product's matrices hold, and so how they multiply.

use abreast_graph::DataType;

use super::arithmetic::{Floats, Pairs, Words};
use super::block::Block;
use crate::simd::{Isa, Vector, vectorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// One `f32`.
    Float,
    /// One `i32`. Sums wrap.
    Word,
    /// Two `i16` along the shared dimension; sums are `i32`.
    Pair,
    /// Four bytes along the shared dimension, `u8` on the left and `i8` on the right; sums are
    /// `i32`. Only with VNNI.
    Quad,
}

impl Element {
    /// The element that holds one value of `dtype`, which is `F32` or `I32`.
    pub fn of(dtype: DataType) -> Self {
        if dtype == DataType::I32 { Self::Word } else { Self::Float }
    }

    /// # Safety
    /// As for [`Block::compute`].
    pub unsafe fn compute(self, isa: Isa, block: &Block) {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Float => vectorized!(isa, floats(block)),
                Self::Word => vectorized!(isa, words(block)),
                Self::Pair => vectorized!(isa, pairs(block)),
                Self::Quad => quads::compute(isa, block),
            }
        }
    }
}

#[inline(always)]
unsafe fn floats<V: Vector>(block: &Block) {
    // SAFETY: the caller's.
    unsafe { block.compute::<V, Floats>() }
}

#[inline(always)]
unsafe fn words<V: Vector>(block: &Block) {
    // SAFETY: the caller's.
    unsafe { block.compute::<V, Words>() }
}

#[inline(always)]
unsafe fn pairs<V: Vector>(block: &Block) {
    // SAFETY: the caller's.
    unsafe { block.compute::<V, Pairs>() }
}

#[cfg(target_arch = "x86_64")]
mod quads {
    use super::{Block, Isa, Vector};
    use crate::kernels::gemm::arithmetic::Arithmetic;
    use crate::simd::InstructionSet;
    use crate::simd::avx512::Avx512Vnni;

    struct Quads;

    impl Arithmetic<Avx512Vnni> for Quads {
        const UNROLL: usize = 4;

        #[inline(always)]
        fn multiply_add(sum: Avx512Vnni, left: Avx512Vnni, right: Avx512Vnni) -> Avx512Vnni {
            sum.add_quad_products(left, right)
        }

        #[inline(always)]
        fn add(sum: Avx512Vnni, addend: Avx512Vnni) -> Avx512Vnni {
            sum.add_integers(addend)
        }
    }

    pub unsafe fn compute(isa: Isa, block: &Block) {
        assert!(isa.set() >= InstructionSet::Avx512Vnni);
        // SAFETY: the caller's, and the processor has the instructions.
        unsafe { block.compute::<Avx512Vnni, Quads>() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod quads {
    pub unsafe fn compute(_: super::Isa, _: &super::Block) {
        unreachable!("only a processor with VNNI is given bytes to multiply");
    }
}
