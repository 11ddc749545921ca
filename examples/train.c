// Trains a tiny network on eight Gaussians in the plane, with lipv's loss and gradient. Then it
// measures bits per dimension, and samples. Compile with -O3.
// Usage: train [iterations [file for the samples and variances]]
#include <lipv.h>
#include <stdio.h>

#include "network.h"

enum { T = 1000 };

static float x0[BATCH][2], noise[BATCH][2], x[BATCH][2], predicted[BATCH][2], v[BATCH][2];
static int64_t t[BATCH];
static int iterations = 10000;
static lipv_schedule *schedule;
static lipv_batch batch;
static lipv_generator generator = {.seed = 1};

static void check(lipv_status status) {
    if (status != LIPV_OK) {
        fprintf(stderr, "%s\n", lipv_last_error());
        exit(1);
    }
}

// There is only ever one schedule, so no call can be given the wrong one.
static void replace_schedule(lipv_schedule *next) {
    lipv_schedule_free(schedule);
    schedule = next;
}

static void respace(int steps, int32_t spacing) {
    lipv_schedule *respaced;
    check(lipv_schedule_respace_n(schedule, steps, spacing, 0, &respaced));
    replace_schedule(respaced);
}

static void draw(float out[BATCH][2]) { check(lipv_normal(&batch, &generator, out)); }

// Draws 8-bit data from modes of width 0.05 on a ring, noises it to t, and runs the network.
static void predict_on_fresh_data(void) {
    draw(x0);
    for (int n = 0; n < BATCH; n++) {
        float angle = n % 8 * 0.78539816f, centre[2] = {0.7f * cosf(angle), 0.7f * sinf(angle)};
        for (int d = 0; d < 2; d++) x0[n][d] = roundf((centre[d] + 0.05f * x0[n][d] + 1) * 127.5f) / 127.5f - 1;
    }
    draw(noise);
    check(lipv_add_noise(schedule, &batch, t, BATCH, x0, noise, x));
    forward(x, t, predicted, v);
}

static lipv_loss_args loss_args(void) {
    lipv_loss_args args;
    check(lipv_loss_init(&args, sizeof args));
    args.model_output = predicted, args.model_output_size = 2 * BATCH, args.v = v;
    args.x0 = x0, args.noise = noise, args.data = LIPV_DATA_PIXELS;
    return args;
}

static double mean(const float *values, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += values[i];
    return sum / count;
}

static void train(void) {
    float losses[BATCH], by_noise[BATCH][2], by_v[BATCH][2];
    double recent = 0;
    for (int i = 1; i <= iterations; i++) {
        for (int n = 0; n < BATCH; n++) t[n] = rand() % T;
        predict_on_fresh_data();
        lipv_loss_args args = loss_args();
        args.loss = losses, args.grad = by_noise, args.grad_v = by_v;
        // x0 is clipped as it will be in sampling. Otherwise the highest timestep's term, where a
        // miss is magnified 20,000 times, would drown the others.
        args.clip = 1;
        check(lipv_loss(schedule, &batch, t, BATCH, &args));
        backward(by_noise, by_v);
        adam(fminf(i / 100.0f, 1) * 0.005f * (iterations + 1 - i) / iterations);

        recent += mean(losses, BATCH) / 1000;
        if (i % 1000 == 0) {
            printf("iteration %5d: loss %.4f\n", i, recent);
            fflush(stdout);
            recent = 0;
        }
    }
}

// Measures the error of the predicted x0 at a few dozen timesteps, most of them low, where it
// changes fastest. The schedule then has a fitted variance, and can choose its own steps.
static void fit(void) {
    enum { POINTS = 32, ROUNDS = 16 };
    int64_t timesteps[POINTS];
    double errors[POINTS] = {0};
    float guess[BATCH][2];
    lipv_step_args args;
    check(lipv_step_init(&args, sizeof args));
    args.model_output = predicted, args.model_output_size = 2 * BATCH, args.v = v, args.clip = 1;
    args.x = x, args.x0 = guess;
    for (int i = 0; i < POINTS; i++) {
        timesteps[i] = i * i * (T - 1) / ((POINTS - 1) * (POINTS - 1));
        for (int n = 0; n < BATCH; n++) t[n] = timesteps[i];
        for (int round = 0; round < ROUNDS; round++) {
            predict_on_fresh_data();
            check(lipv_step(schedule, &batch, t, BATCH, &args));
            for (int n = 0; n < BATCH; n++)
                for (int d = 0; d < 2; d++) errors[i] += pow(guess[n][d] - x0[n][d], 2) / (2 * BATCH * ROUNDS);
        }
    }
    lipv_schedule *fitted;
    check(lipv_schedule_fit(schedule, timesteps, errors, POINTS, &fitted));
    replace_schedule(fitted);
}

