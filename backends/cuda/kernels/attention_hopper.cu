// Attention in 16 bits with no mask, on Hopper.
//
// One thread has the tensor copy engine fetch each block of keys and values. The warpgroups wait only for those, so they
// drift apart, and one's exponentials overlap another's products.

// How many blocks are asked for ahead. With stages to spare, the first warpgroup need not wait for the slowest.
constexpr int AHEAD = STAGES > 3 ? STAGES - 2 : STAGES - 1;

// A map's axes are features, tokens, heads and the batch. It gives zeros past the end of each.
DEVICE void fetch_tile(u32 to, int rows, const TensorMap& map, int token, int head, int batch, u32 barrier) {
    UNROLL for (int panel = 0; panel < ROW_BYTES / 128; panel++) {
        asm volatile(TENSOR_COPY("4d", "") " [%0], [%1, {%3, %4, %5, %6}], [%2];"
                     :: "r"(to + panel * rows * 128), "l"(&map), "r"(barrier), "r"(64 * panel), "r"(token), "r"(head),
                        "r"(batch)
                     : "memory");
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS)
attention_hopper(const __grid_constant__ Attention p, const __grid_constant__ TensorMap q_map,
                 const __grid_constant__ TensorMap k_map, const __grid_constant__ TensorMap v_map) {
    // The queries, as many stages as there are blocks to fill, and two barriers for each.
    extern __shared__ __align__(1024) char shared[];
    release_next_kernel();
    const Tile tile = Tile::of(p);
    int blocks = (p.keys + KEYS - 1) / KEYS;
    auto stage_of = [&](u32 block) { return shared + Q_BYTES + block % STAGES * 2 * KEY_BYTES; };
    u32 barriers = shared_address(shared) + Q_BYTES + min(blocks, STAGES) * 2 * KEY_BYTES;
    auto full = [=](u32 block) { return barriers + block % STAGES * 16; };
    auto empty = [=](u32 block) { return full(block) + 8; };

    auto fetch_block = [&](u32 block) {
        if (block >= blocks) return;
        if (block >= STAGES) barrier_wait(empty(block), (block / STAGES - 1) % 2);
        barrier_expect(full(block), 2 * KEY_BYTES + (block == 0 ? Q_BYTES : 0));
        if (block == 0) fetch_tile(shared_address(shared), QUERIES, q_map, tile.first_query, tile.head, tile.batch, full(0));
        u32 keys = shared_address(stage_of(block));
        fetch_tile(keys, KEYS, k_map, block * KEYS, tile.key_head, tile.batch, full(block));
        fetch_tile(keys + KEY_BYTES, KEYS, v_map, block * KEYS, tile.key_head, tile.batch, full(block));
    };

    // The shuffle shows the compiler that a warp branches as one.
    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x < STAGES) {
        barrier_init(full(threadIdx.x), 1);
        barrier_init(empty(threadIdx.x), WARPS);
        publish_barriers();
    }
    __syncthreads();
    await_inputs();
    if (warp == 0 && elected()) {
        _Pragma("unroll 1") for (int block = 0; block < AHEAD; block++) fetch_block(block);
    }

    Rows rows;
    int queries = p.queries - tile.first_query;
    bool has_work = warp / 4 * 4 * WARP_ROWS < queries;
    _Pragma("unroll 1") for (u32 block = 0; block < blocks; block++) {
        if (warp == 0 && elected()) fetch_block(block + AHEAD);
        __syncwarp();
        barrier_wait(full(block), block / STAGES % 2);
        if (has_work) rows.attend(p, shared, stage_of(block), block * KEYS, p.keys - block * KEYS);
        free_stage<false>(empty(block));
    }
    rows.store(p, tile.start(p.output_strides, tile.head, tile.first_query), shared, queries);
}
