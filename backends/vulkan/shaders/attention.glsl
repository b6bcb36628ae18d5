// The arguments of attention in f16, which takes one pass over the keys with a running maximum and sum.
// A group takes QUERIES queries of one head, and KEYS keys at a time. DEPTH and WIDTH are the features
// of a key and of a value, rounded up. Offsets and strides count elements, in multiples of eight but
// for the mask's. With RANGED each query sees a range of the keys, and with CAPPED scores have a soft cap.

#extension GL_KHR_shader_subgroup_shuffle : require

struct Strides {
    int start, batch_stride, head_stride, token_stride;
};

layout(push_constant) uniform Attention {
    Strides q, k, v, result, mask;
    int mask_key;
    int queries, keys, depth, width;
    int heads_a_group;
    float scale;
    int zero_nan_rows;
    int range_batch_stride, range_query_stride;
    float soft_cap;
} p;

TENSOR(0, readonly, q);
TENSOR(1, readonly, k);
TENSOR(2, readonly, v);
#if MASKED
TENSOR(3, readonly, mask);
#endif
#if RANGED
layout(binding = 3 + MASKED) readonly buffer Ranges { ivec2 ranges[]; };
#endif
TENSOR(3 + MASKED + RANGED, writeonly, result);

#define FIRST_QUERY (int(gl_WorkGroupID.x) * QUERIES)
#define HEAD int(gl_WorkGroupID.y)
#define KEY_HEAD int(uint(HEAD) / uint(p.heads_a_group))

int head_start(Strides strides, int head) {
    return strides.start + int(gl_WorkGroupID.z) * strides.batch_stride + head * strides.head_stride;
}

int mask_row(int query) {
    return head_start(p.mask, HEAD) + (MASK_BY_QUERY != 0 ? min(query, p.queries - 1) * p.mask.token_stride : 0);
}

// The first key that a query sees, and the one after its last.
ivec2 range_of(int query) {
#if RANGED
    return ranges[int(gl_WorkGroupID.z) * p.range_batch_stride + min(query, p.queries - 1) * p.range_query_stride];
#else
    return ivec2(0, p.keys);
#endif
}

// In xy, the keys that any of a tile's queries sees, from the start of a tile of keys. In zw, those that all of them see.
ivec4 keys_seen_from(int first_query) {
#if RANGED
    // Negating two of the bounds makes all four maxima.
    const ivec4 signs = ivec4(-1, 1, 1, -1);
    ivec4 bounds = range_of(first_query).xyxy * signs;
    for (int query = int(gl_SubgroupInvocationID); query < QUERIES; query += int(gl_SubgroupSize)) {
        bounds = max(bounds, range_of(first_query + query).xyxy * signs);
    }
    for (uint mask = 1u; mask < gl_SubgroupSize; mask *= 2u) bounds = max(bounds, subgroupShuffleXor(bounds, mask));
    bounds *= signs;
    return ivec4(bounds.x / KEYS * KEYS, bounds.yzw);
#else
    return range_of(0).xyxy;
#endif
}

// A score as a power of two.
float exponent_of(float product, float masking) {
#if CAPPED
    // The built-in tanh may overflow to NaN, and is one in f32 from here on.
    float squashed = tanh(CLAMP(product * (p.scale / p.soft_cap), -10.0, 10.0));
    return fma(squashed, p.soft_cap * LOG2_E, masking * LOG2_E);
#else
    return fma(product, p.scale * LOG2_E, masking * LOG2_E);
#endif
}

// While every key so far is masked, there is nothing to subtract.
float shifted(float exponent, float greatest) {
    return exp2(exponent - (greatest == -F32_INFINITY ? 0.0 : greatest));
}

float averaged(float total, float sum) {
    return p.zero_nan_rows != 0 && !(sum > 0.0) ? 0.0 : total * (1.0 / sum);
}
