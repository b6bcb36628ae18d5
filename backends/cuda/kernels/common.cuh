// What every kernel here needs. NVRTC ships no headers, so half precision and
// the asynchronous instructions are spelled in PTX.
//
// HALF: elements have 16 bits (1), or are f32 (0). Arithmetic is always f32.
// BFLOAT: those of 16 bits are bf16 (1) or f16 (0). Other comments say f16 for either.
// QUANTIZED: a product's operands are 8-bit codes, of the PTX types A_TYPE and B_TYPE, which are floats if FP8.

#ifndef QUANTIZED
#define QUANTIZED 0
#endif
#ifndef FP8
#define FP8 0
#endif

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#if HALF
typedef u16 Element;
#else
typedef float Element;
#endif

// What a product multiplies, and what it adds up.
#if QUANTIZED
typedef u8 Operand;
#else
typedef Element Operand;
#endif
#if QUANTIZED && !FP8
typedef int Total;
#define TOTAL_TYPE "s32"
#define TOTAL_REGISTER "+r"
#else
typedef float Total;
#define TOTAL_TYPE "f32"
#define TOTAL_REGISTER "+f"
#endif

#if BFLOAT
#define HALF_TYPE "bf16"
#else
#define HALF_TYPE "f16"
#endif

// Elements in the widest access, 16 bytes.
constexpr int VECTOR = 16 / sizeof(Element);

// Programmatic dependent launch: a kernel may start while those before it
// still run. Until `await_inputs` it may touch constants only.
DEVICE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Division by a number fixed at launch, for dividends below 2^31.
struct Divisor {
    u32 value, multiplier, shift;

    DEVICE int quotient(int x) const {
        return (__umulhi(x, multiplier) + x) >> shift;
    }

    // Leaves the quotient in `x` and returns the remainder.
    DEVICE int peel(int& x) const {
        int rest = quotient(x);
        int remainder = x - rest * value;
        x = rest;
        return remainder;
    }
};

DEVICE float widen(float x) { return x; }

DEVICE float widen(u16 x) {
    if (BFLOAT) return __uint_as_float((u32)x << 16);
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}

