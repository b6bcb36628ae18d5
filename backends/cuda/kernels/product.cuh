// What the product kernels share: the problem, and everything that happens to
// the sums before and after the main loop.
//
//   output[m][n] = activate(sum over k of a[m][k] * b[n][k] + bias[n] + residual[m][n])
//
// In a convolution m is an output pixel and k a (tap, channel) pair.
//
// LATE_RESIDUAL: there are registers to hold it (f16, in vectors) until the sums are done.
// VECTOR_OUTPUT: rows of output, bias and residual are whole, aligned runs of eight.
// BIAS, RESIDUAL: there is one.
// SPLIT: the blocks of a cluster share one tile and each take a part of k.

struct Product {
    const Element* a;
    const Element* b;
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

// Eight columns of a row. Those past the end repeat others and are never stored.
DEVICE void load_run(const Product& p, const Element* row, int column, float (&x)[8]) {
#if VECTOR_OUTPUT
    load_vectors(row + min(column, p.n - 8), x);
#else
    UNROLL for (int i = 0; i < 8; i++) x[i] = widen(row[min(column + i, p.n - 1)]);
#endif
}

DEVICE void store_run(const Product& p, int batch, int row, int column, float (&x)[8]) {
    UNROLL for (int i = 0; i < 8; i++) x[i] = p.activate(x[i]);
    Element* to = p.output + (batch * p.output_batch_stride + row * p.output_row_stride + column);
#if VECTOR_OUTPUT
    store_vectors(to, x, row < p.m && column < p.n);
#else
    UNROLL for (int i = 0; i < 8; i++) {
        if (row < p.m && column + i < p.n) to[i] = narrow(x[i]);
    }
#endif
}

// A thread's sums, in the tensor cores' layout: SLABS slabs of 16 rows,
// SLAB_STEP rows apart, by COLUMNS columns. Thanks to `interleaved` they form
// runs of eight neighbouring columns, numbered by slab, then row, then column.
template <int SLAB_STEP>
struct Sums {
    static constexpr int RUNS_PER_ROW = COLUMNS / 32;
    static constexpr int RUNS = 2 * SLABS * RUNS_PER_ROW;

    float values[SLABS][COLUMNS / 2];
    uint4 late_residual[RUNS];

    DEVICE float& at(int run, int i) {
        int row = run / RUNS_PER_ROW;
        return values[row / 2][run % RUNS_PER_ROW * 16 + i / 2 * 4 + row % 2 * 2 + i % 2];
    }

    // Both are relative to the warp's corner.
    DEVICE static int row_of(int run) {
        int row = run / RUNS_PER_ROW;
        return row / 2 * SLAB_STEP + row % 2 * 8 + quad();
    }

    DEVICE static int column_of(int run) {
        return run % RUNS_PER_ROW * 32 + lane_in_quad() * 8;
    }

    // In f16 the sums start from the bias and residual, whose loads then overlap those of
    // the operands. In f32 that would show: every term would be rounded to their scale.
    DEVICE void start(const Product& p, int batch, int2 corner, bool with_addends) {
        UNROLL for (int run = 0; run < RUNS; run++) {
            // Adding to minus zero changes nothing, so the compiler drops the addition.
            UNROLL for (int i = 0; i < 8; i++) at(run, i) = HALF && (BIAS || RESIDUAL) ? -0.0f : 0.0f;
            late_residual[run] = make_uint4(0, 0, 0, 0);
        }
        if (HALF && with_addends) add_addends(p, batch, corner);
    }

    DEVICE void end(const Product& p, int batch, int2 corner, bool with_addends) {
        if (!HALF && with_addends) add_addends(p, batch, corner);
    }

    DEVICE void add_addends(const Product& p, int batch, int2 corner) {
        float biases[RUNS_PER_ROW][8];
        UNROLL for (int group = 0; group < RUNS_PER_ROW && BIAS; group++) {
            load_run(p, p.bias + batch * p.bias_batch_stride, corner.x + column_of(group), biases[group]);
        }
        UNROLL for (int run = 0; run < RUNS; run++) {
            int row = min(corner.y + row_of(run), p.m - 1), column = corner.x + column_of(run);
            const Element* residual = p.residual + (batch * p.output_batch_stride + row * p.output_row_stride);
            float x[8];
            if (RESIDUAL && !LATE_RESIDUAL) load_run(p, residual, column, x);
            if (LATE_RESIDUAL) late_residual[run] = *(const uint4*)(residual + min(column, p.n - 8));
            UNROLL for (int i = 0; i < 8; i++) {
                if (BIAS) at(run, i) += biases[run % RUNS_PER_ROW][i];
                if (RESIDUAL && !LATE_RESIDUAL) at(run, i) += x[i];
            }
        }
    }

    DEVICE void total(int run, float (&x)[8]) {
        if (LATE_RESIDUAL) load_vectors((const Element*)&late_residual[run], x);
        UNROLL for (int i = 0; i < 8; i++) x[i] = LATE_RESIDUAL ? x[i] + at(run, i) : at(run, i);
    }

    DEVICE void store(const Product& p, int batch, int2 corner) {
        UNROLL for (int run = 0; run < RUNS; run++) {
            float x[8];
            total(run, x);
            store_run(p, batch, corner.y + row_of(run), corner.x + column_of(run), x);
        }
    }

#if SPLIT
    // A warp's run: 32 lanes of eight floats.
    static constexpr int RUN_BYTES = 1024;

    // Deals the tile's runs out among the cluster's blocks. Each adds up the
    // parts that it is sent, in a fixed order, and stores them. `barrier`
    // expects the whole inbox: WARPS * RUNS * RUN_BYTES.
    template <int WARPS, typename Corner>
    DEVICE void reduce_and_store(const Product& p, int batch, int part, const char* inbox,
                                 u32 barrier, Corner corner_of_warp) {
        int warp = threadIdx.x / 32;
        int parts = 1 << p.split_log2;
        inbox += threadIdx.x % 32 * 16;

        UNROLL for (int run = 0; run < RUNS; run++) {
            int index = warp * RUNS + run;
            int owner = index & (parts - 1);
            u32 to = in_block(shared_address(inbox) + (index - owner + part) * RUN_BYTES, owner);
            float x[8];
            total(run, x);
            send_floats(to, x, in_block(barrier, owner));
            send_floats(to + RUN_BYTES / 2, x + 4, in_block(barrier, owner));
        }

        barrier_wait(barrier, 0);
        for (int first = warp * parts; first < WARPS * RUNS; first += WARPS * parts) {
            float x[8] = {};
            _Pragma("unroll 2") for (int from = 0; from < parts; from++) {
                UNROLL for (int half = 0; half < 2; half++) {
                    const char* sent = inbox + (first + from) * RUN_BYTES + half * RUN_BYTES / 2;
                    float4 four = *(const float4*)sent;
                    x[4 * half + 0] += four.x;
                    x[4 * half + 1] += four.y;
                    x[4 * half + 2] += four.z;
                    x[4 * half + 3] += four.w;
                }
            }
            int run = (first + part) % RUNS;
            int2 corner = corner_of_warp((first + part) / RUNS);
            store_run(p, batch, corner.y + row_of(run), corner.x + column_of(run), x);
        }
    }
#endif
};

// The bias is cold in the cache, and asking for it early is harmless even if it is not ready.
DEVICE void prefetch_bias(const Product& p, int first_column, int columns) {
    int column = first_column + threadIdx.x * 16;
    if (BIAS && column < min(first_column + columns, p.n)) {
        asm volatile("prefetch.global.L2 [%0];" :: "l"(p.bias + column));
    }
}
