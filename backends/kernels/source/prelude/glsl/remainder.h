// The exact remainder, by long division of the significands, eight bits at a time.

float fmod(float x, float y) {
    uint dividend = f32_to_bits(x) & 0x7fffffffu;
    uint divisor = f32_to_bits(y) & 0x7fffffffu;
    if (dividend >= 0x7f800000u || divisor > 0x7f800000u || divisor == 0u) return F32_NAN;
    if (dividend < divisor) return x;

    int exponent = max(int(divisor >> 23), 1);
    uint modulus = divisor - (uint(exponent - 1) << 23);
    int steps = max(int(dividend >> 23), 1) - exponent;
    uint rest = (dividend - (uint(exponent + steps - 1) << 23)) % modulus;
    for (; steps > 0; steps -= 8) {
        rest = (rest << min(steps, 8)) % modulus;
    }
    precise float size = float(rest) / 8388608.0 * f32_from_bits(uint(exponent) << 23);
    return f32_from_bits(f32_to_bits(size) | f32_to_bits(x) & 0x80000000u);
}
