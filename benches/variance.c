// The three scalar calls beside glibc's vector exp, SLEEF and memcpy.
#include "peers.h"
#include "host.h"

enum { ROUNDED, F64, F32 };
static const char *names[] = {"rounded", "f64", "f32"};

static inline void ours(int call, const void *v, size_t n, const lipv_coefficients *c, void *out) {
    check(call == ROUNDED ? lipv_learned_variance(v, n, c->beta, c->alpha_bar, c->alpha_bar_prev, out)
          : call == F64   ? lipv_variance_f64(v, n, c->beta, c->alpha_bar, c->alpha_bar_prev, out)
                          : lipv_variance_f32(v, n, c->beta, c->alpha_bar, c->alpha_bar_prev, out));
}

// One line: geometric means over every `stride`th step of the chain, and the worst single step.
static void row(const char *label, int call, size_t n, double deviation, int offset,
                const lipv_schedule *chain, size_t stride, int threads) {
    size_t size = call == F32 ? 4 : 8, length = lipv_schedule_length(chain), steps = 0;
    int32_t dtype = call == F32 ? LIPV_F32 : LIPV_F64;
    char *input = normals(n + 1, dtype, 1), *output = normals(n + 3, dtype, 2);
    void *v = input + offset * size, *out = output + 3 * offset * size;
    for (size_t i = 0; i < n; i++) {
        if (call == F32) ((float *)v)[i] *= deviation;
        else ((double *)v)[i] *= deviation;
    }
    int64_t timesteps[1000];
    check(lipv_schedule_timesteps(chain, timesteps, 1000));
    check(lipv_set_num_threads(threads));
    peer *glibc = call == F32 ? glibc_f32 : glibc_f64, *sleef = call == F32 ? sleef_f32 : sleef_f64;

    double logs[3] = {0}, worst = INFINITY, round = n > 10000 ? 5e5 : 5e4;
    for (size_t i = (stride - 1) / 2; i + 1 < length; i += stride, steps++) {
        lipv_coefficients c = {.struct_size = sizeof c};
        check(lipv_schedule_at(chain, timesteps[i], &c));
        double times[] = {TIME(round, ours(call, v, n, &c, out)),
                          TIME(round, glibc(v, n, c.beta, c.alpha_bar, c.alpha_bar_prev, out)),
                          TIME(round, sleef(v, n, c.beta, c.alpha_bar, c.alpha_bar_prev, out))};
        for (int k = 0; k < 3; k++) logs[k] += log(times[k]);
        worst = fmin(worst, fmin(times[1], times[2]) / times[0]);
    }
    double copied = TIME(round, copy(out, v, n * size, threads)) / n;
    rest();
    for (int k = 0; k < 3; k++) logs[k] = exp(logs[k] / steps) / n;
    printf("%-22s %-7s %8zu %3d | %6.3f %6.3f %6.3f %6.3f | %5.2fx %5.2fx %5.2fx\n", label, names[call], n,
           threads, logs[0], logs[1], logs[2], copied, fmin(logs[1], logs[2]) / logs[0], worst,
           logs[0] / copied);
    fflush(stdout);
    free(input), free(output);
}

// With an argument, only that many of the sections.
int main(int argc, char **argv) {
    int sections = argc > 1 ? atoi(argv[1]) : 9, cores = lipv_num_threads();
    lipv_schedule *full, *ten;
    check(lipv_schedule_linear(1000, 0, 0, &full));
    check(lipv_schedule_respace(full, "10", &ten));
    print_machine();
    printf("ns per element; speed-up over the faster one-thread peer, its worst step, and time over memcpy's\n"
           "%-22s %-7s %8s %3s | %6s %6s %6s %6s | %6s %6s %6s\n",
           "steps, deviation of v", "call", "n", "thr", "lipv", "glibc", "SLEEF", "memcpy", "peer", "worst", "copy");

    printf("-- target: 4x the peer rounded and 5x otherwise, or 1.15x memcpy's time\n");
    for (int call = 0; call < 3; call++) {
        row("1000, 0.5", call, 4096, 0.5, 0, full, 1, 1);
        row("1000, 0.5", call, 196608, 0.5, 0, full, 10, 1);
    }
    printf("-- target: never below 1.5x the peer at a deviation of 0.5\n");
    for (int call = 0; call < 3; call++) {
        for (size_t n = 4096; n <= 196608; n *= 48) {
            row("10, 0.5", call, n, 0.5, 0, ten, 1, 1);
            row("10, 3", call, n, 3, 0, ten, 1, 1);
            row("1000, 3", call, n, 3, 0, full, 20, 1);
        }
    }
    printf("-- target: 1.5x the peer\n");
    for (int call = 0; call < 3; call++) row("1000, 0.5", call, 16, 0.5, 0, full, 10, 1);
    if (sections < 4) return 0;

    printf("-- targets: threads never slower; 1.15x memcpy's time at 32 million\n");
    size_t sizes[] = {37, 1001, 30011, 100003, 400009, 1000003, 3200003, 32000000};
    for (int call = 0; call < 3; call++) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            row("1000, 0.5, unaligned", call, sizes[i], 0.5, 1, full, 250, 1);
            if (cores > 1 && sizes[i] > 50000) row("1000, 0.5, unaligned", call, sizes[i], 0.5, 1, full, 250, cores);
        }
    }

    printf("-- one call after a pause, when the threads are asleep: microseconds on one thread and on all\n");
    for (size_t n = 100000; n < 7000000; n *= 2) {
        float *v = normals(n, LIPV_F32, 1), *out = normals(n, LIPV_F32, 2);
        printf("f32 %8zu", n);
        for (int all = 0; all < 2; all++) {
            double times[101];
            check(lipv_set_num_threads(all ? cores : 1));
            for (size_t i = 0; i < COUNT(times); i++) {
                for (double end = now() + 2e6; now() < end;) continue;
                double start = now();
                check(lipv_variance_f32(v, n, 0.01, 0.078, 0.0788, out));
                times[i] = now() - start;
            }
            qsort(times, COUNT(times), sizeof(double), ascending);
            printf(" %8.1f", times[COUNT(times) / 2] / 1e3);
        }
        printf("\n");
        free(v), free(out);
    }
    return 0;
}
