// Attention's two products, three ways: f16 by warpgroups (Hopper) or by warps,
// and f32 in plain fused multiply-adds. All keep their results in the tensor
// cores' layout, and take the first COLUMNS keys of a block in shared memory.
//
//   multiply_keys:   scores = q * k transposed
//   multiply_values: outputs += weights * v

constexpr int WARP_ROWS = 16 * SLABS;
constexpr int QUERIES = WARPS * WARP_ROWS;
constexpr int ROW_VECTORS = DEPTH / VECTOR;

// Element 4 * b + 2 * h + e of a slab is row quad() + 8 * h, column 8 * b + 2 * lane_in_quad() + e.
typedef float Scores[SLABS][KEYS / 2];
typedef float Outputs[SLABS][DEPTH / 2];

DEVICE void clear(Scores& scores) {
    UNROLL for (int i = 0; i < SLABS; i++) {
        UNROLL for (int j = 0; j < KEYS / 2; j++) scores[i][j] = 0.0f;
    }
}

// Sixteen columns of a result have the layout that the next product wants of its left operand.
DEVICE void as_left_operand(const float* result, u32 (&operand)[4]) {
    UNROLL for (int i = 0; i < 4; i++) operand[i] = pack_halves(result[2 * i], result[2 * i + 1]);
}

#if WARPGROUPS
// A tile is one swizzled panel for each 64 columns.
constexpr int ROW_BYTES = (DEPTH + 63) / 64 * 128;

DEVICE int offset_in_tile(int rows, u32 row, u32 vector) {
    return (vector / 8 * rows + row) * 128 + (vector ^ row) % 8 * 16;
}

