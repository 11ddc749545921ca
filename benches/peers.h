// The variance as a careful user would write it on a vector-maths library: exp(a * v + b).
// None of them rounds or checks its arguments, which is to their advantage.
#include <stddef.h>

typedef void peer(const void *v, size_t n, double beta, double alpha_bar, double alpha_bar_prev, void *out);

peer glibc_f32, glibc_f64, sleef_f32, sleef_f64;
