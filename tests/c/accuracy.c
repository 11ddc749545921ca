// Holds the full-precision calls to 4 + 2 |v| gap ULP, against long double. Prints the worst case.
#include <float.h>
#include <lipv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 256 };

static double between(double low, double high) {
    static uint64_t state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (high - low) * ldexp(state >> 11, -53);
}

// The error as a share of the bound.
static double share(long double value, long double exact, long double v_gap, int single) {
    long double largest = single ? FLT_MAX : DBL_MAX, smallest = single ? FLT_MIN : DBL_MIN;
    if (isnan(value)) return INFINITY;
    if (exact >= largest && value >= largest) return 0;
    long double ulp = ldexpl(single ? FLT_EPSILON : DBL_EPSILON, ilogbl(fmaxl(fminl(exact, largest), smallest)));
    return fabsl(fminl(value, largest + ulp) - exact) / ulp / (4 + 2 * fabsl(v_gap));
}

int main(int argc, char **argv) {
    double worst[2] = {0};
    for (int round = argc > 1 ? atoi(argv[1]) : 0; round > 0; round--) {
        double beta = round % 8 ? exp(between(-14, 0)) : exp(between(-744, 0));
        double a = round % 3 ? between(0, 0.999) : round % 2 ? exp(between(-25, -1)) : 1 - exp(between(-14, -1));
        double p = fmin(a + (1 - a) * -expm1(-exp(between(-18, 3.5))), 1 - DBL_EPSILON / 2);
        long double gap = log1pl(((long double)p - a) / (1.0L - p));
        long double middle = beta * sqrtl((1.0L - p) / (1.0L - a));

        // From the usual range out to where the result overflows.
        double v[N], doubles[N], size = round % 5 < 3 ? 12 : exp(between(-8, 8)) / (gap + 1e-20);
        float v_single[N], singles[N];
        for (int i = 0; i < N; i++) v_single[i] = v[i] = between(-size, size);
        if (lipv_variance_f64(v, N, beta, a, p, doubles) || lipv_variance_f32(v_single, N, beta, a, p, singles))
            return puts(lipv_last_error()), 1;

        for (int i = 0; i < 2 * N; i++) {
            int single = i >= N;
            long double input = single ? v_single[i - N] : v[i], value = single ? singles[i - N] : doubles[i];
            double used = share(value, middle * expl(input * gap / 2), input * gap, single);
            worst[single] = fmax(worst[single], used);
            if (used > 1) return printf("%g of the bound at %La, %a, %a, %a\n", used, input, beta, a, p), 1;
        }
    }
    printf("worst share of the bound: f64 %.2f, f32 %.2f\n", worst[0], worst[1]);
    return 0;
}
