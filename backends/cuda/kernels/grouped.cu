// Convolution in 16 bits whose groups have too few channels and filters to fill a product's tile.
//
// A block takes a patch of output pixels and WARPS neighbouring groups, and reads the pixels under the patch into shared
// memory once. Each warp keeps one group's filters in registers. No group's sum has a term from another, not even a zero.
//
// CHANNELS, FILTERS: of a group; multiples of four.
// TAPS_Y, TAPS_X: the window.

// A lane supplies four channels of one tap to each product: a unit.
constexpr int UNITS_PER_TAP = CHANNELS / 4;
constexpr int UNITS = TAPS_Y * TAPS_X * UNITS_PER_TAP;
constexpr int STEPS = (UNITS + 3) / 4;
constexpr int TILES = (FILTERS + 7) / 8;

constexpr int INPUT_VECTORS = WARPS * CHANNELS / 8;
constexpr int OUTPUT_UNITS = WARPS * FILTERS / 4;

struct Patches {
    int groups, height, span_y;
    Divisor width, span_x;  // the spans are those of the input under a patch
    Divisor across, down;   // patches in an image
};

// INPUT_PITCH, OUTPUT_PITCH: the bytes from pixel to pixel in shared memory.
DEVICE void fetch_patch(const Product& p, const Patches& patches, int image, int top, int left, u32 shared) {
    int vectors = patches.span_y * patches.span_x.value * INPUT_VECTORS;
    for (int index = threadIdx.x; index < vectors; index += 32 * WARPS) {
        int pixel = index / INPUT_VECTORS, vector = index % INPUT_VECTORS;
        int y = pixel;
        int x = patches.span_x.peel(y) + left * p.stride_x - p.pad_x;
        y += top * p.stride_y - p.pad_y;
        int channel = blockIdx.y * WARPS * CHANNELS + 8 * vector;
        bool present = (u32)y < p.input_height && (u32)x < p.input_width && channel < patches.groups * CHANNELS;
        int at = image * p.a_image_stride + y * p.a_line_stride + x * p.a_pixel_stride + channel;
        copy_async(shared + pixel * INPUT_PITCH + 16 * vector, p.a + at, present);
    }
    commit_copies();
}

DEVICE void store_patch(const Product& p, const Patches& patches, int image, int top, int left, const char* results) {
    int units = patches.height * patches.width.value * OUTPUT_UNITS;
    for (int index = threadIdx.x; index < units; index += 32 * WARPS) {
        int pixel = index / OUTPUT_UNITS, unit = index % OUTPUT_UNITS;
        int y = pixel;
        int x = patches.width.peel(y) + left;
        y += top;
        int filter = blockIdx.y * WARPS * FILTERS + 4 * unit;
        if (y < p.output_height.value && x < p.output_width.value && filter < patches.groups * FILTERS) {
            int row = (image * p.output_height.value + y) * p.output_width.value + x;
            *(uint2*)(p.output + (row * p.output_row_stride + filter)) =
                *(const uint2*)(results + pixel * OUTPUT_PITCH + 8 * unit);
        }
    }
}

// One group's filters, in the tensor cores' layout.
struct Filters {
    uint2 weights[STEPS][TILES];
    int offsets[STEPS];  // of this lane's units, in bytes from a window's corner

    DEVICE static bool exists(int step) { return 4 * step + 3 < UNITS || 4 * step + lane_in_quad() < UNITS; }

    DEVICE Filters(const Product& p, const Patches& patches, int group) {
        UNROLL for (int step = 0; step < STEPS; step++) {
            int unit = min(4 * step + lane_in_quad(), UNITS - 1), tap = unit / UNITS_PER_TAP;
            int pixel = tap / TAPS_X * p.dilation_y * patches.span_x.value + tap % TAPS_X * p.dilation_x;
            offsets[step] = pixel * INPUT_PITCH + 8 * (unit % UNITS_PER_TAP);
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                int filter = group * FILTERS + min(8 * tile + quad(), FILTERS - 1);
                weights[step][tile] = *(const uint2*)(p.b + (filter * p.b_row_stride + 4 * unit));
                if (!exists(step)) weights[step][tile] = make_uint2(0, 0);
            }
        }
    }

    // Adds the products of 16 windows. This lane's two start at `corners`.
    DEVICE void apply(float (&sums)[TILES][4], const char* const (&corners)[2]) const {
        UNROLL for (int step = 0; step < STEPS; step++) {
            uint2 upper = *(const uint2*)(corners[0] + offsets[step]);
            uint2 lower = *(const uint2*)(corners[1] + offsets[step]);
            if (!exists(step)) upper = lower = make_uint2(0, 0);
            u32 windows[4] = {upper.x, lower.x, upper.y, lower.y};
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                warp_mma(sums[tile], windows, weights[step][tile].x, weights[step][tile].y);
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS)
grouped(const __grid_constant__ Product p, const __grid_constant__ Patches patches) {
    extern __shared__ __align__(16) char shared[];
    release_next_kernel();
    int image = blockIdx.x;
    int left = patches.across.peel(image) * patches.width.value;
    int top = patches.down.peel(image) * patches.height;
    int warp = threadIdx.x / 32, group = min(blockIdx.y * WARPS + warp, patches.groups - 1);

    if (!p.b_is_constant) await_inputs();
    Filters filters(p, patches, group);
    await_inputs();
    fetch_patch(p, patches, image, top, left, shared_address(shared));
    float biases[TILES][2] = {};
    UNROLL for (int i = 0; i < 2 * TILES && BIAS; i++) {
        int filter = min(i / 2 * 8 + 2 * lane_in_quad() + i % 2, FILTERS - 1);
        biases[i / 2][i % 2] = widen(p.bias[group * FILTERS + filter]);
    }
    await_copies<0>();
    __syncthreads();

    char* results = shared + patches.span_y * patches.span_x.value * INPUT_PITCH;
    int pixels = patches.height * patches.width.value;
    _Pragma("unroll 1") for (int first = quad(); first < pixels + quad(); first += 16) {
        const char* corners[2];
        UNROLL for (int half = 0; half < 2; half++) {
            int y = min(first + 8 * half, pixels - 1);
            int x = patches.width.peel(y);
            int corner = y * p.stride_y * patches.span_x.value + x * p.stride_x;
            corners[half] = shared + corner * INPUT_PITCH + warp * CHANNELS * 2;
        }
        float sums[TILES][4];
        UNROLL for (int i = 0; i < 4 * TILES; i++) sums[i / 4][i % 4] = biases[i / 4][i % 2];
        filters.apply(sums, corners);
        UNROLL for (int i = 0; i < 2 * TILES; i++) {
            int pixel = first + i % 2 * 8, filter = i / 2 * 8 + 2 * lane_in_quad();
            const float* pair = sums[i / 2] + i % 2 * 2;
            if (pixel < pixels && filter < FILTERS) {
                *(u32*)(results + pixel * OUTPUT_PITCH + 2 * (warp * FILTERS + filter)) =
                    pack_halves(p.activate(pair[0]), p.activate(pair[1]));
            }
        }
    }
    __syncthreads();
    store_patch(p, patches, image, top, left, results);
}
