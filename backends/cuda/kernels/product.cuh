// What the product kernels share: the problem, and how the sums lie in registers.
//
//   sum[m][n] = sum over k of a[m][k] * b[n][k]
//
// `float_sums.cuh` and `quantized_sums.cuh` say what becomes of them.
// In a convolution m is an output pixel and k a (tap, channel) pair.
//
// LATE_RESIDUAL: there are registers to hold it, in vectors, until the sums are done.
// VECTOR_OUTPUT: rows of output, bias and residual are whole, aligned runs.
// RUN: the neighbouring columns that a thread holds: 8, or 16 if the output is codes.
// BIAS, RESIDUAL: there is one.
// SPLIT: the blocks of a cluster share one tile and each take a part of k.

#if QUANTIZED
struct Rescaling {
    const int* offsets;
    const float* scales;
    const int* borders;  // [border][batch][n]
    Codes rounding, residual, output;
    Divisor dilations[2];
    int spans[2];        // of a window, in pixels
    int most_missed[4];  // taps above, below, to the left and to the right of the image
    int unused;          // the host's words end where the structure does
};
#endif

struct Product {
#if QUANTIZED
    Rescaling rescaling;
#endif
    const Operand* a;
    const Operand* b;
    const Element* bias;
    const Element* residual;  // laid out as the output
    Element* output;

    Activation activate;
    int m, n, k;
    int a_pixel_stride, a_line_stride, a_image_stride;
    int b_row_stride, output_row_stride;
    int a_batch_stride, b_batch_stride, bias_batch_stride, output_batch_stride;

    int input_height, input_width;
    int stride_y, stride_x, dilation_y, dilation_x, pad_y, pad_x;
    Divisor output_height, output_width, taps_x, channels;
    int stride_z, dilation_z, pad_z;
    Divisor output_planes, taps_y;

    int k_blocks;
    Divisor blocks_per_tap;
    int tiles;
    Divisor fast_tiles;  // along the axis that consecutive tiles follow
    int rows_are_fast;
    int backwards;  // the last tile comes first
    int split_log2;
    int stages;
    int b_is_constant;
};

// The tile's coordinates, in tiles: x along n, y along m.
DEVICE int2 tile_position(const Product& p, int tile) {
    if (p.backwards) tile = p.tiles - 1 - tile;
    int fast = p.fast_tiles.peel(tile);
    return p.rows_are_fast ? make_int2(tile, fast) : make_int2(fast, tile);
}

// The blocks of k that part `part` of a split takes: from x up to y.
DEVICE int2 k_range(const Product& p, int part) {
    return make_int2(p.k_blocks * part >> p.split_log2, p.k_blocks * (part + 1) >> p.split_log2);
}

// Where an output pixel's window starts in the input.
struct Window {
    int image, y, x;

    DEVICE static Window of(const Product& p, int pixel) {
        int x = p.output_width.peel(pixel) * p.stride_x - p.pad_x;
        int y = p.output_height.peel(pixel) * p.stride_y - p.pad_y;
        return {pixel, y, x};
    }
};

// A thread's sums, in the tensor cores' layout: SLABS slabs of 16 rows,
// SLAB_STEP rows apart, by COLUMNS columns. Thanks to `interleaved` they form
// runs of RUN neighbouring columns, numbered by slab, then row, then column.
template <int SLAB_STEP>
struct Fragments {
    static constexpr int RUNS_PER_ROW = COLUMNS / (4 * RUN);
    static constexpr int RUNS = 2 * SLABS * RUNS_PER_ROW;

    Total values[SLABS][COLUMNS / 2];

    DEVICE Total& at(int run, int i) {
        int row = run / RUNS_PER_ROW;
        return values[row / 2][run % RUNS_PER_ROW * 2 * RUN + i / 2 * 4 + row % 2 * 2 + i % 2];
    }

    // Both are relative to the warp's corner.
    DEVICE static int row_of(int run) {
        int row = run / RUNS_PER_ROW;
        return row / 2 * SLAB_STEP + row % 2 * 8 + quad();
    }

    DEVICE static int column_of(int run) {
        return (run % RUNS_PER_ROW * 4 + lane_in_quad()) * RUN;
    }
};

#if SPLIT
DEVICE void store_run(const Product& p, int batch, int row, int column, Total (&x)[RUN]);

// Deals the tile's runs out among the cluster's blocks. Each adds up the
// parts that it is sent, in a fixed order, and stores them. `barrier`
// expects the whole inbox, which has room for the whole tile.
template <int WARPS, typename Sums, typename Corner>
DEVICE void reduce_and_store(const Product& p, Sums& sums, int batch, int part, const char* inbox,
                             u32 barrier, Corner corner_of_warp) {
    // A warp's run is quads of sums, each with one vector for every lane.
    constexpr int QUAD_BYTES = 32 * 16, RUN_BYTES = RUN / 4 * QUAD_BYTES, RUNS = Sums::RUNS;
    int warp = threadIdx.x / 32;
    int parts = 1 << p.split_log2;
    inbox += threadIdx.x % 32 * 16;

    UNROLL for (int run = 0; run < RUNS; run++) {
        int index = warp * RUNS + run;
        int owner = index & (parts - 1);
        u32 to = in_block(shared_address(inbox) + (index - owner + part) * RUN_BYTES, owner);
        Total x[RUN];
        sums.total(run, x);
        UNROLL for (int i = 0; i < RUN / 4; i++) send_words(to + i * QUAD_BYTES, x + 4 * i, in_block(barrier, owner));
    }

    barrier_wait(barrier, 0);
    for (int first = warp * parts; first < WARPS * RUNS; first += WARPS * parts) {
        Total x[RUN] = {};
        _Pragma("unroll 2") for (int from = 0; from < parts; from++) {
            UNROLL for (int i = 0; i < RUN / 4; i++) {
                uint4 sent = *(const uint4*)(inbox + (first + from) * RUN_BYTES + i * QUAD_BYTES);
                UNROLL for (int j = 0; j < 4; j++) x[4 * i + j] += ((const Total*)&sent)[j];
            }
        }
        int run = (first + part) % RUNS;
        int2 corner = corner_of_warp((first + part) / RUNS);
        store_run(p, batch, corner.y + Sums::row_of(run), corner.x + Sums::column_of(run), x);
    }
}
#endif

DEVICE void prefetch_line(const void* at) { asm volatile("prefetch.global.L2 [%0];" :: "l"(at)); }

// These vectors are cold in the cache, and asking for them early is harmless even if they are not ready.
DEVICE void prefetch_columns(const Product& p, int first_column, int columns) {
    int column = first_column + threadIdx.x * (QUANTIZED ? 8 : 16);
    if (column >= min(first_column + columns, p.n)) return;
    if (BIAS) prefetch_line(p.bias + column);
#if QUANTIZED
    prefetch_line(p.rescaling.scales + column);
    if (!FP8) prefetch_line(p.rescaling.offsets + column);
#endif
}
