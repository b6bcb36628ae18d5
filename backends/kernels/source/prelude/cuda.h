// The dialect in CUDA C. NVRTC has no headers, so half precision goes through PTX.

typedef unsigned int uint;
typedef long long i64;
typedef unsigned long long u64;

#define FUNCTION static __device__ __forceinline__
#define OUT
#define INOUT
#define UNROLL _Pragma("unroll")
#define CAST(type, x) ((type)(x))
#define STRUCT(name) struct name

#define THREAD ((int)threadIdx.x)
#define GROUP ((int)(blockIdx.y * gridDim.x + blockIdx.x))
#define BARRIER() __syncthreads()
#define SHUFFLE_XOR(x, mask) __shfl_xor_sync(0xffffffffu, x, mask)

// Lets the next kernel start early, then waits for the previous one's writes. Buffers are not
// `__restrict__`, since the compiler would move such loads above the wait.
#if __CUDA_ARCH__ >= 900
#define KERNEL_BEGIN() \
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory")
#else
#define KERNEL_BEGIN()
#endif

#define LOAD_1(buffer, at) ((uint)((const unsigned char*)(buffer))[at])
#define LOAD_2(buffer, at) ((uint)((const unsigned short*)(buffer))[at])
#define LOAD_4(buffer, at) (((const uint*)(buffer))[at])
#define LOAD_8(buffer, at) (((const uint2*)(buffer))[at])
#define LOAD_16(buffer, at) (((const uint4*)(buffer))[at])
#define STORE_1(buffer, at, a) ((unsigned char*)(buffer))[at] = (unsigned char)(a)
#define STORE_2(buffer, at, a) ((unsigned short*)(buffer))[at] = (unsigned short)(a)
#define STORE_4(buffer, at, a) ((uint*)(buffer))[at] = (a)
#define STORE_8(buffer, at, a, b) ((uint2*)(buffer))[at] = make_uint2(a, b)
#define STORE_16(buffer, at, a, b, c, d) ((uint4*)(buffer))[at] = make_uint4(a, b, c, d)
#define ATOMIC_MAX(buffer, at, a) atomicMax((uint*)(buffer) + (at), a)
#define COMPARE_EXCHANGE(buffer, at, expected, desired) \
    atomicCAS((uint*)(buffer) + (at), expected, desired)

#define FLOAT4 make_float4
#define SHARED_ELEMENT(array, start, offset) array[(start) + (offset)]
#define SHARED_FLOAT4(array, start, offset) (*(float4*)&array[(start) + (offset)])
#define INT4 make_int4
#define SHARED_INT4(array, start, offset) (*(int4*)&array[(start) + (offset)])

#define QUICK_SIGMOID(x) __fdividef(1.0f, 1.0f + __expf(-(x)))
#define multiply_high(a, b) __umulhi(a, b)
#define f32_from_bits(bits) __uint_as_float(bits)
#define f32_to_bits(x) __float_as_uint(x)
#define f64_from_bits(bits) __longlong_as_double((i64)(bits))
#define f64_to_bits(x) ((u64)__double_as_longlong(x))

#if __CUDA_ARCH__ >= 800
#define MAX_OR_NAN max_or_nan

FUNCTION float max_or_nan(float x, float y) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

FUNCTION double max_or_nan(double x, double y) {
    return isnan(x) || x > y ? x : y;
}
#endif

#if __CUDA_ARCH__ >= 610
#define DOT_SIGNED dot_signed
#define DOT_UNSIGNED_BY_SIGNED dot_unsigned_by_signed

FUNCTION int dot_signed(int a, int b, int total) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
    return total;
}

FUNCTION int dot_unsigned_by_signed(int a, int b, int total) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
    return total;
}
#endif

FUNCTION float f16_from_bits(uint bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
    return x;
}

FUNCTION uint f16_to_bits(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
