// What the attention kernels share. The scores never leave
// registers: each warp walks the keys a block at a time and keeps a running
// maximum and sum for its rows.
//
// DEPTH: the head size, rounded up to a multiple of 16, or of 32 for WARPGROUPS.
// WARPS, SLABS: a block has WARPS warps of 16 * SLABS queries each.
// KEYS, STAGES: keys in a block, and blocks in flight.
// WARPGROUPS: the products are Hopper's.
// MASKED: there is an additive mask.
// RANGED: each query sees a range of the keys, and blocks that none sees are skipped.
// SINKS, CAPPED: each head has a score that weighs no value, and scores have a soft cap.
// SCALES_LATE: the scale is positive and nothing is added to the scores, so it joins the factor of their exponents.

struct Attention {
    const Element* q;
    const Element* k;
    const Element* v;
    const Element* mask;
    const int2* ranges;
    const Element* sinks;
    Element* output;

    // Of batch, head and row; the mask's fourth is that of its keys.
    int q_strides[3], k_strides[3], v_strides[3], output_strides[3], mask_strides[4];
    int range_strides[2];  // of batch and query, in pairs
    int sink_stride, queries, keys, depth, value_depth;
    Divisor query_tiles, heads, heads_per_key_head;
    float scale, soft_cap;
    int mask_is_vectors;
    int zero_nan_rows;  // a row whose softmax is NaN, as when all is masked, gives zeros
    Codes codes;
};

constexpr int Q_BYTES = QUERIES * ROW_BYTES;
constexpr int KEY_BYTES = KEYS * ROW_BYTES;

constexpr float LOG2_E = 1.4426950408889634f;
#define MINUS_INFINITY __int_as_float(0xff800000)

// The keys are reordered under a mask, so that a thread's share of it is whole vectors.
DEVICE int key_of(int column) { return MASKED ? interleaved(column) : column; }

// The last block is cut short to a multiple of this.
constexpr int KEY_STEP = KEYS == 32 && !MASKED && !WARPGROUPS ? 16 : 32;

// A thread's share of one block of the mask. It stays packed, so that nothing
// waits for its loads until the scores are there.
struct MaskBlock {
    union Run {
        uint4 vectors[8 / VECTOR];
        Element elements[8];
    };

    Run runs[2 * SLABS][KEYS / 32];

    template <bool AS_VECTORS>
    DEVICE void load(const Attention& p, const Element* mask, int first_query, int first_key) {
        UNROLL for (int i = 0; i < 2 * SLABS; i++) {
            int query = min(first_query + 8 * i + quad(), p.queries - 1);
            const Element* row = mask + query * p.mask_strides[2];
            UNROLL for (int group = 0; group < KEYS / 32; group++) {
                int key = first_key + 32 * group + 8 * lane_in_quad();
                Run gathered;
                UNROLL for (int c = 0; c < 8 && !AS_VECTORS; c++) {
                    gathered.elements[c] = row[min(key + c, p.keys - 1) * p.mask_strides[3]];
                }
                const uint4* whole = (const uint4*)(row + min(key, (p.keys - 1) / 8 * 8));
                UNROLL for (int v = 0; v < 8 / VECTOR; v++) {
                    runs[i][group].vectors[v] = AS_VECTORS ? whole[v] : gathered.vectors[v];
                }
            }
        }
    }

    template <int COLUMNS>
    DEVICE void add_to(Scores& scores) const {
        UNROLL for (int i = 0; i < 2 * SLABS; i++) {
            UNROLL for (int group = 0; group < COLUMNS / 32; group++) {
                float addends[8];
                load_vectors((const Element*)runs[i][group].vectors, addends);
                UNROLL for (int c = 0; c < 8; c++) {
                    float& score = scores[i / 2][16 * group + c / 2 * 4 + i % 2 * 2 + c % 2];
                    score += addends[c];
                }
            }
        }
    }
};

// One warp's queries.
struct Rows {
    Outputs outputs = {};
    float maxima[2 * SLABS], totals[2 * SLABS] = {};
    int2 ranges[2 * SLABS];
    MaskBlock mask;

    DEVICE Rows() {
        UNROLL for (int i = 0; i < 2 * SLABS; i++) maxima[i] = MINUS_INFINITY;
    }

    // Hides the keys that lie outside each row's range. Most blocks have none.
    template <int COLUMNS>
    DEVICE void keep_to_ranges(Scores& scores, int first_key) const {
        bool hides = false;
        UNROLL for (int i = 0; i < 2 * SLABS; i++) hides |= first_key < ranges[i].x || first_key + COLUMNS > ranges[i].y;
        if (!hides) return;
        UNROLL for (int j = 0; j < COLUMNS / 2; j++) {
            int key = first_key + key_of(j / 4 * 8 + j % 2) + key_of(2 * lane_in_quad());
            UNROLL for (int slab = 0; slab < SLABS; slab++) {
                int2 range = ranges[2 * slab + j / 2 % 2];
                if (key < range.x || key >= range.y) scores[slab][j] = MINUS_INFINITY;
            }
        }
    }

