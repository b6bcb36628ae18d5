// The arguments of attention in f16, which takes one pass over the keys with a running maximum and sum.
// A group takes QUERIES queries of one head, and KEYS keys at a time. DEPTH and WIDTH are the features
// of a key and of a value, rounded up. Offsets and strides count elements, in multiples of eight but
// for the mask's.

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
} p;

TENSOR(0, readonly, q);
TENSOR(1, readonly, k);
TENSOR(2, readonly, v);
#if MASKED
TENSOR(3, readonly, mask);
#endif
TENSOR(3 + MASKED, writeonly, result);

#define FIRST_QUERY (int(gl_WorkGroupID.x) * QUERIES)
#define HEAD int(gl_WorkGroupID.y)
#define KEY_HEAD int(uint(HEAD) / uint(p.heads_a_group))

int head_start(Strides strides, int head) {
    return strides.start + int(gl_WorkGroupID.z) * strides.batch_stride + head * strides.head_stride;
}

int mask_row(int query) {
    return head_start(p.mask, HEAD) + (MASK_BY_QUERY != 0 ? min(query, p.queries - 1) * p.mask.token_stride : 0);
}

// A score as a power of two.
float exponent_of(float product, float masking) {
    return fma(product, p.scale * LOG2_E, masking * LOG2_E);
}

// While every key so far is masked, there is nothing to subtract.
float shifted(float exponent, float greatest) {
    return exp2(exponent - (greatest == -F32_INFINITY ? 0.0 : greatest));
}

float averaged(float total, float sum) {
    return p.zero_nan_rows != 0 && !(sum > 0.0) ? 0.0 : total * (1.0 / sum);
}
