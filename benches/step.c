// The step where a C program calls it: straight after a network, which here is an OpenMP region that
// writes the output. It is timed in turn with the same step as a plain loop, and with a copy.
#include "host.h"
#include "peers.h"

enum { LIPV_THREADS, HOST_THREADS, GENERATED, PLAIN_LOOP, COPY, JOBS };

static lipv_schedule *schedule;
static lipv_coefficients at = {.struct_size = sizeof at};
static const int64_t t = 500;

typedef struct {
    lipv_batch own, lent;
    lipv_step_args given, generated;
    size_t n;
    int threads;
    float *output, *x, *noise, *x_prev, *copied;
} loop;

static void network(const loop *l) {
#pragma omp parallel for simd num_threads(l->threads)
    for (size_t i = 0; i < l->n; i++) l->output[i] = 0.9f * l->x[i], l->output[l->n + i] = 0.5f * l->x[i];
}

static void plain_part(const loop *l, size_t start, size_t end) {
    plain_step(&at, l->output + start, l->output + l->n + start, l->x + start, l->noise + start, end - start, l->x_prev + start);
}

static inline void run(const loop *l, int job) {
    if (job == LIPV_THREADS) check(lipv_step(schedule, &l->own, &t, 1, &l->given));
    else if (job == HOST_THREADS) check(lipv_step(schedule, &l->lent, &t, 1, &l->given));
    else if (job == GENERATED) check(lipv_step(schedule, &l->lent, &t, 1, &l->generated));
    // The step reads four arrays and writes one.
    else if (job == COPY) copy(l->copied, l->output, 10 * l->n, l->threads);
    else if (l->threads == 1) plain_part(l, 0, l->n);
    else
#pragma omp parallel for num_threads(l->threads)
        for (int i = 0; i < l->threads; i++) plain_part(l, l->n * i / l->threads, l->n * (i + 1) / l->threads);
}

static void row(size_t n, int threads) {
    enum { ROUNDS = 101 };
    lipv_generator generator = {0};
    loop l = {.own = batch_of(LIPV_F32, 1, n), .n = n, .threads = threads, .output = normals(3 * n, LIPV_F32, 1),
              .x = normals(n, LIPV_F32, 2), .noise = normals(n, LIPV_F32, 3), .x_prev = normals(n, LIPV_F32, 4),
              .copied = normals(3 * n, LIPV_F32, 5)};
    l.own.threads = threads, l.lent = l.own, l.lent.parallel = openmp_team;
    check(lipv_step_init(&l.given, sizeof l.given));
    l.given.model_output = l.output, l.given.model_output_size = 2 * n;
    l.given.x = l.x, l.given.x_prev = l.x_prev, l.given.clip = 1;
    l.generated = l.given, l.generated.generator = &generator, l.given.noise = l.noise;

    // The clock is too coarse for one tiny call, so those run back to back.
    static double rounds[JOBS][ROUNDS];
    double times[JOBS];
    int calls = n < 4096 ? 1000 : 1;
    for (int i = 0; i < ROUNDS * JOBS; i++) {
        // The job before this one has left its own data in the caches.
        network(&l), run(&l, i % JOBS), network(&l);
        double start = now();
        for (int call = 0; call < calls; call++) run(&l, i % JOBS);
        rounds[i % JOBS][i / JOBS] = (now() - start) / calls / 1e3;
    }
    for (int job = 0; job < JOBS; job++) qsort(rounds[job], ROUNDS, sizeof(double), ascending), times[job] = rounds[job][ROUNDS / 2];
    double back_to_back = TIME(2e6, run(&l, GENERATED)) / 1e3;
    printf("%8zu %3d | %8.3f %8.3f %8.3f %8.3f | %5.2fx %5.2fx | %8.2f %5.2fx\n", n, threads, times[LIPV_THREADS],
           times[HOST_THREADS], times[PLAIN_LOOP], times[COPY], times[PLAIN_LOOP] / times[HOST_THREADS],
           times[HOST_THREADS] / times[COPY], times[GENERATED], times[GENERATED] / back_to_back);
    fflush(stdout);
    free(l.output), free(l.x), free(l.noise), free(l.x_prev), free(l.copied);
}

int main(void) {
    check(lipv_schedule_linear(1000, 0, 0, &schedule));
    check(lipv_schedule_at(schedule, t, &at));
    print_machine();
    printf("Microseconds with given noise, on lipv's threads and on the host's; the speed over the plain loop, and the\n"
           "time over the copy's; then microseconds with generated noise, and those over its back-to-back time.\n"
           "-- targets: one thread, 4,096 to 200,000 elements, 2.5x the loop or 1.15x the copy; generated noise 1.2x\n"
           "%8s %3s | %8s %8s %8s %8s | %6s %6s | %8s\n", "n", "thr", "lipv's", "host's", "loop", "copy", "loop", "copy", "generated");
    size_t sizes[] = {16, 1001, 4096, 12288, 49152, 100003, 196608, 786432, 3145728};
    for (size_t i = 0; i < COUNT(sizes); i++) row(sizes[i], 1);
    for (size_t i = 4; i < COUNT(sizes) && omp_get_max_threads() > 1; i++) row(sizes[i], omp_get_max_threads());
    return 0;
}
