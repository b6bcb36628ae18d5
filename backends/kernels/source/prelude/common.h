
// What every API shares.

#define FOR(i, count) UNROLL for (int i = 0; i < (count); i++)

#define F32_INFINITY f32_from_bits(0x7f800000u)
#define F32_NAN f32_from_bits(0x7fc00000u)

// NaN stays NaN.
#define AT_LEAST(x, low) ((x) < (low) ? (low) : (x))
#define CLAMP(x, low, high) (AT_LEAST(x, low) > (high) ? (high) : AT_LEAST(x, low))

#ifndef MAX_OR_NAN
#define MAX_OR_NAN(x, y) (isnan(x) || (x) > (y) ? (x) : (y))
#endif

// What an integer is subtracted from to negate it.
#ifndef OPAQUE_ZERO
#define OPAQUE_ZERO 0u
#endif

// A graph's own sums, which a compiler must not simplify by the algebra of real numbers.
#ifndef SUM
#define SUM(x, y) ((x) + (y))
#define DIFFERENCE(x, y) ((x) - (y))
#endif

// A step of a long sum, which may be fused with the product that it adds.
#define ACCUMULATE(total, x) ((total) + (x))

// Correctly rounded, where `/` may not be.
#define QUOTIENT(x, y) ((x) / (y))

#ifndef QUICK_SIGMOID
#define QUICK_SIGMOID(x) (1.0f / (1.0f + exp(-(x))))
#endif

#ifndef f16_rounded
#define f16_rounded(x) f16_from_bits(f16_to_bits(x))
#endif

#define JOIN_WORDS(low, high) (CAST(u64, high) << 32 | CAST(u64, low))

// `n / p.by` for 0 <= n < 2^31, by the multiplier and shift that the host worked out.
#define DIVIDE(n, by) \
    CAST(int, (multiply_high(CAST(uint, n), CAST(uint, p.by##_magic)) + CAST(uint, n)) >> p.by##_shift)

// Declares `digit` as `rest % p.by`, and leaves the quotient in `rest`.
#define SPLIT(rest, digit, by) \
    int digit = rest;          \
    rest = DIVIDE(digit, by);  \
    digit -= rest * p.by

FUNCTION float clamped(float x, float low, float high) {
    return CLAMP(x, low, high);
}

FUNCTION int nearest_code(float quotient, float zero, float least, float greatest) {
    return isnan(quotient) ? 0 : CAST(int, min(max(rint(quotient) + zero, least), greatest));
}

FUNCTION float bf16_from_bits(uint bits) {
    return f32_from_bits(bits << 16);
}

FUNCTION uint bf16_to_bits(float x) {
    uint bits = f32_to_bits(x);
    return isnan(x) ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}
