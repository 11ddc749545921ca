// The calls over a batch, in each type and layout, beside a copy of the bytes that they move. They
// run back to back on OpenMP's threads.
#include "host.h"

typedef enum { STEP, SEEDED_STEP, LOSS, VARIANCE, NORMAL, ADD_NOISE, PRIOR } call;

typedef struct {
    const char *label;
    int32_t dtype, model_dtype, sampler;
    size_t channels, small_samples;
    int in_memory, own_t, fixed, masked, guided, thresholded, lowest, wide_gap, unaligned;
} variant;

static lipv_schedule *schedule;

// Nanoseconds for each element. `plain` is the time to compare with, or 0. With no label it prints
// nothing.
static double row(call call, variant variant, size_t batch, size_t size, int threads, double plain) {
    static const char *names[] = {"step, given noise", "step, own noise", "loss + gradient", "variance_at",
                                  "normal", "add_noise", "prior_bpd"};
    if (variant.small_samples) batch = batch * size / variant.small_samples, size = variant.small_samples;
    size_t n = batch * size;
    int32_t dtype = variant.dtype ? variant.dtype : LIPV_F32;
    int32_t model_dtype = variant.model_dtype ? variant.model_dtype : dtype;
    size_t bytes[] = {0, 4, 8, 2, 2}, each = bytes[dtype], model_each = bytes[model_dtype];
    char *buffers[] = {normals(2 * n, model_dtype, 1), normals(2 * n, model_dtype, 2), normals(n, dtype, 3),
                       normals(n, dtype, 4), normals(2 * n, dtype, 5), normals(batch, LIPV_F64, 6)};
    size_t skip = variant.unaligned ? 4 : 0;
    void *model = buffers[0] + skip, *uncond = buffers[1], *x = buffers[2] + 2 * skip;
    void *noise = buffers[3] + 3 * skip, *out = buffers[4] + 5 * skip, *means = buffers[5];
    int64_t *times = malloc(batch * sizeof *times);
    for (size_t i = 0; i < batch; i++) times[i] = variant.lowest ? 0 : variant.wide_gap ? 1 : 1 + rand() % 999;
    int own_t = variant.own_t || variant.wide_gap || call == LOSS;

    lipv_batch shape = batch_of(dtype, batch, size);
    lipv_generator generator = {.seed = 7};
    lipv_step_args step;
    lipv_loss_args loss;
    size_t t_count = own_t ? batch : 1;
    if (!own_t) times[0] = 500;
    shape.parallel = openmp_team, shape.threads = threads;
    check(lipv_step_init(&step, sizeof step)), check(lipv_loss_init(&loss, sizeof loss));
    step.model_output = loss.model_output = model, step.model_output_size = loss.model_output_size = 2 * n;
    step.model_dtype = loss.model_dtype = model_dtype, step.channels = loss.channels = variant.channels;
    step.layout = loss.layout = variant.in_memory ? LIPV_CHANNELS_LAST_IN_MEMORY : variant.channels ? LIPV_CHANNELS_LAST : 0;
    step.x = loss.x0 = x, step.x_prev = loss.grad = out;
    step.noise = call == STEP ? noise : NULL, step.generator = call == STEP ? NULL : &generator;
    step.sampler = variant.sampler;
    if (variant.sampler == LIPV_SAMPLER_MULTISTEP) step.previous_x0 = step.x0 = uncond;
    if (variant.fixed) {
        step.variance = loss.variance = LIPV_VARIANCE_FIXED_SMALL;
        step.model_output_size = loss.model_output_size = n;
    }
    for (size_t i = 0; variant.masked && i < n; i++) ((float *)uncond)[i] = i % 7 > 0;
    if (variant.masked) loss.mask = uncond;
    if (variant.guided) step.uncond = uncond, step.guidance_scale = 4;
    if (variant.thresholded) step.threshold_quantile = 0.95, step.threshold_max = INFINITY;
    loss.noise = noise, loss.data = LIPV_DATA_UNCHECKED_PIXELS, loss.loss = means;

    double time = TIME(4e6, check(call == LOSS        ? lipv_loss(schedule, &shape, times, t_count, &loss)
                                  : call == VARIANCE  ? lipv_variance_at(schedule, &shape, times, t_count, x, out, NULL)
                                  : call == NORMAL    ? lipv_normal(&shape, &generator, out)
                                  : call == ADD_NOISE ? lipv_add_noise(schedule, &shape, times, t_count, x, noise, out)
                                  : call == PRIOR     ? lipv_prior_bpd(schedule, &shape, x, means)
                                                      : lipv_step(schedule, &shape, times, t_count, &step)));

    size_t of_x[] = {3, 2, 2, 2, 1, 3, 1}, of_model[] = {2, 2, 4, 0, 0, 0, 0};
    size_t half_moved = n * (of_x[call] * each + (of_model[call] + variant.guided) * model_each) / 2;
    char *from = memset(malloc(half_moved), 1, half_moved), *to = memset(malloc(half_moved), 1, half_moved);
    double copied = TIME(2e6, copy(to, from, half_moved, half_moved > 200000 ? threads : 1));
    if (variant.label) {
        printf("%-18s %-20s %7zu x %-7zu %3d | %9.2f %6.3f | %5.2fx", names[call], variant.label, batch, size,
               threads, time / 1e3, time / n, time / copied);
        plain ? printf(" %5.2fx\n", time / n / plain) : printf("\n");
    }
    fflush(stdout);
    for (size_t i = 0; i < COUNT(buffers); i++) free(buffers[i]);
    free(times), free(from), free(to);
    return time / n;
}

