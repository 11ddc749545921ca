// Samples a mixture of two Gaussians. Its exact denoiser stands in for a trained network.
#include <lipv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 100000, STEPS = 100 };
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

int main(void) {
    static float x[SAMPLES], output[SAMPLES][2];
    lipv_schedule *training, *schedule;
    int64_t timesteps[STEPS];
    check(lipv_schedule_linear(1000, 0, 0, &training));
    check(lipv_schedule_respace_n(training, STEPS, LIPV_SPACING_OPENAI, 0, &schedule));
    check(lipv_schedule_timesteps(schedule, timesteps, STEPS));

    check(lipv_normal(&(lipv_normal_args){.struct_size = sizeof(lipv_normal_args),
                                          .batch = SAMPLES, .sample_size = 1, .seed = 42, .out = x}));
    for (int i = 0; i < STEPS; i++) {
        lipv_coefficients step = {.struct_size = sizeof step};
        check(lipv_schedule_at(schedule, timesteps[i], &step));
        for (int n = 0; n < SAMPLES; n++) network(&step, x[n], output[n]);

        check(lipv_step(schedule, &(lipv_step_args){.struct_size = sizeof(lipv_step_args),
                                                    .batch = SAMPLES, .sample_size = 1,
                                                    .t = timesteps[i], .model_output = output,
                                                    .x = x, .x_prev = x, .seed = 42}));
    }

    for (int power = 1; power <= 4; power++) {
        double moment = 0;
        for (int n = 0; n < SAMPLES; n++) moment += pow(x[n], power) / SAMPLES;
        printf("moment %d: %.4f\n", power, moment);
    }
    lipv_schedule_free(schedule);
    lipv_schedule_free(training);
    return 0;
}
