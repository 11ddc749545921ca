// Runs google/ddpm-cifar10-32. It samples four images, then varies them (img2img), and then paints
// their right halves afresh (inpainting). `make cifar10` builds and runs it.
#include <lipv.h>
#include <string.h>

#include "network.h"
#include "picture.h"

enum { TRAINING_STEPS = 1000 };
// RePaint goes through each stretch of JUMP steps VISITS times.
enum { JUMP = 5, VISITS = 3 };

static lipv_schedule *schedule;
static int64_t t[TRAINING_STEPS];
static int steps;
static lipv_batch batch;
static lipv_generator generator = {.seed = 1};
static int32_t sampler = LIPV_SAMPLER_MULTISTEP, variance = LIPV_VARIANCE_FIXED_SMALL;

static void check(lipv_status status) {
    if (status != LIPV_OK) fprintf(stderr, "%s\n", lipv_last_error()), exit(1);
}

// The betas are those of the model's scheduler_config.json. The paper's sampler gets diffusers' spacing.
static lipv_schedule *make_schedule(size_t length) {
    int32_t spacing = sampler == LIPV_SAMPLER_DDPM ? LIPV_SPACING_LEADING : LIPV_SPACING_MULTISTEP;
    lipv_schedule *training, *respaced;
    check(lipv_schedule_linear(TRAINING_STEPS, 0.0001, 0.02, &training));
    check(lipv_schedule_respace_n(training, length, spacing, 0, &respaced));
    lipv_schedule_free(training);
    return respaced;
}

// Takes x from t[i] to t[i + 1], or from the lowest timestep to a clean image. `follows` says that the
// last call took this same x down to t[i].
static void denoise(images x, int i, int32_t kind, int follows) {
    static images output, x0;
    predict_noise(x, t[i], output);

    lipv_step_args step;
    check(lipv_step_init(&step, sizeof step));
    step.model_output = output;
    step.model_output_size = SAMPLES * SIZE;
    step.variance = variance;
    step.sampler = kind;
    step.x0 = x0;
    step.previous_x0 = follows ? x0 : NULL;
    step.clip = 1;
    step.x = step.x_prev = x;
    step.generator = &generator;
    check(lipv_step(schedule, &batch, &t[i], 1, &step));
}

static void noise_to(int i, const images clean, images noisy) {
    check(lipv_normal(&batch, &generator, noisy));
    check(lipv_add_noise(schedule, &batch, &t[i], 1, clean, noisy, noisy));
}

static void sample(images x) {
    check(lipv_normal(&batch, &generator, x));
    for (int i = 0; i < steps; i++) denoise(x, i, sampler, i > 0);
}

// Starting at a higher timestep would keep less of the original.
static void img2img(const images original, images x) {
    int first = steps * 4 / 5;
    noise_to(first, original, x);
    for (int i = first; i < steps; i++) denoise(x, i, sampler, i > first);
}

static void copy_left_halves(const images from, images to) {
    for (int row = 0; row < SAMPLES * CHANNELS * SIDE; row++)
        memcpy(to + row * SIDE, from + row * SIDE, SIDE / 2 * sizeof *to);
}

// Undoes the step at t[i] with one step of the forward process.
static void renoise(images x, int i) {
    static images noise;
    lipv_coefficients at = {.struct_size = sizeof at};
    check(lipv_schedule_at(schedule, t[i], &at));
    check(lipv_normal(&batch, &generator, noise));
    for (int n = 0; n < SAMPLES * SIZE; n++) x[n] = sqrt(1 - at.beta) * x[n] + sqrt(at.beta) * noise[n];
}

// RePaint (Lugmayr and others, 2022). Before each step, the known half is replaced by the original
// at that step's noise level. Jumping back up gives the other half time to come to match it.
// That takes fresh noise at each step, so it is always the paper's sampler.
static void inpaint(const images original, images x) {
    static images known;
    check(lipv_normal(&batch, &generator, x));
    for (int i = 0, visits = 0; i < steps;) {
        noise_to(i, original, known);
        copy_left_halves(known, x);
        denoise(x, i++, LIPV_SAMPLER_DDPM, 0);

        int ends_a_stretch = i > JUMP && (steps - i) % JUMP == 0;
        if (ends_a_stretch && ++visits % VISITS != 0)
            for (int back = 0; back < JUMP; back++) renoise(x, --i);
    }
    copy_left_halves(original, x);
}

static int usage(void) {
    fputs("usage: cifar10 NETWORK.onnx PICTURE.png [STEPS [multistep|small|large [FILE_FOR_THE_FLOATS]]]\n", stderr);
    return 2;
}

int main(int argc, char **argv) {
    char extra;
    steps = 20;
    if (argc < 3 || argc > 6 || (argc > 3 && (sscanf(argv[3], "%d %c", &steps, &extra) != 1 || steps < 0)))
        return usage();
    if (argc > 4 && strcmp(argv[4], "multistep") != 0) {
        sampler = LIPV_SAMPLER_DDPM;
        if (strcmp(argv[4], "large") == 0) variance = LIPV_VARIANCE_FIXED_LARGE;
        else if (strcmp(argv[4], "small") != 0) return usage();
    }

    schedule = make_schedule(steps);
    check(lipv_schedule_timesteps(schedule, t, TRAINING_STEPS));
    check(lipv_batch_init(&batch, sizeof batch, LIPV_F32, SAMPLES, SIZE));
    open_network(argv[1]);

    static images rows[3];
    fputs("sampling\n", stderr), sample(rows[0]);
    fputs("img2img\n", stderr), img2img(rows[0], rows[1]);
    fputs("inpainting\n", stderr), inpaint(rows[0], rows[2]);
    close_network();
    lipv_schedule_free(schedule);

    write_picture(argv[2], rows, 3);
    printf("wrote %s\n", argv[2]);
    if (argc > 5) {
        FILE *file = fopen(argv[5], "wb");
        if (!file || fwrite(rows, sizeof rows, 1, file) != 1 || fclose(file)) return perror(argv[5]), 1;
    }
    return 0;
}
