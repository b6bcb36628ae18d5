// The epilogue of a product in f16: `activation(sum + bias + residual)`.
// With GATED, each run is four gates and four values, and gives four results.

#if BIAS
TENSOR(2, readonly, bias);
#endif
#if RESIDUAL
TENSOR(2 + BIAS, readonly, residual);
#endif
TENSOR(2 + BIAS + RESIDUAL, writeonly, result);
#if GATED
layout(binding = 2 + BIAS) writeonly buffer ResultQuads { uvec2 result_quads[]; };
#endif

// Loads eight neighbours in a row from the thread's column on. Columns past the end repeat others.
#if WHOLE_VECTORS
#define LOAD_RUN(run, name, row_start) run = name##_vectors[(row_start) + min(COLUMN, p.n - 8) >> 3]
#else
#define LOAD_RUN(run, name, row_start)                                       \
    FOR(pair, 4) {                                                           \
        ivec2 at = (row_start) + min(COLUMN + 2 * pair + ivec2(0, 1), p.n - 1); \
        run[pair] = packFloat2x16(f16vec2(name[at.x], name[at.y]));          \
    }
#endif

uvec4 bias_run = uvec4(0u);
#if RESIDUAL
uvec4 residual_runs[COUNT_M][STRIP_PASSES];
#endif

void fetch_addends() {
#if BIAS
    LOAD_RUN(bias_run, bias, p.bias_start + (WINDOWS != 0 ? BATCH * p.n : 0));
#endif
#if RESIDUAL
    FOR(strip, COUNT_M) FOR(pass, STRIP_PASSES) {
        int row = min(FIRST_ROW + strip * STRIP_ROWS + ROW_IN_STRIP(pass), p.m - 1);
        LOAD_RUN(residual_runs[strip][pass], residual, p.residual_start + row_start(row));
    }
#endif
}

void store_run(int row, float values[8]) {
    int at = p.result_start + row_start(row) + COLUMN;
#if WHOLE_VECTORS
    uvec4 vector = pack_vector(values);
    if (row < p.m && COLUMN < p.n) result_vectors[at >> 3] = vector;
#else
    FOR(i, 8) if (row < p.m && COLUMN + i < p.n) result[at + i] = float16_t(values[i]);
#endif
}

void finish_run(int strip, int pass) {
    float values[8];
    unpack_vector(bias_run, values);
    FOR(slice, SLICES) add_shared_floats(shared_run(pass, slice), values);
#if RESIDUAL
    float addends[8];
    unpack_vector(residual_runs[strip][pass], addends);
    FOR(i, 8) values[i] += addends[i];
#endif
    int row = FIRST_ROW + strip * STRIP_ROWS + ROW_IN_STRIP(pass);
#if GATED
    FOR(i, 4) values[i] = ACTIVATION(values[i]) * values[4 + i];
    uvec2 quad = pack_vector(values).xy;
    if (row < p.m && COLUMN < p.n) result_quads[p.result_start + row_start(row) + COLUMN / 2 >> 2] = quad;
#else
    FOR(i, 8) values[i] = ACTIVATION(values[i]);
    store_run(row, values);
#endif
}
