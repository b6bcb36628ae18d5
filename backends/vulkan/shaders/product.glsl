// The arguments and the epilogue of `activation(a * transpose(b) + bias + residual)`.
// Offsets and strides count elements. Those of `a` and `b` are multiples of eight.

layout(push_constant) uniform Product {
    int m, n, k;
    int a_start, a_row, a_batch;
    int b_start, b_row, b_batch;
    int result_start, result_row, result_batch;
    int bias_start, bias_batch;
    int residual_start;
    float alpha, beta;
#if WINDOWS
    int channels, channels_reciprocal;
    int taps_x, taps_x_reciprocal;
    int input_height, input_width;
    int output_height, output_width;
    int stride_y, stride_x;
    int dilation_y, dilation_x;
    int pad_y, pad_x;
#endif
} p;

TENSOR(0, readonly, a);
TENSOR(1, readonly, b);
#if BIAS
TENSOR(2, readonly, bias);
#endif
#if RESIDUAL
TENSOR(2 + BIAS, readonly, residual);
#endif
TENSOR(2 + BIAS + RESIDUAL, writeonly, result);

// The activations. Each keeps a NaN.

float identity(float x) {
    return x;
}

float relu(float x) {
    return AT_LEAST(x, 0.0);
}

float leaky_relu(float x) {
    return x < 0.0 ? p.alpha * x : x;
}

float clip(float x) {
    return CLAMP(x, p.alpha, p.beta);
}

float hard_sigmoid(float x) {
    float line = p.alpha * x + p.beta;
    return CLAMP(line, 0.0, 1.0);
}

float hard_swish(float x) {
    return x * hard_sigmoid(x);
}

float sigmoid(float x) {
    return 1.0 / (1.0 + exp(-x));
}

float silu(float x) {
    return x * sigmoid(x);
}

float gelu_tanh(float x) {
    return x * sigmoid(1.59576912 * x * (1.0 + 0.044715 * x * x));
}

// By the error function, to a sixth of f16's rounding error: the normal tail is a power of two.
float gelu(float x) {
    const float FIT[6] = {-0.00032052001, 0.0058274253, -0.048237988, -0.46411926, -1.1491773, -1.0001204};
    float size = min(abs(x), 6.0);
    float exponent = FIT[0];
    FOR(term, 5) exponent = fma(exponent, size, FIT[term + 1]);
    return fma(-size, exp2(exponent), relu(x));
}
