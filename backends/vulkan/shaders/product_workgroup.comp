// MatMul in f16, on NV_cooperative_matrix2: the driver stages the operands and shares out the tile.
//
// Loads that need no clamping are much the fastest. So the depth is a multiple of TILE_K, and a tile
// that would cross an edge moves back, and stores only the part that is its own.

#extension GL_NV_cooperative_matrix2 : require

#define Tile(type) coopmat<type, gl_ScopeWorkgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>
#define BATCH gl_WorkGroupID.z

// Tells the compiler that an offset or a stride is whole vectors.
#define ALIGNED(elements) (uint(elements) & ~7u)

tensorLayoutNV<2> matrix(int rows, int columns, int stride) {
    tensorLayoutNV<2> whole = setTensorLayoutDimensionNV(createTensorLayoutNV(2), rows, columns);
    return setTensorLayoutStrideNV(whole, ALIGNED(stride), 1);
}

float finished(const in uint row, const in uint column, const in float total, const in uint bias_start) {
#if BIAS
    return ACTIVATION(total + float(bias[bias_start + column]));
#else
    return ACTIVATION(total);
#endif
}

void main() {
    uvec2 own = gl_WorkGroupID.yx * uvec2(TILE_M, TILE_N);
    uint first_row = min(own.x, uint(p.m - TILE_M));
    uint first_column = ALIGNED(min(own.y, uint(p.n - TILE_N)));
    uint a_start = ALIGNED(p.a_start + BATCH * p.a_batch);
    uint b_start = ALIGNED(p.b_start + BATCH * p.b_batch);
    tensorLayoutNV<2> a_layout = matrix(p.m, p.k, p.a_row);
    tensorLayoutNV<2> b_layout = matrix(p.n, p.k, p.b_row);
    tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);

    Tile(float) totals = Tile(float)(0.0);
    [[dont_unroll]] for (uint round = 0u; round < uint(p.k) / (TILE_K * STEPS); round++) {
        FOR(step, STEPS) {
            uint k = (round * STEPS + step) * TILE_K;
            coopmat<float16_t, gl_ScopeWorkgroup, TILE_M, TILE_K, gl_MatrixUseA> left;
            coopmat<float16_t, gl_ScopeWorkgroup, TILE_K, TILE_N, gl_MatrixUseB> right;
            coopMatLoadTensorNV(left, a, a_start, sliceTensorLayoutNV(a_layout, first_row, TILE_M, k, TILE_K));
            coopMatLoadTensorNV(
                right, b, b_start, sliceTensorLayoutNV(b_layout, first_column, TILE_N, k, TILE_K), transposed
            );
            totals = coopMatMulAdd(left, right, totals);
        }
    }

    tensorLayoutNV<2> place =
        sliceTensorLayoutNV(matrix(p.m, p.n, p.result_row), first_row, TILE_M, first_column, TILE_N);
#if RESIDUAL
    Tile(float16_t) addends;
    coopMatLoadTensorNV(addends, residual, ALIGNED(p.residual_start + BATCH * p.result_batch), place);
    totals += Tile(float)(addends);
#endif
    coopMatPerElementNV(totals, totals, finished, ALIGNED(p.bias_start + BATCH * p.bias_batch) + first_column);
    Tile(float16_t) rounded = Tile(float16_t)(totals);

    uint result_start = ALIGNED(p.result_start + BATCH * p.result_batch);
    if (own == uvec2(first_row, first_column)) {
        coopMatStoreTensorNV(rounded, result, result_start, place);
        return;
    }
    tensorLayoutNV<2, gl_CooperativeMatrixClampModeConstantNV> rest =
        createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV);
    rest = setTensorLayoutDimensionNV(rest, p.m - own.x, p.n - own.y);
    rest = setTensorLayoutStrideNV(rest, ALIGNED(p.result_row), 1);
    rest = sliceTensorLayoutNV(rest, first_row - own.x, TILE_M, first_column - own.y, TILE_N);
    coopMatStoreTensorNV(rounded, result, ALIGNED(result_start + own.x * p.result_row + own.y), rest);
}
