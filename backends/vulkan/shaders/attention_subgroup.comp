// Attention on KHR_cooperative_matrix. A subgroup takes MMA_M queries. Its scores pass through its own part of
// shared memory, where LANES threads share each row, since a matrix's layout in registers is unknown.

#define LANES (SUBGROUP / MMA_M)
#define ROW (int(gl_SubgroupInvocationID) % MMA_M)
#define LANE (int(gl_SubgroupInvocationID) / MMA_M)
#define QUERY (FIRST_QUERY + int(gl_SubgroupID) * MMA_M + ROW)
#define RUNS (KEYS / 8 / LANES)

#define K_PITCH (DEPTH / 8 + 1)
#define V_PITCH (WIDTH / 8 + 1)
#define SCORE_PITCH (KEYS / 4 + 1)
#define WEIGHT_PITCH (KEYS / 8 + 1)
#define DECAY_PITCH (MMA_N / 4 + 1)
#define RESULT_PITCH (WIDTH / 4 + 1)

#define V_START (KEYS * K_PITCH)
#define OWN_START (V_START + KEYS * V_PITCH + int(gl_SubgroupID) * OWN_VECTORS)
#define DECAY_START (OWN_START + MMA_M * WEIGHT_PITCH)

#define PASSES(features) ((KEYS * (features) / 8 + THREADS - 1) / THREADS)

// Runs `statement` for each vector of a tile of keys or values that this thread copies.
#define EACH_VECTOR(features, statement)                              \
    FOR(pass, PASSES(features)) {                                     \
        int row = (pass * THREADS + THREAD) / ((features) / 8);       \
        int column = (pass * THREADS + THREAD) % ((features) / 8);    \
        if (KEYS * (features) / 8 % THREADS == 0 || row < KEYS) statement; \
    }

