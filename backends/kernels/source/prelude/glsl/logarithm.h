// Logarithms, powers and hyperbolic functions. The built-in ones have no relative accuracy near zero,
// and are undefined outside their domains.

// `log((1 + s) / (1 - s))` for `|s| <= 1/3`.
float log_of_ratio(float s) {
    float sum = 0.0;
    FOR(term, 8) sum = sum * (s * s) + 2.0 / float(15 - 2 * term);
    return s * sum;
}

float whole_log(float x) {
    if (x > 0.5 && x < 2.0) return log_of_ratio((x - 1.0) / (x + 1.0));
    return x == 0.0 ? -F32_INFINITY : !(x > 0.0) ? F32_NAN : isinf(x) ? x : log(x);
}
#define log whole_log

float log1p(float x) {
    return x > -0.5 && x < 1.0 ? log_of_ratio(x / (2.0 + x)) : log(1.0 + x);
}

float expm1(float x) {
    float sum = 1.0;
    FOR(term, 7) sum = 1.0 + sum * x * (1.0 / float(8 - term));
    return abs(x) < 0.5 ? x * sum : exp(x) - 1.0;
}

float whole_pow(float x, float y) {
    if (y == 0.0 || x == 1.0 || (x == -1.0 && isinf(y))) return 1.0;
    bool is_whole = y == trunc(y);
    if (is_whole && abs(y) < 64.0) {
        // Whole powers of whole numbers come out exact.
        float product = 1.0;
        float square = y < 0.0 ? 1.0 / x : x;
        FOR(bit, 6) {
            product *= (int(abs(y)) >> bit & 1) != 0 ? square : 1.0;
            square *= square;
        }
        return product;
    }
    if (x < 0.0 && !isinf(x) && !is_whole) return F32_NAN;
    float size = exp(y * log(abs(x)));
    bool is_odd = is_whole && trunc(y * 0.5) != y * 0.5;
    return is_odd ? with_sign_of(size, x) : size;
}
#define pow whole_pow

float whole_tanh(float x) {
    float grown = expm1(2.0 * x);
    return abs(x) > 10.0 ? sign(x) : grown / (grown + 2.0);
}

float whole_cosh(float x) {
    float root = exp(0.5 * abs(x));
    precise float larger = 0.5 * root * root;
    return larger + 0.25 / larger;
}

float whole_sinh(float x) {
    float grown = expm1(abs(x));
    return with_sign_of(abs(x) > 10.0 ? whole_cosh(x) : 0.5 * (grown + grown / (grown + 1.0)), x);
}

float whole_asinh(float x) {
    float size = abs(x);
    if (size > 1e9) return with_sign_of(log(size) + 0.693147181, x);
    return with_sign_of(log1p(size + x * x / (1.0 + sqrt(1.0 + x * x))), x);
}

float whole_acosh(float x) {
    precise float excess = x - 1.0;
    return x < 1.0 ? F32_NAN : x > 1e9 ? log(x) + 0.693147181 : log1p(excess + sqrt(excess * (x + 1.0)));
}

float whole_atanh(float x) {
    return abs(x) > 1.0 ? F32_NAN : with_sign_of(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))), x);
}

#define tanh whole_tanh
#define cosh whole_cosh
#define sinh whole_sinh
#define asinh whole_asinh
#define acosh whole_acosh
#define atanh whole_atanh
