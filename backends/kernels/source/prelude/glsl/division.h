// Quotients and square roots, rounded as IEEE 754 does. The built-in ones may be off by a few units in
// the last place, which moves quantised values and whole numbers.

// `c - a * b` where the two nearly cancel. Halves of 12 bits multiply exactly, with or without a fused instruction.
float residual(float c, float a, float b) {
    float a_high = f32_from_bits(f32_to_bits(a) & 0xfffff000u);
    float b_high = f32_from_bits(f32_to_bits(b) & 0xfffff000u);
    precise float a_low = a - a_high;
    precise float b_low = b - b_high;
    precise float rest = c - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low;
    return rest;
}

float rounded_quotient(float x, float y) {
    // A reciprocal must not underflow, nor a residual.
    float scale = abs(y) > 1e30 ? 0.00390625 : abs(x) < 1e-20 && abs(y) < 1e15 ? 18446744073709551616.0 : 1.0;
    precise float dividend = x * scale;
    precise float divisor = y * scale;
    precise float estimate = dividend / divisor;
    precise float correction = residual(dividend, estimate, divisor) / divisor;
    precise float near = estimate + correction;
    // Next to a tie that may still be the wrong one of two.
    float error = residual(dividend, near, divisor);
    bool is_short = int(f32_to_bits(error) ^ f32_to_bits(dividend)) >= 0;
    float other = f32_from_bits(f32_to_bits(near) + (is_short ? 1u : ~0u));
    float nearest = abs(residual(dividend, other, divisor)) < abs(error) ? other : near;
    return abs(correction) < abs(estimate) ? nearest : estimate;
}

float rounded_sqrt(float x) {
    bool is_tiny = x < 1e-20;
    precise float square = is_tiny ? x * 18446744073709551616.0 : x;
    precise float root = sqrt(square);
    root += residual(square, root, root) / (2.0 * root);
    // Tuckerman's test: the right root, times each of its neighbours, brackets the square.
    float below = f32_from_bits(f32_to_bits(root) - 1u);
    float above = f32_from_bits(f32_to_bits(root) + 1u);
    root = residual(square, root, below) <= 0.0 ? below : residual(square, root, above) > 0.0 ? above : root;
    return x < 0.0 ? F32_NAN : x == 0.0 || isinf(x) ? x : is_tiny ? root / 4294967296.0 : root;
}

#undef QUOTIENT
#define QUOTIENT rounded_quotient
#define sqrt rounded_sqrt
