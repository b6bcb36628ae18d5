// Every step of an LSTM, or of a GRU that resets after its product, in 16 bits and in one launch (sm_90 and later).
//
// A cluster takes eight items of the batch. Each of its BLOCKS blocks keeps the weights of 32 units in registers, and
// sends those units' new state to all the others in each step. A thread updates one unit of one item.
//
// GATES: 4 for an LSTM, and 3 for a GRU.

constexpr int ITEMS = 8, BLOCK_UNITS = 32, WARPS = 8;
constexpr int PADDED_UNITS = BLOCKS * BLOCK_UNITS;

struct Recurrent {
    const Element* x;
    const Element* weights;  // [GATES][PADDED_UNITS][PADDED_UNITS]
    const Element* bias;
    const Element* hidden;
    const Element* cell;  // or null
    const int* lengths;   // or null
    Element* output;
    int x_strides[3], bias_stride, hidden_strides[2], cell_strides[2];
    int steps, batch, units;
    int reverse;
    int weights_are_constant;
};

// One block's part of the hidden state.
struct alignas(16) Slice {
    Element units[ITEMS][BLOCK_UNITS];
};

// A warp's weights, as 16 rows: four units of each gate. Lanes 16 and up hold the odd gates.
struct Weights {
    uint4 rows[2][BLOCKS];

    DEVICE Weights(const Recurrent& p, int unit) {
        UNROLL for (int i = 0; i < 2; i++) {
            int gate = min(2 * i + quad() / 4, GATES - 1);
            const uint4* row = (const uint4*)(p.weights + (gate * PADDED_UNITS + unit) * PADDED_UNITS);
            UNROLL for (int block = 0; block < BLOCKS; block++) rows[i][block] = row[4 * block + lane_in_quad()];
        }
    }

    // Gives each gate's product for this thread's unit and item.
    DEVICE void multiply(const Slice (&state)[BLOCKS], float (&products)[4]) const {
        // Several chains of sums, so that no product waits for the one before.
        float sums[4][4] = {};
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            uint4 units = *(const uint4*)&state[block].units[quad()][8 * lane_in_quad()];
            const uint4 &upper = rows[0][block], &lower = rows[1][block];
            u32 first[4] = {upper.x, lower.x, upper.y, lower.y}, second[4] = {upper.z, lower.z, upper.w, lower.w};
            warp_mma(sums[block % 2 * 2], first, units.x, units.y);
            warp_mma(sums[block % 2 * 2 + 1], second, units.z, units.w);
        }
        // A thread has two gates of two items, and trades with the one that has the other two gates.
        bool is_odd = quad() >= 4;
        UNROLL for (int i = 0; i < 4; i += 2) {
            float even_item = (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]);
            float odd_item = (sums[0][i + 1] + sums[1][i + 1]) + (sums[2][i + 1] + sums[3][i + 1]);
            float received = __shfl_xor_sync(~0u, is_odd ? even_item : odd_item, 16);
            products[i] = is_odd ? received : even_item;
            products[i + 1] = is_odd ? odd_item : received;
        }
    }
};

// ONNX orders an LSTM's gates as input, output, forget and candidate, and a GRU's as update, reset and candidate.
DEVICE void update(const float (&x)[4], const float (&products)[4], float& hidden, float& cell) {
    auto gate = [&](int i) { return Activation().sigmoid(x[i] + products[i]); };
    if constexpr (GATES == 4) {
        cell = gate(2) * cell + gate(0) * tanhf(x[3] + products[3]);
        hidden = gate(1) * tanhf(cell);
    } else {
        float candidate = tanhf(x[2] + gate(1) * products[2]);
        hidden = candidate + gate(0) * (hidden - candidate);
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) recurrent(const __grid_constant__ Recurrent p) {
    // Steps use the two of each in turn. No block can be two steps ahead of another, since it needs that one's state.
    __shared__ Slice states[2][BLOCKS], own[2];
    __shared__ u64 barriers[2];
    release_next_kernel();
    if (threadIdx.x == 0) {
        UNROLL for (int i = 0; i < 2; i++) barrier_init(shared_address(barriers + i), 1);
        publish_barriers();
    }
    __syncthreads();
    cluster_arrive();

    int rank = blockIdx.x % BLOCKS, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    int local_unit = 4 * warp + quad() % 4, local_item = 2 * lane_in_quad() + quad() / 4;
    int unit = rank * BLOCK_UNITS + local_unit, item = blockIdx.x / BLOCKS * ITEMS + local_item;
    if (!p.weights_are_constant) await_inputs();
    Weights weights(p, unit);
    await_inputs();

    // A unit or an item past the end never runs, and has a state of zero.
    bool exists = unit < p.units && item < p.batch;
    int length = !exists ? 0 : p.lengths ? p.lengths[item] : p.steps;
    float hidden = 0.0f, cell = 0.0f, biases[4] = {};
    if (exists) {
        hidden = widen(p.hidden[item * p.hidden_strides[0] + unit * p.hidden_strides[1]]);
        if (GATES == 4) cell = widen(p.cell[item * p.cell_strides[0] + unit * p.cell_strides[1]]);
        UNROLL for (int gate = 0; gate < GATES; gate++) biases[gate] = widen(p.bias[(gate * p.units + unit) * p.bias_stride]);
    }
    auto write = [&](int row, float value) {
        if (exists) p.output[(row * p.batch + item) * p.units + unit] = narrow(value);
    };
    cluster_wait();

    _Pragma("unroll 1") for (int step = 0; step < p.steps; step++) {
        // Past its length, an item keeps its state and gives zeros.
        bool is_running = step < length;
        int time = is_running && p.reverse ? length - 1 - step : step;
        Element inputs[4] = {};
        UNROLL for (int gate = 0; gate < GATES; gate++) {
            int at = time * p.x_strides[0] + item * p.x_strides[1] + (gate * p.units + unit) * p.x_strides[2];
            if (is_running) inputs[gate] = p.x[at];
        }

        int turn = step % 2;
        u32 barrier = shared_address(barriers + turn);
        own[turn].units[local_item][local_unit] = narrow(hidden);
        __syncthreads();
        if (threadIdx.x == 0) barrier_expect(barrier, sizeof(states[0]));
        uint4 part = ((const uint4*)&own[turn])[lane];
        u32 place = shared_address(&states[turn][rank]) + 16 * lane;
        for (int to = warp; to < BLOCKS; to += WARPS) send_words(in_block(place, to), &part.x, in_block(barrier, to));
        barrier_wait(barrier, step / 2 % 2);

        float x[4], products[4];
        weights.multiply(states[turn], products);
        UNROLL for (int gate = 0; gate < 4; gate++) {
            x[gate] = widen(inputs[gate]);
            products[gate] += biases[gate];
        }
        if (is_running) update(x, products, hidden, cell);
        write(time, is_running ? hidden : 0.0f);
    }
    write(p.steps, hidden);
    if (GATES == 4) write(p.steps + 1, cell);
}