int main(int argc, char **argv) {
    int sections = argc > 1 ? atoi(argv[1]) : 9, cores = lipv_num_threads();
    check(lipv_schedule_linear(1000, 0, 0, &schedule));
    print_machine();
    printf("%-18s %-20s %17s %3s | %9s %6s | %6s %6s\n", "call", "variant", "batch x size", "thr", "us",
           "ns/el", "copy", "plain");

    // New threads are slow for a while, which would flatter every ratio to the first plain time.
    for (double end = now() + 1e9; now() < end;) copy((char[64]){0}, (char[64]){0}, 64, cores);
    printf("-- targets over the plain time: last in memory 1.3x, or 2x with own noise; thresholding 3x\n");
    variant plain = {.label = "plain"};
    variant variants[] = {
        {.label = "channels last, 3", .channels = 3},
        {.label = "channels last, 4", .channels = 4},
        {.label = "channels last, 16", .channels = 16},
        {.label = "last in memory, 3", .channels = 3, .in_memory = 1},
        {.label = "last in memory, 4", .channels = 4, .in_memory = 1},
        {.label = "f16", .dtype = LIPV_F16},
        {.label = "bf16", .dtype = LIPV_BF16},
        {.label = "f16 network", .model_dtype = LIPV_F16},
        {.label = "bf16 network, last 3", .model_dtype = LIPV_BF16, .channels = 3},
        {.label = "own t, 16 elements", .small_samples = 16, .own_t = 1},
        {.label = "own t, 2 elements", .small_samples = 2, .own_t = 1},
        {.label = "one t, 16 elements", .small_samples = 16},
        {.label = "one t, 2 elements", .small_samples = 2},
        {.label = "one t, 7 elements", .small_samples = 7},
        {.label = "fixed variance", .fixed = 1},
        {.label = "DDIM", .sampler = LIPV_SAMPLER_DDIM},
        {.label = "multistep", .sampler = LIPV_SAMPLER_MULTISTEP},
        {.label = "mask", .masked = 1},
        {.label = "wide gap", .wide_gap = 1},
        {.label = "unaligned", .unaligned = 1},
        {.label = "f64", .dtype = LIPV_F64},
        {.label = "guidance", .guided = 1},
        {.label = "thresholding", .thresholded = 1},
        {.label = "lowest timestep", .lowest = 1},
    };
    for (call call = STEP; call <= LOSS; call++) {
        for (size_t size = 16384; size <= 49152; size *= 3) {
            row(call, plain, 4, size, cores, 0);
            for (size_t i = 0; i < COUNT(variants); i++) {
                variant next = variants[i];
                if (call == LOSS ? next.guided || next.thresholded || next.sampler : next.lowest || next.masked) continue;
                if (call == SEEDED_STEP && next.sampler) continue;
                // 4,096 small samples are as many elements as the smaller shape.
                if (size != 49152 && !(next.small_samples == 16 && next.own_t)) continue;
                // A shared machine's speed drifts, so the plain case is timed again each time.
                row(call, next, 4, size, cores, row(call, (variant){0}, 4, size, cores, 0));
            }
        }
    }
    if (sections < 2) return 0;

    if (lipv_simd_level() >= LIPV_SIMD_AVX2) {
        printf("-- AVX2, then an x86 without it, on one thread; target: 8x\n");
        int32_t level = lipv_simd_level();
        for (call call = STEP; call <= VARIANCE; call++) {
            for (int32_t dtype = LIPV_F32; dtype <= LIPV_F64; dtype++) {
                variant typed = {.label = dtype == LIPV_F32 ? "f32" : "f64", .dtype = dtype};
                check(lipv_set_simd_level(LIPV_SIMD_AVX2));
                double with_avx2 = row(call, typed, 4, 49152, 1, 0);
                check(lipv_set_simd_level(LIPV_SIMD_BASELINE));
                row(call, typed, 4, 49152, 1, with_avx2);
            }
        }
        check(lipv_set_simd_level(level));
    }

    printf("-- sizes, on one thread and on all\n");
    size_t shapes[][2] = {{1, 16}, {1, 4096}, {3, 10007}, {5, 20011}, {4, 49152}, {16, 196608}, {163, 196611}};
    for (call call = STEP; call <= PRIOR; call++) {
        for (size_t i = 0; i < COUNT(shapes); i++) {
            row(call, plain, shapes[i][0], shapes[i][1], 1, 0);
            if (cores > 1 && i > 2) row(call, plain, shapes[i][0], shapes[i][1], cores, 0);
        }
    }
    return 0;
}
