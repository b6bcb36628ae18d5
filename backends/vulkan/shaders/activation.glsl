// The activations that can end a product. Each keeps a NaN.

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
