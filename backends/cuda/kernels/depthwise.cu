// Depthwise convolution, channels last. A thread takes two channels of a small
// patch of output, with their whole filter in registers, and reads each pixel
// under the patch once.
//
// TAPS_Y, TAPS_X, STRIDE_Y, STRIDE_X: the window.
// HEIGHT, WIDTH: the patch.
// PAIRS: half the channels, which saves arithmetic on addresses; or 0, for any number.
// RESIDUAL: there is one.

constexpr int SPAN_Y = (HEIGHT - 1) * STRIDE_Y + TAPS_Y;
constexpr int SPAN_X = (WIDTH - 1) * STRIDE_X + TAPS_X;

#if HALF
typedef u32 Pair;

DEVICE float2 widen_pair(Pair pair) {
    float2 x;
    unpack_halves(pair, x.x, x.y);
    return x;
}

DEVICE Pair narrow_pair(float first, float second) { return pack_halves(first, second); }
#else
typedef float2 Pair;

DEVICE float2 widen_pair(Pair pair) { return pair; }

DEVICE Pair narrow_pair(float first, float second) { return make_float2(first, second); }
#endif

struct Depthwise {
    const Pair* input;
    const Pair* weights;   // tap by tap
    const Pair* bias;      // or null
    const Pair* residual;
    Pair* output;
    Activation activate;
    int input_height, input_width, output_height, output_width, pad_y, pad_x;
    int items;
    Divisor pairs, patches_y, patches_x;
    int weights_are_constant;
};

extern "C" __global__ void __launch_bounds__(THREADS) depthwise(const __grid_constant__ Depthwise p) {
    release_next_kernel();
    int item = blockIdx.x * THREADS + threadIdx.x;
    int image = item;
    int pair = p.pairs.peel(image);
    int left = p.patches_x.peel(image) * WIDTH;
    int top = p.patches_y.peel(image) * HEIGHT;
    int pixel_stride = PAIRS ? PAIRS : p.pairs.value;

    if (!p.weights_are_constant) await_inputs();
    float2 weights[TAPS_Y * TAPS_X];
    UNROLL for (int tap = 0; tap < TAPS_Y * TAPS_X; tap++) {
        weights[tap] = widen_pair((p.weights + pair)[tap * pixel_stride]);
    }
    float2 bias = widen_pair(p.bias ? p.bias[pair] : Pair());
    await_inputs();
    if (item >= p.items) return;

    int first_y = top * STRIDE_Y - p.pad_y, first_x = left * STRIDE_X - p.pad_x;
    const Pair* corner =
        p.input + (((image * p.input_height + first_y) * p.input_width + first_x) * pixel_stride + pair);
    float2 sums[HEIGHT][WIDTH] = {};
    UNROLL for (int y = 0; y < SPAN_Y; y++) {
        const Pair* pixels = corner + y * p.input_width * pixel_stride;
        float2 line[SPAN_X];
        UNROLL for (int x = 0; x < SPAN_X; x++) {
            bool inside = (u32)(first_y + y) < p.input_height && (u32)(first_x + x) < p.input_width;
            Pair pixel = {};
            if (inside) pixel = pixels[x * pixel_stride];
            line[x] = widen_pair(pixel);
        }
        UNROLL for (int row = 0; row < HEIGHT; row++) {
            int tap_y = y - row * STRIDE_Y;
            if (tap_y < 0 || tap_y >= TAPS_Y) continue;
            UNROLL for (int tap_x = 0; tap_x < TAPS_X; tap_x++) {
                float2 weight = weights[tap_y * TAPS_X + tap_x];
                UNROLL for (int column = 0; column < WIDTH; column++) {
                    float2 pixel = line[column * STRIDE_X + tap_x];
                    sums[row][column].x = fmaf(pixel.x, weight.x, sums[row][column].x);
                    sums[row][column].y = fmaf(pixel.y, weight.y, sums[row][column].y);
                }
            }
        }
    }

    UNROLL for (int row = 0; row < HEIGHT; row++) {
        long long start = ((image * p.output_height + top + row) * p.output_width + left) * pixel_stride + pair;
        UNROLL for (int column = 0; column < WIDTH; column++) {
            bool inside = top + row < p.output_height && left + column < p.output_width;
            long long at = start + column * pixel_stride;
            float2 sum = make_float2(sums[row][column].x + bias.x, sums[row][column].y + bias.y);
            if (RESIDUAL && inside) {
                float2 residual = widen_pair(p.residual[at]);
                sum = make_float2(sum.x + residual.x, sum.y + residual.y);
            }
            Pair result = narrow_pair(p.activate(sum.x), p.activate(sum.y));
            if (inside) p.output[at] = result;
        }
    }
}