// Tokens past the end repeat the last, and features past the end are zero.
#define TOKEN_VECTOR(name, start, token, tokens, column, features)                                         \
    (PADDED != 0 && (column) * 8 >= (features)                                                             \
        ? uvec4(0u)                                                                                        \
        : name##_vectors[(start) + min(token, (tokens) - 1) * (p.name.token_stride >> 3) + (column)])

// In vectors.
int k_start, v_start;

uvec4 next_k[PASSES(DEPTH)];
uvec4 next_v[PASSES(WIDTH)];
Left queries[DEPTH / MMA_K];
Total totals[WIDTH / MMA_N];
float greatest = -F32_INFINITY;
float sum = 0.0;

void fetch(int first) {
    EACH_VECTOR(DEPTH, next_k[pass] = TOKEN_VECTOR(k, k_start, first + row, p.keys, column, p.depth))
    EACH_VECTOR(WIDTH, next_v[pass] = TOKEN_VECTOR(v, v_start, first + row, p.keys, column, p.width))
}

void stash() {
    EACH_VECTOR(DEPTH, tile[row * K_PITCH + column] = next_k[pass])
    EACH_VECTOR(WIDTH, tile[V_START + row * V_PITCH + column] = next_v[pass])
}

void load_queries() {
    int start = head_start(p.q, HEAD) >> 3;
    FOR(pass, MMA_M * DEPTH / 8 / SUBGROUP) {
        int row = (pass * SUBGROUP + int(gl_SubgroupInvocationID)) / (DEPTH / 8);
        int column = (pass * SUBGROUP + int(gl_SubgroupInvocationID)) % (DEPTH / 8);
        int query = QUERY - ROW + row;
        tile[OWN_START + row * K_PITCH + column] = TOKEN_VECTOR(q, start, query, p.queries, column, p.depth);
    }
    SUBGROUP_BARRIER();
    FOR(d, DEPTH / MMA_K) coopMatLoad(queries[d], tile, OWN_START + d * MMA_K / 8, K_PITCH, ROW_MAJOR);
}

void store_products() {
    FOR(j, KEYS / MMA_N) {
        Total products = Total(0.0);
        FOR(d, DEPTH / MMA_K) {
            Right keys;
            coopMatLoad(keys, tile, j * MMA_N * K_PITCH + d * MMA_K / 8, K_PITCH, COLUMN_MAJOR);
            products = coopMatMulAdd(queries[d], keys, products);
        }
        coopMatStore(products, tile, OWN_START + j * MMA_N / 4, SCORE_PITCH, ROW_MAJOR);
    }
}

void load_masking(int key, out float masking[8]) {
#if !MASKED
    FOR(i, 8) masking[i] = 0.0;
#elif MASK_VECTORS
    unpack_vector(mask_vectors[mask_row(QUERY) + min(key, p.keys - 8) >> 3], masking);
#else
    FOR(i, 8) masking[i] = float(mask[mask_row(QUERY) + min(key + i, p.keys - 1) * p.mask_key]);
#endif
}

// Replaces the products with weights, and with the factor by which each row's totals decay.
void weigh(int first, ivec2 range) {
    float scores[RUNS][8];
    float peak = greatest;
    FOR(run, RUNS) {
        int key = (run * LANES + LANE) * 8;
        float masking[8];
        load_masking(first + key, masking);
        FOR(i, 8) scores[run][i] = -0.0;
        add_shared_floats(OWN_START + ROW * SCORE_PITCH + key / 4, scores[run]);
        FOR(i, 8) scores[run][i] = exponent_of(scores[run][i], masking[i]);
    }
    if (first + KEYS > range.y || (RANGED != 0 && first < range.x)) {
        FOR(run, RUNS) FOR(i, 8) {
            int key = first + (run * LANES + LANE) * 8 + i;
            if (key >= range.y || (RANGED != 0 && key < range.x)) scores[run][i] = -F32_INFINITY;
        }
    }
    FOR(run, RUNS) FOR(i, 8) peak = max(peak, scores[run][i]);
    UNROLL for (int other = MMA_M; other < SUBGROUP; other *= 2) peak = max(peak, SHUFFLE_XOR(peak, other));
    float decay = shifted(greatest, peak);
    greatest = peak;
    sum *= decay;
    SUBGROUP_BARRIER();
    FOR(run, RUNS) {
        FOR(i, 8) sum += scores[run][i] = shifted(scores[run][i], peak);
        tile[OWN_START + ROW * WEIGHT_PITCH + run * LANES + LANE] = pack_vector(scores[run]);
    }
    FOR(pass, (MMA_N / 4 + LANES - 1) / LANES) {
        int part = pass * LANES + LANE;
        if (part < MMA_N / 4) tile[DECAY_START + ROW * DECAY_PITCH + part] = uvec4(floatBitsToUint(decay));
    }
}

void add_values() {
    Total decay;
    coopMatLoad(decay, tile, DECAY_START, DECAY_PITCH, ROW_MAJOR);
    FOR(j, WIDTH / MMA_N) totals[j] *= decay;
    FOR(part, KEYS / MMA_K) {
        Left weights;
        coopMatLoad(weights, tile, OWN_START + part * MMA_K / 8, WEIGHT_PITCH, ROW_MAJOR);
        FOR(j, WIDTH / MMA_N) {
            Right values;
            coopMatLoad(values, tile, V_START + part * MMA_K * V_PITCH + j * MMA_N / 8, V_PITCH, ROW_MAJOR);
            totals[j] = coopMatMulAdd(weights, values, totals[j]);
        }
    }
}

void finish() {
    int start = int(gl_SubgroupID) * MMA_M * RESULT_PITCH;
    FOR(j, WIDTH / MMA_N) coopMatStore(totals[j], tile, start + j * MMA_N / 4, RESULT_PITCH, ROW_MAJOR);
    UNROLL for (int other = MMA_M; other < SUBGROUP; other *= 2) sum += SHUFFLE_XOR(sum, other);
    SUBGROUP_BARRIER();
    FOR(pass, (WIDTH / 8 + LANES - 1) / LANES) {
        int column = pass * LANES + LANE;
        if (QUERY < p.queries && column * 8 < p.width) {
            float values[8];
            FOR(i, 8) values[i] = -0.0;
            add_shared_floats(start + ROW * RESULT_PITCH + column * 2, values);
            FOR(i, 8) values[i] = averaged(values[i], sum);
            int at = head_start(p.result, HEAD) + QUERY * p.result.token_stride;
            result_vectors[(at >> 3) + column] = pack_vector(values);
        }
    }
}

void main() {
    k_start = head_start(p.k, KEY_HEAD) >> 3;
    v_start = head_start(p.v, KEY_HEAD) >> 3;
    ivec2 seen = keys_seen_from(FIRST_QUERY).xy, range = range_of(QUERY);
    fetch(seen.x);
    load_queries();
    FOR(j, WIDTH / MMA_N) totals[j] = Total(0.0);
#if SKIPS_IDLE_SUBGROUPS
    bool has_queries = QUERY - ROW < p.queries;
#else
    const bool has_queries = true;
#endif
    [[dont_unroll]] for (int first = seen.x; first < seen.y; first += KEYS) {
        stash();
        barrier();
        fetch(first + KEYS);
        if (has_queries) {
            store_products();
            SUBGROUP_BARRIER();
            weigh(first, range);
            SUBGROUP_BARRIER();
            add_values();
        }
        barrier();
    }
    // Without a key, nothing has yet kept the results from a neighbour's queries.
    if (RANGED != 0) barrier();
    finish();
}