template <int COLUMNS>
DEVICE void multiply_keys(Scores& scores, const char* q, const char* k) {
    u64 left = tile_descriptor(shared_address(q) + threadIdx.x / 128 * 64 * 128);
    u64 right = tile_descriptor(shared_address(k));
    wgmma_begin();
    wgmma<COLUMNS, false>(scores[0], left, right);
    UNROLL for (int vector = 2; vector < ROW_VECTORS; vector += 2) {
        wgmma<COLUMNS>(scores[0], left + offset_in_tile(QUERIES, 0, vector) / 16,
                       right + offset_in_tile(KEYS, 0, vector) / 16);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers<COLUMNS / 2>(scores[0]);
}

template <int COLUMNS>
DEVICE void multiply_values(Outputs& outputs, const Scores& weights, const char* v) {
    u32 left[COLUMNS / 16][4];
    UNROLL for (int i = 0; i < COLUMNS / 16; i++) as_left_operand(weights[0] + 8 * i, left[i]);
    u64 right = tile_descriptor(shared_address(v));
    pin_registers<DEPTH / 2>(outputs[0]);
    wgmma_begin();
    UNROLL for (int i = 0; i < COLUMNS / 16; i++) {
        wgmma_from_registers<DEPTH == 32 ? 32 : 64>(outputs[0], left[i],
                                                    right + offset_in_tile(KEYS, 16 * i, 0) / 16);
#if DEPTH > 64
        wgmma_from_registers<DEPTH - 64>(outputs[0] + 32, left[i],
                                         right + offset_in_tile(KEYS, 16 * i, 8) / 16);
#endif
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_registers<DEPTH / 2>(outputs[0]);
}
#else
// The spare vector puts neighbouring rows in different banks.
constexpr int ROW_BYTES = (ROW_VECTORS + 1) * 16;

DEVICE int offset_in_tile(int, u32 row, u32 vector) { return row * ROW_BYTES + vector * 16; }
#endif

#if HALF && !WARPGROUPS
template <int COLUMNS>
DEVICE void multiply_keys(Scores& scores, const char* q, const char* k) {
    clear(scores);
    int lane = threadIdx.x % 32;
    u32 q_row = shared_address(q) + (threadIdx.x / 32 * WARP_ROWS + lane % 16) * ROW_BYTES + lane / 16 * 16;
    u32 k_row = shared_address(k) + (lane % 8 + lane / 16 * 8) * ROW_BYTES + lane / 8 % 2 * 16;
    UNROLL for (int d = 0; d < DEPTH; d += 16) {
        u32 left[SLABS][4], right[4];
        UNROLL for (int i = 0; i < SLABS; i++) {
            load_matrices(left[i], q_row + i * 16 * ROW_BYTES + 2 * d);
        }
        UNROLL for (int key = 0; key < COLUMNS; key += 16) {
            load_matrices(right, k_row + key * ROW_BYTES + 2 * d);
            UNROLL for (int i = 0; i < SLABS; i++) {
                warp_mma(scores[i] + key / 2, left[i], right[0], right[1]);
                warp_mma(scores[i] + key / 2 + 4, left[i], right[2], right[3]);
            }
        }
    }
}

template <int COLUMNS>
DEVICE void multiply_values(Outputs& outputs, const Scores& weights, const char* v) {
    int lane = threadIdx.x % 32;
    u32 v_row = shared_address(v) + lane % 16 * ROW_BYTES + lane / 16 * 16;
    UNROLL for (int key = 0; key < COLUMNS; key += 16) {
        u32 left[SLABS][4], right[4];
        UNROLL for (int i = 0; i < SLABS; i++) as_left_operand(weights[i] + key / 2, left[i]);
        UNROLL for (int d = 0; d < DEPTH; d += 16) {
            load_matrices_transposed(right, v_row + key * ROW_BYTES + 2 * d);
            UNROLL for (int i = 0; i < SLABS; i++) {
                warp_mma(outputs[i] + d / 2, left[i], right[0], right[1]);
                warp_mma(outputs[i] + d / 2 + 4, left[i], right[2], right[3]);
            }
        }
    }
}
#endif

#if !HALF
template <int COLUMNS>
DEVICE void multiply_keys(Scores& scores, const char* q, const char* k) {
    clear(scores);
    q += (threadIdx.x / 32 * WARP_ROWS + quad()) * ROW_BYTES;
    k += lane_in_quad() * 2 * ROW_BYTES;
    _Pragma("unroll 2") for (int vector = 0; vector < ROW_VECTORS; vector++, q += 16, k += 16) {
        float left[2 * SLABS][4], right[4];
        UNROLL for (int i = 0; i < 2 * SLABS; i++) {
            load_vectors((const float*)(q + i * 8 * ROW_BYTES), left[i]);
        }
        UNROLL for (int j = 0; j < COLUMNS / 4; j++) {
            load_vectors((const float*)(k + (j / 2 * 8 + j % 2) * ROW_BYTES), right);
            UNROLL for (int d = 0; d < 4; d++) {
                UNROLL for (int i = 0; i < 2 * SLABS; i++) {
                    float& score = scores[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
                    score = fmaf(left[i][d], right[d], score);
                }
            }
        }
    }
}

// Here a thread's outputs are four neighbouring columns of every 16.
template <int COLUMNS>
DEVICE void multiply_values(Outputs& outputs, const Scores& weights, const char* v) {
    v += lane_in_quad() * 16;
    _Pragma("unroll 1") for (int owner = 0; owner < 4; owner++, v += 2 * ROW_BYTES) {
        int lane = (threadIdx.x & 30 & ~QUAD_HIGH_BIT) + owner % 2 + owner / 2 * QUAD_HIGH_BIT;
        UNROLL for (int j = 0; j < COLUMNS / 4; j++) {
            float left[2 * SLABS], right[4];
            UNROLL for (int i = 0; i < 2 * SLABS; i++) {
                left[i] = __shfl_sync(~0u, weights[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2], lane);
            }
            UNROLL for (int d = 0; d < DEPTH; d += 16) {
                load_vectors((const float*)(v + (j / 2 * 8 + j % 2) * ROW_BYTES) + d, right);
                UNROLL for (int c = 0; c < 4; c++) {
                    UNROLL for (int i = 0; i < 2 * SLABS; i++) {
                        float& sum = outputs[i / 2][d / 2 + c / 2 * 4 + i % 2 * 2 + c % 2];
                        sum = fmaf(left[i], right[c], sum);
                    }
                }
            }
        }
    }
}
#endif
