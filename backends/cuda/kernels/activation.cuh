// The activation that ends a product. Each keeps a NaN.
//
// ACTIVATION: the name of one of `Activation`'s functions.

// GELU by the error function, to a sixth of f16's rounding error. The normal
// tail is 2^polynomial, which costs one special-function instruction and, unlike
// the tanh form, keeps its relative accuracy for negative x.
DEVICE float gelu_for_half(float x) {
    float distance = fminf(fabsf(x), 6.0f);
    float exponent = -0.00032052001f;
    exponent = fmaf(exponent, distance, 0.0058274253f);
    exponent = fmaf(exponent, distance, -0.048237988f);
    exponent = fmaf(exponent, distance, -0.46411926f);
    exponent = fmaf(exponent, distance, -1.1491773f);
    exponent = fmaf(exponent, distance, -1.0001204f);
    return fmaf(-distance, fast_exp2(exponent), max_or_nan(x, 0.0f));
}

struct Activation {
    float alpha, beta;

    DEVICE float identity(float x) const { return x; }
    DEVICE float relu(float x) const { return max_or_nan(x, 0.0f); }
    DEVICE float leaky_relu(float x) const { return x < 0.0f ? alpha * x : x; }
    DEVICE float clip(float x) const { return between(x, alpha, beta); }
    DEVICE float hard_sigmoid(float x) const { return between(fmaf(alpha, x, beta), 0.0f, 1.0f); }
    DEVICE float hard_swish(float x) const { return x * hard_sigmoid(x); }
    DEVICE float tanh(float x) const { return tanhf(x); }
    DEVICE float silu(float x) const { return x * sigmoid(x); }

    DEVICE float sigmoid(float x) const {
        return HALF ? __fdividef(1.0f, 1.0f + __expf(-x)) : 1.0f / (1.0f + expf(-x));
    }

    DEVICE float gelu(float x) const {
        return HALF ? gelu_for_half(x) : 0.5f * x * (1.0f + erff(x * 0.70710678f));
    }

    // (1 + tanh(y)) / 2 is sigmoid(2y).
    DEVICE float gelu_tanh(float x) const {
        return x * sigmoid(1.59576912f * x * fmaf(0.044715f * x, x, 1.0f));
    }

    DEVICE static float between(float x, float low, float high) {
        return -max_or_nan(-max_or_nan(x, low), -high);
    }

    DEVICE float operator()(float x) const { return ACTIVATION(x); }
};