DEVICE Element narrow(float x) {
#if HALF
    u16 half;
    asm("cvt.rn." HALF_TYPE ".f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
#else
    return x;
#endif
}

DEVICE u32 pack_halves(float low, float high) {
    u32 pair;
    asm("cvt.rn." HALF_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE void unpack_halves(u32 pair, float& low, float& high) {
#if BFLOAT
    low = __uint_as_float(pair << 16);
    high = __uint_as_float(pair & 0xffff0000);
#else
    asm("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
        : "=f"(low), "=f"(high)
        : "r"(pair));
#endif
}

// Reads COUNT elements, a multiple of VECTOR, from a 16-byte boundary.
template <int COUNT>
DEVICE void load_vectors(const Element* from, float (&x)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i += VECTOR) {
        uint4 bits = *(const uint4*)(from + i);
        u32 words[4] = {bits.x, bits.y, bits.z, bits.w};
        UNROLL for (int w = 0; w < 4; w++) {
#if HALF
            unpack_halves(words[w], x[i + 2 * w], x[i + 2 * w + 1]);
#else
            x[i + w] = __uint_as_float(words[w]);
#endif
        }
    }
}

// Stores one, two or four words at an address that is a multiple of their size.
// Predicated here, because a branch would keep the arithmetic of neighbouring stores apart.
template <int WORDS>
DEVICE void store_words(void* to, const u32 (&words)[WORDS], bool wanted) {
#define IF_WANTED "{ .reg .pred wanted; setp.ne.b32 wanted, %1, 0; @wanted "
    if constexpr (WORDS == 1) {
        asm volatile(IF_WANTED "st.global.b32 [%0], %2; }" :: "l"(to), "r"((int)wanted), "r"(words[0]));
    } else if constexpr (WORDS == 2) {
        asm volatile(IF_WANTED "st.global.v2.b32 [%0], {%2, %3}; }"
                     :: "l"(to), "r"((int)wanted), "r"(words[0]), "r"(words[1]));
    } else {
        asm volatile(IF_WANTED "st.global.v4.b32 [%0], {%2, %3, %4, %5}; }"
                     :: "l"(to), "r"((int)wanted), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
    }
}

template <int COUNT>
DEVICE void store_vectors(Element* to, const float (&x)[COUNT], bool wanted) {
    UNROLL for (int i = 0; i < COUNT; i += VECTOR) {
        u32 words[4];
        UNROLL for (int w = 0; w < 4; w++) {
#if HALF
            words[w] = pack_halves(x[i + 2 * w], x[i + 2 * w + 1]);
#else
            words[w] = __float_as_uint(x[i + w]);
#endif
        }
        store_words(to + i, words, wanted);
    }
}

DEVICE float fast_exp2(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// Unlike fmaxf, keeps a NaN.
DEVICE float max_or_nan(float a, float b) {
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
}

DEVICE u32 shared_address(const void* pointer) {
    return (u32)__cvta_generic_to_shared(pointer);
}

// Starts a 16-byte copy to shared memory, or writes zeros unless `present`.
DEVICE void copy_async(u32 to, const void* from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(from), "r"(present ? 16 : 0) : "memory");
}

// Starts a copy of 4, 8 or 16 bytes to shared memory.
template <int BYTES>
DEVICE void copy_few_async(u32 to, const void* from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(to), "l"(from), "n"(BYTES) : "memory");
}

// Asks for whole, aligned vectors to be brought into L2, where the GPU can be asked.
DEVICE void prefetch_to_l2(const void* from, int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
#endif
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// Four 8x8 matrices of halves; each lane gives the address of one row.
DEVICE void load_matrices(u32 (&x)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row) : "memory");
}

DEVICE void load_matrices_transposed(u32 (&x)[4], u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(row) : "memory");
}

// The depth of one matrix instruction, which is 32 bytes, and its operands' types.
#if QUANTIZED
#define MMA_DEPTH "k32"
#define MMA_TYPES TOTAL_TYPE "." A_TYPE "." B_TYPE
#else
#define MMA_DEPTH "k16"
#define MMA_TYPES TOTAL_TYPE "." HALF_TYPE "." HALF_TYPE
#endif

// sums (16x8) += a (16 rows) * b (8 columns), on the tensor cores.
DEVICE void warp_mma(Total* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
    asm("mma.sync.aligned.m16n8" MMA_DEPTH ".row.col." MMA_TYPES "." TOTAL_TYPE " "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : TOTAL_REGISTER(sums[0]), TOTAL_REGISTER(sums[1]), TOTAL_REGISTER(sums[2]), TOTAL_REGISTER(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

// A warp holds a result as eight quads, one for each row, of four lanes each. The
// tensor cores fix which lanes form a quad. In f32 they are chosen so that shared
// memory can serve 16-byte reads of either operand in two passes instead of four.
constexpr int QUAD_HIGH_BIT = HALF || QUANTIZED ? 2 : 8;

DEVICE int quad() {
    int lane = threadIdx.x % 32;
    return HALF || QUANTIZED ? lane / 4 : lane / 2 % 4 + lane / 16 * 4;
}

DEVICE int lane_in_quad() { return threadIdx.x % 2 + (threadIdx.x & QUAD_HIGH_BIT ? 2 : 0); }

// A tensor-core result leaves lane q of each quad with columns 2q and 2q+1 of
// every eight. Filling row r of the right operand's tile from row
// `interleaved(r)` turns those into LENGTH neighbours out of every 4 * LENGTH, which
// one 16-byte access moves, with no exchange through shared memory.
template <int LENGTH = 8>
DEVICE int interleaved(int row) {
    return (row & ~(4 * LENGTH - 2)) | (row & 6) * (LENGTH / 2) | (row & (4 * LENGTH - 8)) >> 2;
}
