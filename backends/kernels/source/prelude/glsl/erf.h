// The error function: its series near zero, and elsewhere a fit to the logarithm of its complement.

float erf(float x) {
    float size = min(abs(x), 4.0);
    float exponent = -2.61764872e-5;
    exponent = exponent * size + 0.000571945799;
    exponent = exponent * size - 0.00572764641;
    exponent = exponent * size + 0.035425704;
    exponent = exponent * size - 0.15490523;
    exponent = exponent * size - 0.914934695;
    exponent = exponent * size - 1.62895358;
    exponent = exponent * size + 0.000132918751;

    float series = 1.0;
    FOR(term, 6) {
        float order = float(6 - term);
        series = 1.0 - series * (x * x) * ((2.0 * order - 1.0) / (order * (2.0 * order + 1.0)));
    }
    return abs(x) >= 0.5 ? with_sign_of(1.0 - exp2(exponent), x) : 1.12837917 * x * series;
}
