#include "peers.h"

#include <immintrin.h>
#include <math.h>
#include <sleef.h>
#include <string.h>

#define LINE(type)                                                          \
    double high = log(beta), low = log((1 - alpha_bar_prev) / (1 - alpha_bar) * beta); \
    type a = (high - low) / 2, b = (high + low) / 2;                        \
    const type *restrict v = input;                                         \
    type *restrict out = output;

#define GLIBC(name, type, scalar_exp)                                                           \
    void name(const void *input, size_t n, double beta, double alpha_bar, double alpha_bar_prev, \
              void *output) {                                                                   \
        LINE(type)                                                                              \
        for (size_t i = 0; i < n; i++) out[i] = scalar_exp(a * v[i] + b);                       \
    }

#define SLEEF(name, type, vector, vector_exp, scalar_exp)                                       \
    void name(const void *input, size_t n, double beta, double alpha_bar, double alpha_bar_prev, \
              void *output) {                                                                   \
        LINE(type)                                                                              \
        size_t i = 0, lanes = sizeof(vector) / sizeof(type);                                    \
        for (vector x; i + lanes <= n; i += lanes) {                                            \
            memcpy(&x, v + i, sizeof x);                                                        \
            x = vector_exp(a * x + b);                                                          \
            memcpy(out + i, &x, sizeof x);                                                      \
        }                                                                                       \
        for (; i < n; i++) out[i] = scalar_exp(a * v[i] + b);                                   \
    }

GLIBC(glibc_f32, float, expf)
GLIBC(glibc_f64, double, exp)
#ifdef __AVX512F__
SLEEF(sleef_f32, float, __m512, Sleef_expf16_u10, expf)
SLEEF(sleef_f64, double, __m512d, Sleef_expd8_u10, exp)
#else
SLEEF(sleef_f32, float, __m256, Sleef_expf8_u10avx2, expf)
SLEEF(sleef_f64, double, __m256d, Sleef_expd4_u10avx2, exp)
#endif

void plain_step(const lipv_coefficients *step, const float *restrict epsilon, const float *restrict v,
                const float *restrict x, const float *restrict noise, size_t n, float *restrict x_prev) {
    float of_x = 1 / sqrt(step->alpha_bar), of_epsilon = of_x * sqrt(1 - step->alpha_bar);
    float slope = step->gap / 4, middle = step->min_log_variance / 2 + slope;
    float mean_x0 = step->mean_x0, mean_x = step->mean_x;
    for (size_t i = 0; i < n; i++) {
        float x0 = fminf(fmaxf(of_x * x[i] - of_epsilon * epsilon[i], -1), 1);
        x_prev[i] = mean_x0 * x0 + mean_x * x[i] + expf(slope * v[i] + middle) * noise[i];
    }
}

#define SIMPLE_STEP(name, type, scalar_exp, min, max)                                                \
    lipv_status name(const type *restrict epsilon, const type *restrict v, const type *restrict x,   \
                     const type *restrict noise, size_t n, double a, double p, double clip,          \
                     type *restrict x_prev) {                                                        \
        double beta = 1 - a / p, high = log(beta), low = log((1 - p) / (1 - a) * beta);              \
        type of_x = 1 / sqrt(a), of_epsilon = sqrt(1 / a - 1), limit = clip;                         \
        type slope = (high - low) / 4, middle = (high + low) / 4;                                    \
        type mean_x0 = beta * sqrt(p) / (1 - a), mean_x = (1 - p) * sqrt(1 - beta) / (1 - a);        \
        for (size_t i = 0; i < n; i++) {                                                             \
            type x0 = min(max(of_x * x[i] - of_epsilon * epsilon[i], -limit), limit);                \
            x_prev[i] = mean_x0 * x0 + mean_x * x[i] + scalar_exp(slope * v[i] + middle) * noise[i]; \
        }                                                                                            \
        return LIPV_OK;                                                                              \
    }

SIMPLE_STEP(plain_simple_step_f32, float, expf, fminf, fmaxf)
SIMPLE_STEP(plain_simple_step_f64, double, exp, fmin, fmax)
