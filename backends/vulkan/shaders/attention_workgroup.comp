// Attention on NV_cooperative_matrix2, whose reductions and conversions keep the scores in registers.
// A statistic of each query is a matrix whose columns are all alike.

#extension GL_NV_cooperative_matrix2 : require

#define Matrix(type, rows, columns, use) coopmat<type, gl_ScopeWorkgroup, rows, columns, gl_MatrixUse##use>
#define Scores Matrix(float, QUERIES, KEYS, Accumulator)
#define Totals Matrix(float, QUERIES, WIDTH, Accumulator)

// Without RAGGED, every tile lies inside its tensor.
#if RAGGED
#define CLAMPING gl_CooperativeMatrixClampModeConstantNV
#else
#define CLAMPING gl_CooperativeMatrixClampModeUndefinedNV
#endif
#define Layout tensorLayoutNV<2, CLAMPING>

#define START(name, head) (uint(head_start(p.name, head)) & ~7u)

Layout tokens(int count, int features, Strides strides) {
    Layout whole = setTensorLayoutDimensionNV(createTensorLayoutNV(2, CLAMPING), count, features);
    return setTensorLayoutStrideNV(whole, uint(strides.token_stride) & ~7u, 1);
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

float each_exponent(const in uint row, const in uint column, const in float product, const in int first) {
    int key = first + int(column);
    float masking = 0.0;
#if MASKED
    int step = MASK_VECTORS != 0 ? 1 : p.mask_key;
    masking = float(mask[mask_row(FIRST_QUERY + int(row)) + (RAGGED != 0 ? min(key, p.keys - 1) : key) * step]);
#endif
    return exponent_of(product, masking, RAGGED != 0 ? key : 0);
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

void main() {
    int depth = PADDED != 0 ? p.depth : DEPTH;
    int width = PADDED != 0 ? p.width : WIDTH;
    Layout q_layout = sliceTensorLayoutNV(tokens(p.queries, depth, p.q), FIRST_QUERY, QUERIES, 0, DEPTH);
    Layout k_layout = tokens(p.keys, depth, p.k);
    Layout v_layout = tokens(p.keys, width, p.v);
    tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);

    Matrix(float16_t, QUERIES, DEPTH, A) queries;
    coopMatLoadTensorNV(queries, q, START(q, HEAD), q_layout);
    Scores greatest = Scores(-F32_INFINITY);
    Totals totals = Totals(0.0);
    Totals sums = Totals(0.0);

    [[dont_unroll]] for (int first = 0; first < p.keys; first += KEYS) {
        Matrix(float16_t, DEPTH, KEYS, B) keys;
        Matrix(float16_t, KEYS, WIDTH, B) values;
        coopMatLoadTensorNV(keys, k, START(k, KEY_HEAD), sliceTensorLayoutNV(k_layout, first, KEYS, 0, DEPTH), transposed);
        coopMatLoadTensorNV(values, v, START(v, KEY_HEAD), sliceTensorLayoutNV(v_layout, first, KEYS, 0, WIDTH));
        Scores scores = coopMatMulAdd(queries, keys, Scores(0.0));
        coopMatPerElementNV(scores, scores, each_exponent, first);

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
    Layout place = sliceTensorLayoutNV(tokens(p.queries, width, p.result), FIRST_QUERY, QUERIES, 0, WIDTH);
    coopMatStoreTensorNV(Matrix(float16_t, QUERIES, WIDTH, Accumulator)(totals), result, START(result, HEAD), place);
}
