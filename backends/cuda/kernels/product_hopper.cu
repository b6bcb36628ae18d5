// MatMul and convolution in 16 or 8 bits on Hopper.
//
// Two producer threads, one for each operand, keep a ring of shared-memory stages
// full through the tensor copy engine, which also gathers a convolution's windows.
// Up to three consumer warpgroups multiply them. Blocks are persistent: each takes
// every gridDim.x-th tile.
//
// SLABS, COLUMNS: a warpgroup's share is (64 * SLABS) x COLUMNS.
// GROUPS: consumer warpgroups.
// ALTERNATE: two groups take whole tiles in turn, so that one multiplies while
//            the other stores. Otherwise they share a tile, one above the other.
// PAIRED: two blocks work on neighbouring rows and each fetch half of b for both.
// ROW_BYTES: of a block of k, 128 or 64.
// STAGES_COLUMNS: the scales and offsets of all columns are copied to shared memory.
// WINDOWED: a is gathered from an image, which with VOLUME has a third axis.

constexpr int SHARERS = ALTERNATE ? 1 : GROUPS;
constexpr int GROUP_ROWS = 64 * SLABS;
constexpr int TILE_ROWS = GROUP_ROWS * SHARERS;
constexpr int BLOCK_K = ROW_BYTES / sizeof(Operand);
constexpr int A_BYTES = TILE_ROWS * ROW_BYTES;
constexpr int B_BYTES = COLUMNS * ROW_BYTES;
constexpr int STAGE_BYTES = A_BYTES + B_BYTES;
constexpr int PAIR = PAIRED ? 2 : 1;
constexpr int CONSUMER_WARPS = 4 * GROUPS;

// Wide tiles need the producers' registers, and only a whole warpgroup can give them up.
constexpr bool TRADES_REGISTERS = THREADS == 384;

typedef Sums<64> GroupSums;

// Shared memory: the stages, a split's inbox or the staged columns, then the barriers.
struct Ring {
    u32 stages_base, barriers;
    int stages, stage;
    u32 parity;

    DEVICE u32 a() const { return stages_base + stage * STAGE_BYTES; }
    DEVICE u32 b() const { return a() + A_BYTES; }
    DEVICE u32 full() const { return barriers + 16 * stage; }
    DEVICE u32 empty() const { return full() + 8; }
    DEVICE u32 inbox_full() const { return barriers + 16 * stages; }

    DEVICE void advance() {
        if (++stage == stages) {
            stage = 0;
            parity ^= 1;
        }
    }

    DEVICE void skip(int count) {
        stage += count;
        parity ^= stage / stages & 1;
        stage %= stages;
    }
};

// This block's tiles, and its part of each.
struct Schedule {
    int first, step, rank;
    int2 k;

    DEVICE static Schedule of(const Product& p) {
        int cluster_log2 = SPLIT ? p.split_log2 : PAIRED;
        int rank = blockIdx.x & ((1 << cluster_log2) - 1);
        int2 k = SPLIT ? k_range(p, rank) : make_int2(0, p.k_blocks);
        return {(int)blockIdx.x >> cluster_log2, (int)gridDim.x >> cluster_log2, rank, k};
    }

    DEVICE int2 corner(const Product& p, int tile) const {
        int2 at = tile_position(p, tile);
        return make_int2(at.x * COLUMNS, (PAIRED ? 2 * at.y + rank : at.y) * TILE_ROWS);
    }
};

// A block of k, as a tap and its first channel. A tap's last block may run past
// the channels, where the copy engine fills a with zeros.
struct Depth {
    int channel, tap_x, tap_y, in_b;

    DEVICE static Depth of(const Product& p, int block) {
        if (!WINDOWED) return {block * BLOCK_K, 0, 0, block * BLOCK_K};
        int channel = p.blocks_per_tap.peel(block) * BLOCK_K;
        int in_b = block * p.channels.value + channel;
        int tap_x = p.taps_x.peel(block);
        return {channel, tap_x, block, in_b};
    }
};

