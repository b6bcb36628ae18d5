// Circular functions. Vulkan lets the built-in ones be off by 2^-11, and by anything beyond one turn.

#define HALF_PI 1.57079633

// The binary digits of 2 / pi, after one word of zeros.
const uint TWO_OVER_PI[8] = {
    0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu
};

// What `|x|` is from the nearest multiple of a right angle, and which multiple. Only 96 digits of 2 / pi
// matter: the earlier ones add whole turns.
float reduced_angle(float x, out uint quadrant) {
    quadrant = 0u;
    if (abs(x) < 0.75) return abs(x);
    uint significand = f32_to_bits(x) & 0x7fffffu | 0x800000u;
    uint first = (f32_to_bits(x) >> 23 & 0xffu) - 120u;
    uint digits[3];
    FOR(i, 3) {
        uint word = first / 32u + uint(i);
        digits[i] = TWO_OVER_PI[word] << first % 32u | TWO_OVER_PI[word + 1u] >> 1 >> 31u - first % 32u;
    }
    uint carry;
    uint low = uaddCarry(significand * digits[1], multiply_high(significand, digits[2]), carry);
    uint high = significand * digits[0] + multiply_high(significand, digits[1]) + carry + (low >> 31);
    quadrant = (high + 0x20000000u) >> 30;
    float fraction = float(int(high - (quadrant << 30))) + float(int(low)) / 4294967296.0;
    return isinf(x) || isnan(x) ? F32_NAN : fraction * (HALF_PI / 1073741824.0);
}

// The sine of `angle` plus some right angles.
float turned_sine(float angle, uint quadrant) {
    float sine = 1.0;
    float cosine = 1.0;
    FOR(term, 5) {
        float order = float(10 - 2 * term);
        sine = 1.0 - sine * (angle * angle) * (1.0 / (order * (order + 1.0)));
        cosine = 1.0 - cosine * (angle * angle) * (1.0 / (order * (order - 1.0)));
    }
    float result = (quadrant & 1u) == 0u ? angle * sine : cosine;
    return (quadrant & 2u) == 0u ? result : -result;
}

float whole_sin(float x) {
    uint quadrant;
    float angle = reduced_angle(x, quadrant);
    return turned_sine(angle, quadrant + 2u * (f32_to_bits(x) >> 31));
}

float whole_cos(float x) {
    uint quadrant;
    float angle = reduced_angle(x, quadrant);
    return turned_sine(angle, quadrant + 1u);
}

float whole_tan(float x) {
    return whole_sin(x) / whole_cos(x);
}

float whole_atan(float x) {
    float size = abs(x);
    float eighths = size > 2.41421356 ? 2.0 : size > 0.41421356 ? 1.0 : 0.0;
    float rest = eighths == 2.0 ? -1.0 / size : eighths == 1.0 ? (size - 1.0) / (size + 1.0) : size;
    float sum = 0.0;
    FOR(term, 9) sum = 1.0 / float(17 - 2 * term) - sum * (rest * rest);
    return with_sign_of(eighths * (0.5 * HALF_PI) + rest * sum, x);
}

float whole_asin(float x) {
    precise float square = (1.0 - x) * (1.0 + x);
    return abs(x) > 1.0 ? F32_NAN : whole_atan(x / sqrt(square));
}

float whole_acos(float x) {
    return abs(x) > 1.0 ? F32_NAN : 2.0 * whole_atan(sqrt((1.0 - x) / (1.0 + x)));
}

#define sin whole_sin
#define cos whole_cos
#define tan whole_tan
#define asin whole_asin
#define acos whole_acos
#define atan whole_atan
