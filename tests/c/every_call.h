// Calls every entry point, on buffers that end at an unmapped page, and hashes all the results.
// It does no floating-point arithmetic of its own, so it runs under any settings.
#include "system.h"

#include <lipv.h>
#include <string.h>

#define LIPV(name) ((__typeof__(&lipv_##name))find("lipv_" #name))

// SMALL is odd, for partial vectors. LARGE is enough for the step and the loss to wake threads.
enum { SMALL = 3 * 67, LARGE = 3 * 56001, BATCH = 2 };

static inline uint64_t mix(uint64_t hash, const void *data, size_t bytes) {
    for (size_t i = 0; i + 4 <= bytes; i += 4) {
        uint32_t word;
        memcpy(&word, (const char *)data + i, 4);
        hash = (hash ^ word) * 0x100000001b3;
    }
    return hash;
}

static inline uint64_t schedule_calls(void) {
    static const double betas[] = {1e-310, 0.2, 0.3, 1}, not_a_number = __builtin_nan("");
    static const int64_t kept[] = {0, 3};
    lipv_schedule *made[11];
    REQUIRE(!LIPV(schedule_from_betas)(betas, 4, &made[0]));
    REQUIRE(!LIPV(schedule_linear)(30, 0, 0, &made[1]));
    REQUIRE(!LIPV(schedule_scaled_linear)(30, 0.00085, 0.012, &made[2]));
    REQUIRE(!LIPV(schedule_sigmoid)(30, 1e-4, 0.02, &made[3]));
    REQUIRE(!LIPV(schedule_cosine)(30, &made[4]));
    REQUIRE(!LIPV(schedule_with_zero_terminal_snr)(made[2], &made[5]));
    REQUIRE(!LIPV(schedule_respace)(made[1], "4,3", &made[6]));
    REQUIRE(!LIPV(schedule_respace_n)(made[4], 7, LIPV_SPACING_TRAILING, 0, &made[7]));
    REQUIRE(!LIPV(schedule_keep)(made[0], kept, 2, &made[8]));
    REQUIRE(!LIPV(schedule_fit)(made[4], kept, betas + 1, 2, &made[9]));
    REQUIRE(!LIPV(schedule_respace_n)(made[9], 7, LIPV_SPACING_FITTED, 0, &made[10]));
    REQUIRE(LIPV(schedule_linear)(30, not_a_number, 0.5, &made[0]) == LIPV_ERROR_RANGE);
    REQUIRE(LIPV(variance_f64)(NULL, 0, 0.1, not_a_number, 0.5, NULL) == LIPV_ERROR_RANGE);
    REQUIRE(strstr(LIPV(last_error)(), "NaN") && LIPV(version)() && LIPV(status_string)(2));
    REQUIRE(LIPV(num_threads)() > 0 && LIPV(simd_level)() > 0 && !LIPV(set_simd_level)(LIPV_SIMD_BEST));

    uint64_t hash = 0;
    for (int i = 0; i < 11; i++) {
        int64_t timesteps[30];
        REQUIRE(!LIPV(schedule_timesteps)(made[i], timesteps, 30));
        for (size_t j = 0; j < LIPV(schedule_length)(made[i]); j++) {
            lipv_coefficients step = {.struct_size = sizeof step};
            REQUIRE(!LIPV(schedule_at)(made[i], timesteps[j], &step));
            hash = mix(hash, &step, sizeof step);
        }
        double table[30][LIPV_TABLE_COLUMNS];
        REQUIRE(!LIPV(schedule_table)(made[i], table[0], 30) && table[0][0] > 0);
        LIPV(schedule_free)(made[i]);
    }
    return hash;
}

static lipv_parallel host_team;

