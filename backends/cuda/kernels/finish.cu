// Completes a library's product in place, so that activations mean the same
// (exact GELU, NaN kept) whoever multiplied.

struct Finish {
    const Element* bias;      // or null
    const Element* residual;  // or null
    Element* output;          // dense, in rows of whole vectors
    Activation activate;
    int vectors;
    Divisor row_vectors;
};

extern "C" __global__ void __launch_bounds__(THREADS) finish(const __grid_constant__ Finish p) {
    release_next_kernel();
    await_inputs();
    int index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= p.vectors) return;

    int row = index;
    int column = p.row_vectors.peel(row) * VECTOR;
    float x[VECTOR], bias[VECTOR] = {}, residual[VECTOR] = {};
    load_vectors(p.output + index * VECTOR, x);
    if (p.bias) load_vectors(p.bias + column, bias);
    if (p.residual) load_vectors(p.residual + index * VECTOR, residual);
    UNROLL for (int i = 0; i < VECTOR; i++) x[i] = p.activate(x[i] + bias[i] + residual[i]);
    store_vectors(p.output + index * VECTOR, x, true);
}
