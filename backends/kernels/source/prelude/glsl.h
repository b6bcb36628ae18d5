#version 450
// The dialect in GLSL for Vulkan. A buffer is declared once for each access size that a kernel
// uses, all on one binding, and named after it: `b0_4`, `b0_16`.

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : enable
#extension GL_EXT_shader_16bit_storage : enable
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : enable
#extension GL_KHR_shader_subgroup_shuffle : enable

#define i64 int64_t
#define u64 uint64_t
#define uint2 uvec2
#define uint4 uvec4
#define float4 vec4

#define FUNCTION
#define OUT out
#define INOUT inout
#define UNROLL [[unroll]]
#define CAST(type, x) type(x)

#define THREAD int(gl_LocalInvocationID.x)
#define GROUP int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define BARRIER() barrier()
#define SHUFFLE_XOR(x, mask) subgroupShuffleXor(x, uint(mask))

#define LOAD_1(name, at) uint(name##_1[at])
#define LOAD_2(name, at) uint(name##_2[at])
#define LOAD_4(name, at) name##_4[at]
#define LOAD_8(name, at) name##_8[at]
#define LOAD_16(name, at) name##_16[at]
#define STORE_1(name, at, a) name##_1[at] = uint8_t(a)
#define STORE_2(name, at, a) name##_2[at] = uint16_t(a)
#define STORE_4(name, at, a) name##_4[at] = (a)
#define STORE_8(name, at, a, b) name##_8[at] = uvec2(a, b)
#define STORE_16(name, at, a, b, c, d) name##_16[at] = uvec4(a, b, c, d)
#define ATOMIC_MAX(name, at, a) atomicMax(name##_4[at], a)
#define COMPARE_EXCHANGE(name, at, expected, desired) atomicCompSwap(name##_4[at], expected, desired)

#define SHARED_LOAD_FLOAT4(array, at) vec4(array[at], array[(at) + 1], array[(at) + 2], array[(at) + 3])
#define SHARED_STORE_FLOAT4(array, at, a, b, c, d) \
    array[at] = (a), array[(at) + 1] = (b), array[(at) + 2] = (c), array[(at) + 3] = (d)

#define f32_from_bits(bits) uintBitsToFloat(bits)
#define f32_to_bits(x) floatBitsToUint(x)

uint multiply_high(uint a, uint b) {
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}

float f16_from_bits(uint bits) {
    return unpackHalf2x16(bits).x;
}

// `packHalf2x16` may round either way, so round to nearest even first.
uint f16_to_bits(float x) {
    float step = uintBitsToFloat(max(floatBitsToUint(x) & 0x7f800000u, 0x38800000u) - 0x05000000u);
    float rounded = abs(x) >= 65520.0 ? x * uintBitsToFloat(0x7f800000u) : roundEven(x / step) * step;
    return packHalf2x16(vec2(rounded, 0.0));
}

// The part of C's maths library that GLSL lacks or defines on a smaller domain.

#define fabs abs
#define fmax max
#define rint roundEven
#define rsqrt inversesqrt

float fmod(float x, float y) {
    return isinf(y) && !isinf(x) ? x : fma(-trunc(x / y), y, x);
}

float log1p(float x) {
    return abs(x) < 0.01 ? x * (1.0 - x * (0.5 - x / 3.0)) : log(1.0 + x);
}

float expm1(float x) {
    return abs(x) < 0.01 ? x * (1.0 + x * (0.5 + x / 6.0)) : exp(x) - 1.0;
}

// Abramowitz and Stegun's 7.1.26, and the series where that loses relative accuracy.
float erf(float x) {
    float square = x * x;
    if (square < 0.04) {
        return 1.12837917 * x * (1.0 - square * (1.0 / 3.0 - square * (0.1 - square / 42.0)));
    }
    float t = 1.0 / (1.0 + 0.3275911 * abs(x));
    float tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    return sign(x) * (1.0 - t * (0.254829592 + t * (-0.284496736 + t * tail)) * exp(-square));
}

float whole_tanh(float x) {
    float grown = expm1(2.0 * x);
    return abs(x) > 10.0 ? sign(x) : grown / (grown + 2.0);
}
#define tanh whole_tanh

float whole_pow(float x, float y) {
    if (y == 0.0 || x == 1.0) return 1.0;
    if (x < 0.0 && y != trunc(y)) return uintBitsToFloat(0x7fc00000u);
    float size = exp2(y * log2(abs(x)));
    return x < 0.0 && mod(y, 2.0) == 1.0 ? -size : size;
}
#define pow whole_pow
