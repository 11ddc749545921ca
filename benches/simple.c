// The simple step on one thread, back to back, beside a plain loop that takes the same arguments.
#include "host.h"
#include "peers.h"

// The ratio is a geometric mean over steps of a chain, since a wide gap costs lipv more.
#define ROW(type, dtype, call, plain)                                                                 \
    {                                                                                                 \
        type *in = normals(4 * n + 64, dtype, 1), *out = normals(n, dtype, 2);                        \
        type *v = in + n + 16, *x = v + n + 16, *noise = x + n + 16;                                  \
        for (size_t i = 0; i < n; i++) v[i] /= 2;                                                     \
        double ours = 0, theirs = 0;                                                                  \
        for (int i = 0; i < POINTS; i++) {                                                            \
            double a = at[i].alpha_bar, p = at[i].alpha_bar_prev;                                     \
            ours += log(TIME(3e5, check(call(in, v, x, noise, n, a, p, 1, out)))) / POINTS;           \
            theirs += log(TIME(3e5, plain(in, v, x, noise, n, a, p, 1, out))) / POINTS;               \
        }                                                                                             \
        printf(" | %9.0f %9.0f %5.2fx", exp(ours), exp(theirs), exp(theirs - ours));                  \
        free(in), free(out);                                                                          \
    }

enum { POINTS = 25 };

static void rows(int steps) {
    lipv_schedule *training, *chain;
    lipv_coefficients at[POINTS];
    int64_t t[1000];
    check(lipv_schedule_linear(1000, 0, 0, &training));
    check(lipv_schedule_respace_n(training, steps, LIPV_SPACING_OPENAI, 0, &chain));
    check(lipv_schedule_timesteps(chain, t, steps));
    for (int i = 0; i < POINTS; i++) {
        at[i].struct_size = sizeof at[i];
        check(lipv_schedule_at(chain, t[(2 * i + 1) * (steps - 1) / (2 * POINTS)], &at[i]));
    }
    size_t sizes[] = {16, 256, 4096, 49152};
    for (size_t *size = sizes; size < sizes + COUNT(sizes); size++) {
        size_t n = *size;
        printf("%5d %6zu", steps, n);
        ROW(float, LIPV_F32, lipv_step_f32, plain_simple_step_f32)
        ROW(double, LIPV_F64, lipv_step_f64, plain_simple_step_f64)
        puts("");
    }
    lipv_schedule_free(training), lipv_schedule_free(chain);
}

int main(void) {
    check(lipv_set_num_threads(1));
    print_machine();
    printf("Nanoseconds for lipv and for the plain loop, and lipv's speed over the loop.\n"
           "-- target: 2x at 4,096 elements\n"
           "%5s %6s | %26s | %26s\n", "steps", "n", "f32", "f64");
    rows(250);
    rows(50);
    return 0;
}
