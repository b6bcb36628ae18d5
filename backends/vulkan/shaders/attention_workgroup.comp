// Attention on NV_cooperative_matrix2, whose reductions and conversions keep the scores in registers.
// A statistic of each query is a matrix whose columns are all alike.
//
// Loads that need no clamping are much the fastest. So with RAGGED, a tile that would cross the end moves
// back: its repeated keys are masked, and its repeated queries are not stored.

#extension GL_NV_cooperative_matrix2 : require

#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeWorkgroup, rows, columns, gl_MatrixUse##use>
#define Scores Matrix(float, QUERIES, KEYS, Accumulator)
#define Totals Matrix(float, QUERIES, WIDTH, Accumulator)

// Tells the compiler that an offset or a stride is whole vectors.
#define ALIGNED(elements) (uint(elements) & ~7u)

#define TOP_QUERY (RAGGED != 0 ? min(FIRST_QUERY, p.queries - QUERIES) : FIRST_QUERY)

tensorLayoutNV<2> tokens(int first, int count, int features, Strides strides) {
    tensorLayoutNV<2> whole = setTensorLayoutDimensionNV(createTensorLayoutNV(2), first + count, features);
    whole = setTensorLayoutStrideNV(whole, ALIGNED(strides.token_stride), 1);
    return sliceTensorLayoutNV(whole, first, count, 0, features);
}

float greater(const in float x, const in float y) {
    return max(x, y);
}

float plus(const in float x, const in float y) {
    return x + y;
}

float either(const in float x, const in float y) {
    return x;
}

float each_exponent(const in uint row, const in uint column, const in float product, const in int top) {
#if MASKED
    int step = MASK_VECTORS != 0 ? 1 : p.mask_key;
    return exponent_of(product, float(mask[mask_row(TOP_QUERY + int(row)) + (top + int(column)) * step]));
#else
    return exponent_of(product, 0.0);
#endif
}

float each_new(const in uint row, const in uint column, const in float exponent, const in int repeated) {
    return int(column) < repeated ? -F32_INFINITY : exponent;
}

float each_seen(const in uint row, const in uint column, const in float exponent, const in int top) {
    ivec2 range = range_of(TOP_QUERY + int(row));
    return top + int(column) < range.x || top + int(column) >= range.y ? -F32_INFINITY : exponent;
}

float each_greater(const in uint row, const in uint column, const in float x, const in float y) {
    return max(x, y);
}

float each_shifted(const in uint row, const in uint column, const in float exponent, const in float greatest) {
    return shifted(exponent, greatest);
}

float each_averaged(const in uint row, const in uint column, const in float total, const in float sum) {
    return averaged(total, sum);
}

void store(Totals totals) {
    Matrix(float16_t, QUERIES, WIDTH, Accumulator) rounded = Matrix(float16_t, QUERIES, WIDTH, Accumulator)(totals);
    uint start = ALIGNED(head_start(p.result, HEAD) + FIRST_QUERY * p.result.token_stride);
    if (TOP_QUERY == FIRST_QUERY) {
        coopMatStoreTensorNV(rounded, result, start, tokens(0, QUERIES, WIDTH, p.result));
        return;
    }
    tensorLayoutNV<2, gl_CooperativeMatrixClampModeConstantNV> rest =
        createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV);
    rest = setTensorLayoutDimensionNV(rest, p.queries - FIRST_QUERY, WIDTH);
    rest = setTensorLayoutStrideNV(rest, ALIGNED(p.result.token_stride), 1);
    coopMatStoreTensorNV(rounded, result, start, sliceTensorLayoutNV(rest, TOP_QUERY - FIRST_QUERY, QUERIES, 0, WIDTH));
}

void main() {
    uint k_start = ALIGNED(head_start(p.k, KEY_HEAD));
    uint v_start = ALIGNED(head_start(p.v, KEY_HEAD));
    tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
    Matrix(float16_t, QUERIES, DEPTH, A) queries;
    coopMatLoadTensorNV(queries, q, ALIGNED(head_start(p.q, HEAD)), tokens(TOP_QUERY, QUERIES, DEPTH, p.q));
    Scores greatest = Scores(-F32_INFINITY);
    Totals totals = Totals(0.0);
    Totals sums = Totals(0.0);

    ivec4 seen = keys_seen_from(TOP_QUERY);
    [[dont_unroll]] for (int first = seen.x; first < seen.y; first += KEYS) {
        int top = RAGGED != 0 ? min(first, p.keys - KEYS) : first;
        Matrix(float16_t, DEPTH, KEYS, B) keys;
        Matrix(float16_t, KEYS, WIDTH, B) values;
        coopMatLoadTensorNV(keys, k, k_start, tokens(top, KEYS, DEPTH, p.k), transposed);
        coopMatLoadTensorNV(values, v, v_start, tokens(top, KEYS, WIDTH, p.v));
        Scores scores = coopMatMulAdd(queries, keys, Scores(0.0));
        coopMatPerElementNV(scores, scores, each_exponent, top);
        if (top < first) coopMatPerElementNV(scores, scores, each_new, first - top);
        if (RANGED != 0 && (top < seen.z || top + KEYS > seen.w)) {
            coopMatPerElementNV(scores, scores, each_seen, top);
        }

        Scores peak, decay;
        coopMatReduceNV(peak, scores, gl_CooperativeMatrixReduceRowNV, greater);
        coopMatPerElementNV(peak, peak, each_greater, greatest);
        coopMatPerElementNV(decay, greatest, each_shifted, peak);
        coopMatPerElementNV(scores, scores, each_shifted, peak);
        greatest = peak;

        Totals wide_decay, added;
        coopMatReduceNV(wide_decay, decay, gl_CooperativeMatrixReduceRowNV, either);
        coopMatReduceNV(added, scores, gl_CooperativeMatrixReduceRowNV, plus);
        sums = sums * wide_decay + added;
        totals = coopMatMulAdd(Matrix(float16_t, QUERIES, KEYS, A)(scores), values, totals * wide_decay);
    }

    coopMatPerElementNV(totals, totals, each_averaged, sums);
    store(totals);
}
