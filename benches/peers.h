// The variance as a careful user would write it on a vector-maths library: exp(a * v + b).
// None of them rounds or checks its arguments, which is to their advantage.
#include <lipv.h>

typedef void peer(const void *v, size_t n, double beta, double alpha_bar, double alpha_bar_prev, void *out);

// The step as a user would write it, for one sample: the network's noise and v, then x and noise.
void plain_step(const lipv_coefficients *step, const float *epsilon, const float *v, const float *x,
                const float *noise, size_t n, float *x_prev);

// The same from two values of alpha_bar, as lipv_step_f32 and lipv_step_f64 take it.
__typeof__(lipv_step_f32) plain_simple_step_f32;
__typeof__(lipv_step_f64) plain_simple_step_f64;

peer glibc_f32, glibc_f64, sleef_f32, sleef_f64;