    // Turns row i's scores into weights, and rescales what came before them.
    template <int COLUMNS>
    DEVICE void exponentiate(int i, Scores& scores, float factor) {
        float* score = scores[i / 2] + i % 2 * 2;
        float maximum = maxima[i];
        UNROLL for (int j = 0; j < COLUMNS / 2; j += 4) maximum = fmaxf(maximum, fmaxf(score[j], score[j + 1]));
        maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, 1));
        maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, QUAD_HIGH_BIT));

        float origin = maximum == MINUS_INFINITY ? 0.0f : maximum;
        // One fused step is exact enough for the scores that f16 can hold. Rounding up keeps the weights from exceeding one.
        constexpr bool IS_FUSED = HALF && !BFLOAT;
        float shift = __fmul_ru(origin, factor);
        auto weight = [=](float x) { return fast_exp2(IS_FUSED ? fmaf(x, factor, -shift) : (x - origin) * factor); };
        float decay = IS_FUSED ? fast_exp2(__fmul_ru(maxima[i], factor) - shift) : weight(maxima[i]);
        maxima[i] = maximum;
        totals[i] *= decay;
        UNROLL for (int j = 0; j < COLUMNS / 2; j += 4) {
            score[j] = weight(score[j]);
            score[j + 1] = weight(score[j + 1]);
            totals[i] += score[j] + score[j + 1];
        }
        UNROLL for (int j = 0; j < DEPTH / 4; j++) {
            outputs[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] *= decay;
        }
    }

    // Takes in a block of which `rest` keys exist, by the narrowest code that covers them.
    template <int COLUMNS = KEYS>
    DEVICE void attend(const Attention& p, const char* q, const char* k, int first_key, int rest) {
        if constexpr (COLUMNS > KEY_STEP) {
            if (rest <= COLUMNS - KEY_STEP) return attend<COLUMNS - KEY_STEP>(p, q, k, first_key, rest);
        }
        Scores scores;
        multiply_keys<COLUMNS>(scores, q, k);
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
            UNROLL for (int j = 0; j < COLUMNS / 2; j++) {
                float& score = scores[slab][j];
                if (CAPPED) score = p.soft_cap * tanhf(score * (p.scale / p.soft_cap));
                else if (!SCALES_LATE) score *= p.scale;
            }
        }
        if (MASKED) mask.add_to<COLUMNS>(scores);
        if constexpr (RANGED) {
            keep_to_ranges<COLUMNS>(scores, first_key);
        } else if (rest < COLUMNS) {
            UNROLL for (int j = (COLUMNS - KEY_STEP) / 2; j < COLUMNS / 2; j++) {
                bool exists = key_of(j / 4 * 8 + j % 2) + key_of(2 * lane_in_quad()) < rest;
                UNROLL for (int slab = 0; slab < SLABS; slab++) {
                    if (!exists) scores[slab][j] = MINUS_INFINITY;
                }
            }
        }
        float factor = SCALES_LATE ? p.scale * LOG2_E : LOG2_E;
        UNROLL for (int i = 0; i < 2 * SLABS; i++) exponentiate<COLUMNS>(i, scores, factor);
        multiply_values<COLUMNS>(outputs, scores, k + KEY_BYTES);
    }

    // Writes the tile's first `rows` rows. Passing through the warp's own rows of `q` widens the stores.
    DEVICE void store(const Attention& p, int output_start, char* q, int rows) {
        int first = threadIdx.x / 32 * WARP_ROWS;
        auto staged = [=](int row, int vector) { return q + offset_in_tile(QUERIES, first + row, vector); };
        __syncwarp();
        UNROLL for (int i = 0; i < 2 * SLABS; i++) {
            float total = totals[i] + __shfl_xor_sync(~0u, totals[i], 1);
            total += __shfl_xor_sync(~0u, total, QUAD_HIGH_BIT);
            bool zeroed = p.zero_nan_rows && !(total > 0.0f);
            float factor = 1.0f / total;
            auto result = [=](float x) { return zeroed ? 0.0f : x * factor; };
            UNROLL for (int d = 0; d < DEPTH; d += 16) {
                const float* x = outputs[i / 2] + d / 2 + i % 2 * 2;
                float4 four = make_float4(result(x[0]), result(x[1]), result(x[4]), result(x[5]));
#if HALF
                ((u32*)staged(8 * i + quad(), d / 8))[lane_in_quad()] = pack_halves(four.x, four.y);
                ((u32*)staged(8 * i + quad(), d / 8 + 1))[lane_in_quad()] = pack_halves(four.z, four.w);
#else
                *(float4*)staged(8 * i + quad(), d / 4 + lane_in_quad()) = four;
#endif
            }
        }
        __syncwarp();
        UNROLL for (int start = 0; start < WARP_ROWS * ROW_VECTORS; start += 32) {
            u32 index = start + threadIdx.x % 32;
            int row = index / ROW_VECTORS, vector = index % ROW_VECTORS;
            int at = output_start + (first + row) * p.output_strides[2] + vector * VECTOR;
            if (first + row >= rows || vector * VECTOR >= p.value_depth) continue;
            if constexpr (OUTPUT_CODES == NO_CODES) {
                *(uint4*)(p.output + at) = *(const uint4*)staged(row, vector);
            } else {
                float x[VECTOR];
                load_vectors((const Element*)staged(row, vector), x);
                store_quantized((u8*)p.output + at, x, p.codes, true);
            }
        }
    }
};

// A block's queries.
struct Tile {
    int batch, head, key_head, first_query;

    DEVICE static Tile of(const Attention& p) {
        int batch = blockIdx.x;
        int query_tile = p.query_tiles.peel(batch);
        int head = p.heads.peel(batch);
        // Causal attention's last queries take the longest, so they start first.
        int first_query = (RANGED ? p.query_tiles.value - 1 - query_tile : query_tile) * QUERIES;
        return {batch, head, p.heads_per_key_head.quotient(head), first_query};
    }

    DEVICE int start(const int* strides, int head, int row) const {
        return batch * strides[0] + head * strides[1] + row * strides[2];
    }
};