DEVICE void produce_a(const Product& p, const TensorMap& map, Ring ring) {
    Schedule schedule = Schedule::of(p);
    _Pragma("unroll 1") for (int tile = schedule.first; tile < p.tiles; tile += schedule.step) {
        int row = schedule.corner(p, tile).y;
        Window window = Window::of(p, row);
        if (tile == schedule.first) await_inputs();
        _Pragma("unroll 1") for (int block = schedule.k.x; block < schedule.k.y; block++) {
            Depth depth = Depth::of(p, block);
            barrier_wait(ring.empty(), ring.parity ^ 1);
            if constexpr (VOLUME) {
                int volume = window.image, tap_z = depth.tap_y;
                int z = p.output_planes.peel(volume) * p.stride_z - p.pad_z;
                u16 dx = depth.tap_x * p.dilation_x, dy = p.taps_y.peel(tap_z) * p.dilation_y;
                u16 dz = tap_z * p.dilation_z;
                asm volatile(TENSOR_COPY("5d", ".im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};"
                             :: "r"(ring.a()), "l"(&map), "r"(ring.full()), "r"(depth.channel),
                                "r"(window.x), "r"(window.y), "r"(z), "r"(volume), "h"(dx), "h"(dy), "h"(dz)
                             : "memory");
            } else if constexpr (WINDOWED) {
                u16 dx = depth.tap_x * p.dilation_x, dy = depth.tap_y * p.dilation_y;
                asm volatile(TENSOR_COPY("4d", ".im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                             :: "r"(ring.a()), "l"(&map), "r"(ring.full()), "r"(depth.channel),
                                "r"(window.x), "r"(window.y), "r"(window.image), "h"(dx), "h"(dy)
                             : "memory");
            } else {
                asm volatile(TENSOR_COPY("2d", "") " [%0], [%1, {%3, %4}], [%2];"
                             :: "r"(ring.a()), "l"(&map), "r"(ring.full()), "r"(depth.channel), "r"(row)
                             : "memory");
            }
            ring.advance();
        }
    }
}

// Weights do not depend on the kernels before, so they fill the ring while those
// finish. The map's three middle axes deliver each 4 * RUN rows `interleaved`.
DEVICE void produce_b(const Product& p, const TensorMap& map, Ring ring) {
    Schedule schedule = Schedule::of(p);
    int skipped = PAIRED ? schedule.rank * COLUMNS / 2 : 0;
    if (!p.b_is_constant) await_inputs();
    _Pragma("unroll 1") for (int tile = schedule.first; tile < p.tiles; tile += schedule.step) {
        int group = (schedule.corner(p, tile).x + skipped) / (4 * RUN);
        _Pragma("unroll 1") for (int block = schedule.k.x; block < schedule.k.y; block++) {
            int k = Depth::of(p, block).in_b;
            u32 to = ring.b() + skipped * ROW_BYTES;
            barrier_wait(ring.empty(), ring.parity ^ 1);
            barrier_expect(ring.full(), STAGE_BYTES);
            if constexpr (PAIRED) {
                asm volatile(TENSOR_COPY("5d", "") ".multicast::cluster [%0], [%1, {%3, 0, 0, 0, %4}], [%2], %5;"
                             :: "r"(to), "l"(&map), "r"(ring.full()), "r"(k), "r"(group), "h"((u16)3)
                             : "memory");
            } else {
                asm volatile(TENSOR_COPY("5d", "") " [%0], [%1, {%3, 0, 0, 0, %4}], [%2];"
                             :: "r"(to), "l"(&map), "r"(ring.full()), "r"(k), "r"(group)
                             : "memory");
            }
            ring.advance();
        }
    }

    // A block must outlive its partner's arrivals on its barriers, so it waits for them.
    // A relaxed cluster barrier would not do: it does not order them before itself.
    _Pragma("unroll 1") for (int stage = 0; PAIRED && stage < ring.stages; stage++) {
        barrier_wait(ring.empty(), ring.parity ^ 1);
        ring.advance();
    }
}

// Starts to multiply a stage, into `values` as they are or, if it RESTARTS, into zeros.
template <bool RESTARTS>
DEVICE void multiply_stage(Total (&values)[SLABS][COLUMNS / 2], const Ring& ring, int first_row) {
    u64 a = tile_descriptor<ROW_BYTES>(ring.a() + first_row * ROW_BYTES);
    u64 b = tile_descriptor<ROW_BYTES>(ring.b());
    barrier_wait(ring.full(), ring.parity);
    wgmma_begin();
    UNROLL for (int k = 0; k < ROW_BYTES; k += 32) {
        UNROLL for (int slab = 0; slab < SLABS; slab++) {
            u64 rows = a + (slab * 64 * ROW_BYTES + k) / 16;
            if (RESTARTS && k == 0) {
                wgmma<COLUMNS, false>(values[slab], rows, b);
            } else {
                wgmma<COLUMNS>(values[slab], rows, b + k / 16);
            }
        }
    }
    wgmma_commit();
}

// Multiplies a tile's stages, and gives the barrier of the last, which the products may still be reading.
DEVICE u32 multiply_stages(GroupSums& sums, Ring& ring, int first_row, int blocks) {
    u32 in_use = 0;
    int block = 0;
    _Pragma("unroll 1") do {
        if constexpr (FP8) {
            // The tensor cores keep only 14 bits of a sum of 8-bit floats, so each stage's is added in f32.
            Total partial[SLABS][COLUMNS / 2];
            if (block > 0) free_stage<PAIRED>(in_use);
            multiply_stage<true>(partial, ring, first_row);
            wgmma_wait<0>();
            UNROLL for (int slab = 0; slab < SLABS; slab++) {
                pin_registers<COLUMNS / 2>(partial[slab]);
                UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums.values[slab][i] += partial[slab][i];
            }
        } else {
            multiply_stage<false>(sums.values, ring, first_row);
            wgmma_wait<1>();
            if (block > 0) free_stage<PAIRED>(in_use);
        }
        in_use = ring.empty();
        ring.advance();
    } while (++block < blocks);
    return in_use;
}

// The problem with its scales and offsets in shared memory. Every tile reads them, and the results and the residual
// would keep driving them out of L1.
DEVICE Product with_staged_columns(const Product& p, char* room) {
    Product staged = p;
#if STAGES_COLUMNS
    float* scales = (float*)room;
    int* offsets = (int*)room + p.n;
    for (int column = 4 * threadIdx.x; column < p.n; column += 4 * 32 * CONSUMER_WARPS) {
        *(float4*)(scales + column) = *(const float4*)(p.rescaling.scales + column);
        if (!FP8) *(int4*)(offsets + column) = *(const int4*)(p.rescaling.offsets + column);
    }
    asm volatile("bar.sync 3, %0;" :: "n"(32 * CONSUMER_WARPS) : "memory");
    staged.rescaling.scales = scales;
    staged.rescaling.offsets = offsets;
#endif
    return staged;
}

// A short sum doesn't hide the loads of its residual, so a warpgroup asks for that of its next tile.
DEVICE void prefetch_residual(const Product& p, int2 corner) {
#if QUANTIZED && RESIDUAL
    constexpr int BYTES = RESIDUAL_CODES == NO_CODES ? sizeof(Element) : 1, LINES = (COLUMNS * BYTES + 127) / 128;
    UNROLL for (int first = 0; first < GROUP_ROWS * LINES; first += 128) {
        int i = min(first + (int)threadIdx.x % 128, GROUP_ROWS * LINES - 1);
        int row = min(corner.y + i / LINES, p.m - 1), column = min(corner.x + i % LINES * 128 / BYTES, p.n - 1);
        prefetch_line((const u8*)p.residual + (u64)(row * p.output_row_stride + column) * BYTES);
    }
#endif
}

DEVICE void consume(const Product& given, Ring ring, int warp, char* inbox) {
    Schedule schedule = Schedule::of(given);
    int group = warp / 4;
    int blocks = schedule.k.y - schedule.k.x;
    int first_row = ALTERNATE ? 0 : group * GROUP_ROWS;
    int tile = schedule.first + (ALTERNATE ? group * schedule.step : 0);
    if (ALTERNATE && group == 1) ring.skip(blocks);

    prefetch_columns(given, schedule.corner(given, schedule.first).x, COLUMNS);
    await_inputs();
    const Product p = with_staged_columns(given, inbox);

    for (int step = (ALTERNATE ? 2 : 1) * schedule.step; tile < p.tiles; tile += step) {
        int2 corner = schedule.corner(p, tile);
        auto corner_of_warp = [=](int warp) {
            return make_int2(corner.x, corner.y + warp / 4 % SHARERS * GROUP_ROWS + warp % 4 * 16);
        };

        GroupSums sums;
        sums.start(p, 0, corner_of_warp(warp), !SPLIT || schedule.rank == 0);
        UNROLL for (int slab = 0; slab < SLABS; slab++) pin_registers<COLUMNS / 2>(sums.values[slab]);
        if (tile + step < p.tiles) {
            int2 next = schedule.corner(p, tile + step);
            prefetch_residual(p, make_int2(next.x, next.y + first_row));
        }

        if (ALTERNATE && tile != schedule.first) {
            asm volatile("bar.sync %0, 256;" :: "r"(1 + group) : "memory");
        }
        u32 in_use = multiply_stages(sums, ring, first_row, blocks);
        if (ALTERNATE && tile + schedule.step < p.tiles) {
            asm volatile("bar.arrive %0, 256;" :: "r"(2 - group) : "memory");
        }
        wgmma_wait<0>();
        UNROLL for (int slab = 0; slab < SLABS; slab++) pin_registers<COLUMNS / 2>(sums.values[slab]);
        free_stage<PAIRED>(in_use);
        if (ALTERNATE) ring.skip(blocks);

#if SPLIT
        cluster_wait();
        reduce_and_store<CONSUMER_WARPS>(p, sums, 0, schedule.rank, inbox, ring.inbox_full(), corner_of_warp);
        return;
#else
        sums.store(p, 0, corner_of_warp(warp));
#endif
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
ENTRY_POINT(const __grid_constant__ Product p, const __grid_constant__ TensorMap a_map,
               const __grid_constant__ TensorMap b_map) {
    extern __shared__ __align__(1024) char shared[];
    constexpr int INBOX_BYTES = SPLIT ? TILE_ROWS * COLUMNS * sizeof(Total) : 0;
    char* inbox = shared + p.stages * STAGE_BYTES;
    Ring ring = {shared_address(shared), shared_address(inbox + INBOX_BYTES + (STAGES_COLUMNS ? 8 * p.n : 0)), p.stages, 0, 0};

    // The shuffle shows the compiler that the whole warp takes the same role.
    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

    release_next_kernel();
    if (warp >= CONSUMER_WARPS && elected()) {
        asm volatile("prefetch.tensormap [%0];" :: "l"(warp == CONSUMER_WARPS ? &a_map : &b_map));
    }
    if (warp == 0) {
        Ring own = ring;
        own.stage = threadIdx.x;
        if (own.stage < p.stages) {
            barrier_init(own.full(), 1);
            barrier_init(own.empty(), 4 * SHARERS * PAIR);
        }
        if (SPLIT && threadIdx.x == 0) barrier_init(ring.inbox_full(), 1);
        publish_barriers();
    }
    __syncthreads();
    if (SPLIT && threadIdx.x == 0) barrier_expect(ring.inbox_full(), INBOX_BYTES);
    if (SPLIT || PAIRED) cluster_arrive();
    if (PAIRED) cluster_wait();

    if (warp >= CONSUMER_WARPS) {
        if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp == CONSUMER_WARPS && elected()) produce_a(p, a_map, ring);
        if (warp == CONSUMER_WARPS + 1 && elected()) produce_b(p, b_map, ring);
    } else {
        if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume(p, ring, warp, inbox);
    }
}