// Only thresholding and a mask need memory of their own, so they can be left out.
static inline uint64_t array_calls(const lipv_schedule *schedule, size_t size, int32_t dtype, int may_allocate) {
    static const double doubles[] = {1e-310, 1e300, -1e300, __builtin_nan(""), -72000};
    static const float floats[] = {1e-40f, 1e38f, -1e38f, __builtin_nanf(""), -9000};
    static const int64_t t[BATCH] = {0, 500};
    size_t n = BATCH * size, each = dtype == LIPV_F64 ? 8 : dtype == LIPV_F32 ? 4 : 2, bytes = n * each;
    void *model = guarded(2 * bytes), *grad = guarded(2 * bytes), *x = guarded(bytes), *out = guarded(bytes);
    double means[BATCH] = {0}, beta = 0.1, abar = 0.7, aprev = 0.8;
    int32_t count = SMALL, info;
    uint64_t hash = 0;

    lipv_batch batch, doubled;
    lipv_generator generator = {.seed = 3};
    lipv_step_args step;
    lipv_loss_args loss;
    REQUIRE(!LIPV(batch_init)(&batch, sizeof batch, dtype, BATCH, size) && !LIPV(step_init)(&step, sizeof step));
    REQUIRE(!LIPV(batch_init)(&doubled, sizeof doubled, dtype, BATCH, 2 * size) && !LIPV(loss_init)(&loss, sizeof loss));
    batch.parallel = host_team, batch.threads = host_team ? LIPV(num_threads)() : 0;

#define HASH(status, buffer, length) (REQUIRE(status == LIPV_OK), hash = mix(hash, buffer, length))
    HASH(LIPV(normal)(&doubled, &generator, model), model, 2 * bytes);
    HASH(LIPV(normal)(&batch, &generator, x), x, bytes);
    if (dtype == LIPV_F64) {
        memcpy(x, doubles, sizeof doubles);
        HASH(LIPV(learned_variance)(x, n, 0.02, 0.5, 0.51, out), out, bytes);
        HASH(LIPV(variance_f64)(x, n, 0.02, 0.5, 0.51, out), out, bytes);
        HASH((LIPV(dround_)(x, &count, &beta, &abar, &aprev, out, &info), info), out, count * each);
        HASH((LIPV(dvar_)(x, &count, &beta, &abar, &aprev, out, &info), info), out, count * each);
        HASH(LIPV(normal_f64)(3, 4, count, out), out, count * each);
        HASH(LIPV(step_f64)(model, x, x, out, n, 0.5, 0.51, 1, out), out, bytes);
        HASH((LIPV(drandn_)(&count, &count, &count, out, &info), info), out, count * each);
        HASH((LIPV(dstep_)(model, x, x, out, &count, &abar, &aprev, &beta, out, &info), info), out, count * each);
    } else if (dtype == LIPV_F32) {
        memcpy(x, floats, sizeof floats);
        HASH(LIPV(variance_f32)(x, n, 0.02, 0.5, 0.51, out), out, bytes);
        HASH((LIPV(svar_)(x, &count, &beta, &abar, &aprev, out, &info), info), out, count * each);
        HASH(LIPV(normal_f32)(3, 4, count, out), out, count * each);
        HASH(LIPV(step_f32)(model, x, x, out, n, 0.5, 0.51, 1, out), out, bytes);
        HASH((LIPV(srandn_)(&count, &count, &count, out, &info), info), out, count * each);
        HASH((LIPV(sstep_)(model, x, x, out, &count, &abar, &aprev, &beta, out, &info), info), out, count * each);
    }
    HASH(LIPV(variance_at)(schedule, &batch, t, BATCH, x, out, NULL), out, bytes);
    step.model_output = loss.model_output = model, step.model_output_size = loss.model_output_size = 2 * n;
    step.x = x, step.x_prev = out, step.generator = &generator, step.temperature = 0.7;
    HASH(LIPV(step)(schedule, &batch, t, BATCH, &step), out, bytes);
    step.threshold_quantile = 0.9, step.threshold_max = 3, step.layout = LIPV_CHANNELS_LAST_IN_MEMORY, step.channels = 3;
    if (may_allocate) HASH(LIPV(step)(schedule, &batch, t, BATCH, &step), out, bytes);
    HASH(LIPV(add_noise)(schedule, &batch, &t[1], 1, x, out, out), out, bytes);
    loss.layout = LIPV_CHANNELS_LAST, loss.channels = 3, loss.x0 = x, loss.noise = out;
    loss.data = LIPV_DATA_UNCHECKED_PIXELS, loss.loss = means, loss.grad = grad;
    HASH(LIPV(loss)(schedule, &batch, t, BATCH, &loss), grad, 2 * bytes);
    HASH(LIPV_OK, means, sizeof means);
    HASH(LIPV(prior_bpd)(schedule, &batch, x, means), means, sizeof means);
    step.threshold_quantile = step.threshold_max = 0, step.sampler = LIPV_SAMPLER_MULTISTEP, step.eta = 0.5;
    step.previous_x0 = step.x0 = out, step.x_prev = grad;
    HASH(LIPV(step)(schedule, &batch, t, BATCH, &step), grad, bytes);
    REQUIRE(!LIPV(variance_at)(schedule, &batch, t, BATCH, model, out, NULL));
    loss.mask = out;
    if (may_allocate) HASH(LIPV(loss)(schedule, &batch, t, BATCH, &loss), means, sizeof means);

    release(model, 2 * bytes), release(grad, 2 * bytes), release(x, bytes), release(out, bytes);
    return hash;
}

static inline lipv_schedule *usual_schedule(void) {
    lipv_schedule *schedule;
    REQUIRE(!LIPV(schedule_cosine)(1000, &schedule));
    return schedule;
}

static inline uint64_t every_call(const lipv_schedule *schedule) {
    uint64_t hash = schedule_calls() + array_calls(schedule, LARGE, LIPV_F32, 1);
    for (int32_t dtype = LIPV_F32; dtype <= LIPV_BF16; dtype++) hash = hash * 31 + array_calls(schedule, SMALL, dtype, 1);
    return hash;
}
