// Attention in one kernel, for sm_80 and later. All of a block's warps copy each block of keys, and so keep in step.

// Copies ROWS rows into shared memory, with zeros past `rows` and `depth`.
template <int ROWS, bool ARE_KEYS>
DEVICE void fetch_rows(char* to, const Element* from, int stride, int rows, int depth) {
    constexpr int COUNT = ROWS * ROW_VECTORS;
    UNROLL for (int first = 0; first < COUNT; first += 32 * WARPS) {
        u32 index = first + threadIdx.x % (32 * WARPS);
        int row = index / ROW_VECTORS, vector = index % ROW_VECTORS;
        int source = ARE_KEYS ? key_of(row) : row;
        if (COUNT % (32 * WARPS) == 0 || index < COUNT) {
            copy_async(shared_address(to) + offset_in_tile(ROWS, row, vector),
                       from + (source * stride + vector * VECTOR), source < rows && vector * VECTOR < depth);
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS)
attention(const __grid_constant__ Attention p) {
    extern __shared__ __align__(1024) char shared[];
    release_next_kernel();

    const Tile tile = Tile::of(p);
    int head = tile.head, key_head = tile.key_head, first_query = tile.first_query;
    int first_key = 0, end = p.keys;
    auto stage_of = [&](u32 key) { return shared + Q_BYTES + key / KEYS % STAGES * 2 * KEY_BYTES; };
    auto fetch_block = [&](int key) {
        if (int rest = end - key; rest > 0) {
            const Element* k = p.k + tile.start(p.k_strides, key_head, key);
            const Element* v = p.v + tile.start(p.v_strides, key_head, key);
            fetch_rows<KEYS, true>(stage_of(key), k, p.k_strides[2], rest, p.depth);
            fetch_rows<KEYS, true>(stage_of(key) + KEY_BYTES, v, p.v_strides[2], rest, p.value_depth);
        }
        commit_copies();
    };

    Rows rows;
    // The shuffle shows the compiler that a warp branches as one.
    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    int queries = p.queries - first_query;
    bool has_work = (WARPGROUPS ? warp / 4 * 4 : warp) * WARP_ROWS < queries;

    await_inputs();
    const Element* q = p.q + tile.start(p.q_strides, head, first_query);
    fetch_rows<QUERIES, false>(shared, q, p.q_strides[2], queries, p.depth);
    if constexpr (RANGED) {
        auto range_of = [&](int row) {
            return p.ranges[tile.batch * p.range_strides[0] + min(first_query + row, p.queries - 1) * p.range_strides[1]];
        };
        UNROLL for (int i = 0; i < 2 * SLABS; i++) rows.ranges[i] = range_of(warp * WARP_ROWS + 8 * i + quad());
        int2 seen = make_int2(p.keys - 1, 0);
        UNROLL for (int row = 0; row < QUERIES; row += 32) {
            int2 range = range_of(row + threadIdx.x % 32);
            seen = make_int2(min(seen.x, range.x), max(seen.y, range.y));
        }
        // There is always one block, whose barrier the copy of the queries needs.
        first_key = __reduce_min_sync(~0u, seen.x) / KEYS * KEYS;
        end = max(__reduce_max_sync(~0u, seen.y), first_key + 1);
    }
    UNROLL for (int i = 0; i < 2 * SLABS && SINKS; i++) {
        rows.maxima[i] = widen(p.sinks[head * p.sink_stride]);
        rows.totals[i] = lane_in_quad() == 0 ? 1.0f : 0.0f;
    }
    _Pragma("unroll 1") for (int stage = 0; stage < STAGES - 1; stage++) fetch_block(first_key + stage * KEYS);

    _Pragma("unroll 1") for (int key = first_key; key < end; key += KEYS) {
        const Element* mask = p.mask + tile.start(p.mask_strides, head, 0);
        if (MASKED && p.mask_is_vectors) {
            rows.mask.load<true>(p, mask, first_query + warp * WARP_ROWS, key);
        } else if (MASKED) {
            rows.mask.load<false>(p, mask, first_query + warp * WARP_ROWS, key);
        }
        await_copies<STAGES - 2>();
        if constexpr (WARPGROUPS) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        fetch_block(key + (STAGES - 1) * KEYS);
        if (has_work) rows.attend(p, shared, stage_of(key), key, end - key);
    }
    rows.store(p, tile.start(p.output_strides, head, first_query), shared, queries);
}
