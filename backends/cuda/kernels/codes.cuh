// Writing and reading 8-bit codes. Those that are floats need sm_89.
//
// OUTPUT_CODES: the `CodeType` that the kernel writes.

enum CodeType { NO_CODES, U8, S8, E4M3, E5M2 };

// Codes stand for (code - zero) * scale.
struct Codes {
    float scale, inverse, zero;
    float least, greatest;  // of code - zero
};

// Floats around this have no fraction, so adding it rounds to a whole number, ties to even.
constexpr float ROUNDER = 12582912.0f;

// Four codes from their distances to the zero point, in steps. They saturate, and an integer code of NaN is 0.
template <CodeType TYPE>
DEVICE u32 pack_codes(const float* steps, float zero) {
    u32 word = 0;
    if constexpr (TYPE == U8 || TYPE == S8) {
        int codes[4];
        UNROLL for (int i = 0; i < 4; i++) codes[i] = __float2int_rn(steps[i] + ROUNDER + (zero - ROUNDER));
#define PACK_INTEGERS(NAME)                                                    \
    asm("{ .reg .b32 high; cvt.pack.sat." NAME ".s32.b32 high, %4, %3, 0;\n"   \
        "cvt.pack.sat." NAME ".s32.b32 %0, %2, %1, high; }"                    \
        : "=r"(word) : "r"(codes[0]), "r"(codes[1]), "r"(codes[2]), "r"(codes[3]))
        if constexpr (TYPE == U8) PACK_INTEGERS("u8");
        if constexpr (TYPE == S8) PACK_INTEGERS("s8");
    }
#define PACK_FLOATS(NAME)                                                                \
    asm("{ .reg .b16 low, high; cvt.rn.satfinite." NAME "x2.f32 low, %2, %1;\n"          \
        "cvt.rn.satfinite." NAME "x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"       \
        : "=r"(word) : "f"(steps[0]), "f"(steps[1]), "f"(steps[2]), "f"(steps[3]))
    if constexpr (TYPE == E4M3) PACK_FLOATS("e4m3");
    if constexpr (TYPE == E5M2) PACK_FLOATS("e5m2");
    return word;
}

// code - zero, for one of the four codes in a word.
template <CodeType TYPE>
DEVICE float unpack_code(u32 word, int index, float zero) {
    float steps;
    if constexpr (TYPE == U8 || TYPE == S8) {
        // Placing it in a float's mantissa is quicker than converting it.
        constexpr float BASE = 8388608.0f + (TYPE == S8 ? 128.0f : 0.0f);
        u32 biased = TYPE == S8 ? word ^ 0x80808080u : word;
        steps = __uint_as_float(__byte_perm(biased, 0x4b000000u, 0x7650 + index)) - (BASE + zero);
    } else {
        u16 pair = word >> index / 2 * 16;
        u32 halves;
        if constexpr (TYPE == E4M3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
        if constexpr (TYPE == E5M2) asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
        asm("cvt.f32.f16 %0, %1;" : "=f"(steps) : "h"((u16)(halves >> index % 2 * 16)));
    }
    return steps;
}

template <int COUNT>
DEVICE void store_quantized(u8* to, const float (&x)[COUNT], const Codes& codes, bool wanted) {
    float steps[COUNT];
    u32 words[COUNT / 4];
    UNROLL for (int i = 0; i < COUNT; i++) steps[i] = x[i] * codes.inverse;
    UNROLL for (int i = 0; i < COUNT / 4; i++) words[i] = pack_codes<OUTPUT_CODES>(steps + 4 * i, codes.zero);
    store_words(to, words, wanted);
}