// The variational bound under each kind of variance: the prior term plus a term for each step.
static void measure(int steps, int32_t spacing) {
    int64_t timesteps[T];
    float terms[BATCH];
    double bits[4] = {0};
    respace(steps, spacing);
    check(lipv_schedule_timesteps(schedule, timesteps, T));
    for (int i = 0; i < steps; i++) {
        // The terms of the lowest timesteps are the largest, so they get the most data.
        int rounds = 1 + iterations / 40 / (steps - i);
        for (int n = 0; n < BATCH; n++) t[n] = timesteps[i];
        for (int round = 0; round < rounds; round++) {
            predict_on_fresh_data();
            for (int kind = 0; kind < 4; kind++) {
                lipv_loss_args args = loss_args();
                args.variance = kind, args.clip = 1, args.vb = terms;
                if (kind != LIPV_VARIANCE_LEARNED_RANGE) args.v = NULL;
                check(lipv_loss(schedule, &batch, t, BATCH, &args));
                bits[kind] += mean(terms, BATCH) / rounds;
            }
        }
    }
    check(lipv_prior_bpd(schedule, &batch, x0, terms));
    double prior = mean(terms, BATCH);
    printf("%4d %s steps: learned %.2f, fixed small %.2f, fixed large %.2f, fitted %.2f bits/dim\n", steps,
           spacing == LIPV_SPACING_FITTED ? "chosen" : "even", prior + bits[0], prior + bits[1], prior + bits[2],
           prior + bits[3]);
}

// Returns the share of the samples within 0.15 of a mode.
static double sample(FILE *file) {
    float log_variance[BATCH][2];
    double near = 0;
    lipv_step_args args;
    check(lipv_step_init(&args, sizeof args));
    args.model_output = predicted, args.model_output_size = 2 * BATCH, args.v = v, args.clip = 1;
    args.x = args.x_prev = x, args.log_variance = log_variance, args.generator = &generator;
    draw(x);
    for (int now = T - 1; now >= 0; now--) {
        for (int n = 0; n < BATCH; n++) t[n] = now;
        forward(x, t, predicted, v);
        check(lipv_step(schedule, &batch, t, BATCH, &args));
        lipv_coefficients step = {.struct_size = sizeof step};
        check(lipv_schedule_at(schedule, now, &step));
        if (file) fprintf(file, "variance %d %.9g %.9g %.9g\n", now, exp(step.min_log_variance),
                          exp(mean(&log_variance[0][0], 2 * BATCH)), step.beta);
    }
    for (int n = 0; n < BATCH; n++) {
        float angle = roundf(atan2f(x[n][1], x[n][0]) / 0.78539816f) * 0.78539816f;
        near += hypotf(x[n][0] - 0.7f * cosf(angle), x[n][1] - 0.7f * sinf(angle)) < 0.15f;
        if (file) fprintf(file, "sample %g %g\n", x[n][0], x[n][1]);
    }
    return near / BATCH;
}

int main(int argc, char **argv) {
    FILE *file = argc > 2 ? fopen(argv[2], "w") : NULL;
    if (argc > 2 && !file) return perror(argv[2]), 1;
    check(lipv_schedule_cosine(T, &schedule));
    check(lipv_batch_init(&batch, sizeof batch, LIPV_F32, BATCH, 2));
    initialise();
    if (argc > 1) iterations = atoi(argv[1]);
    train();
    fit();
    measure(25, LIPV_SPACING_OPENAI);
    measure(25, LIPV_SPACING_FITTED);
    measure(100, LIPV_SPACING_OPENAI);
    measure(100, LIPV_SPACING_FITTED);
    measure(1000, LIPV_SPACING_OPENAI);

    respace(T, LIPV_SPACING_OPENAI);
    int batches = file ? 8 : 1;
    double near = 0;
    for (int i = 0; i < batches; i++) near += sample(file) / batches;
    printf("samples near a mode: %.1f%%\n", 100 * near);
    lipv_schedule_free(schedule);
    return file ? fclose(file) : 0;
}
