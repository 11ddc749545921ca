// Samples a mixture of two Gaussians. Its exact denoiser stands in for a trained network.
#include <lipv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef SAMPLES
#define SAMPLES 100000
#endif
enum { STEPS = 100 };
static const double weight[2] = {0.3, 0.7}, centre[2] = {-2, 1}, width = 0.5;

static void check(lipv_status status) {
    if (status != LIPV_OK) {
        fprintf(stderr, "%s\n", lipv_last_error());
        exit(1);
    }
}

// What a perfect network would output for x: the expected noise, then v.
static void network(const lipv_coefficients *step, float x, float output[2]) {
    double a = step->alpha_bar, spread = a * width * width + 1 - a;
    double total = 0, mean = 0, square = 0;
    for (int k = 0; k < 2; k++) {
        double offset = x - sqrt(a) * centre[k];
        double share = weight[k] * exp(-offset * offset / (2 * spread));
        double x0 = centre[k] + sqrt(a) * width * width / spread * offset;
        total += share, mean += share * x0, square += share * x0 * x0;
    }
    mean /= total;
    double doubt = square / total - mean * mean + width * width * (1 - a) / spread;
    double variance = step->beta_tilde + step->mean_x0 * step->mean_x0 * doubt;
    output[0] = (x - sqrt(a) * mean) / sqrt(1 - a);
    output[1] = 2 * (log(variance) - step->min_log_variance) / step->gap - 1;
}

// Only the respaced schedule leaves this function, so no step can be given the other.
static lipv_schedule *make_schedule(void) {
    lipv_schedule *training, *respaced;
    check(lipv_schedule_linear(1000, 0.0001, 0.02, &training));
    check(lipv_schedule_respace_n(training, STEPS, LIPV_SPACING_OPENAI, 0, &respaced));
    lipv_schedule_free(training);
    return respaced;
}

int main(void) {
    static float x[SAMPLES], output[SAMPLES][2];
    lipv_schedule *schedule = make_schedule();
    int64_t t[STEPS];
    check(lipv_schedule_timesteps(schedule, t, STEPS));

    lipv_batch batch;
    lipv_generator generator = {.seed = 42};
    check(lipv_batch_init(&batch, sizeof batch, LIPV_F32, SAMPLES, 1));
    check(lipv_normal(&batch, &generator, x));

    lipv_step_args step;
    check(lipv_step_init(&step, sizeof step));
    step.model_output = output;
    step.model_output_size = 2 * SAMPLES;
    step.x = step.x_prev = x;
    step.generator = &generator;
    for (int i = 0; i < STEPS; i++) {
        lipv_coefficients at = {.struct_size = sizeof at};
        check(lipv_schedule_at(schedule, t[i], &at));
        for (int n = 0; n < SAMPLES; n++) network(&at, x[n], output[n]);
        check(lipv_step(schedule, &batch, &t[i], 1, &step));
    }

    for (int power = 1; power <= 4; power++) {
        double moment = 0;
        for (int n = 0; n < SAMPLES; n++) moment += pow(x[n], power) / SAMPLES;
        printf("moment %d: %.4f\n", power, moment);
    }
    lipv_schedule_free(schedule);
    return 0;
}
