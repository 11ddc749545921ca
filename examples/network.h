// A tiny network for train.c: a 2-D point and a timestep in, the noise and v out. Plain C, with
// no diffusion maths in it.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef BATCH
#define BATCH 256
#endif
enum { LAYERS = 4, WIDTH = 64, FREQUENCIES = 7 };
static const int widths[LAYERS + 1] = {2 + 2 * FREQUENCIES, WIDTH, WIDTH, WIDTH, 4};

// Row WIDTH of a layer is its bias.
typedef float parameters[LAYERS][WIDTH + 1][WIDTH];
static parameters weights, gradient, first_moment, second_moment;
static float activations[BATCH][LAYERS + 1][WIDTH];

static void initialise(void) {
    for (int layer = 0; layer < LAYERS - 1; layer++)
        for (int i = 0; i < widths[layer]; i++)
            for (int j = 0; j < WIDTH; j++)
                weights[layer][i][j] = (2.0f * rand() / RAND_MAX - 1) * sqrtf(6.0f / widths[layer]);
}

static void forward(float x[BATCH][2], const int64_t *t, float noise[BATCH][2], float v[BATCH][2]) {
    for (int n = 0; n < BATCH; n++) {
        float(*a)[WIDTH] = activations[n], time = sqrtf(t[n] / 1000.0f);
        a[0][0] = 2 * x[n][0], a[0][1] = 2 * x[n][1];
        for (int k = 0; k < FREQUENCIES; k++) {
            a[0][2 + 2 * k] = sinf(time * (1 << k)) / (1 + k);
            a[0][3 + 2 * k] = cosf(time * (1 << k)) / (1 + k);
        }
        for (int layer = 0; layer < LAYERS; layer++) {
            float sum[WIDTH];
            memcpy(sum, weights[layer][WIDTH], sizeof sum);
            for (int i = 0; i < widths[layer]; i++)
                for (int j = 0; j < WIDTH; j++) sum[j] += a[layer][i] * weights[layer][i][j];
            for (int j = 0; j < WIDTH; j++) a[layer + 1][j] = sum[j] > 0 || layer == LAYERS - 1 ? sum[j] : 0;
        }
        memcpy(noise[n], a[LAYERS], sizeof noise[n]);
        memcpy(v[n], a[LAYERS] + 2, sizeof v[n]);
    }
}

// Takes the gradient by the outputs of the last forward pass.
static void backward(float by_noise[BATCH][2], float by_v[BATCH][2]) {
    static float transposed[LAYERS][WIDTH][WIDTH];
    for (int layer = 0; layer < LAYERS; layer++)
        for (int i = 0; i < WIDTH; i++)
            for (int j = 0; j < WIDTH; j++) transposed[layer][j][i] = weights[layer][i][j];
    memset(gradient, 0, sizeof gradient);

    for (int n = 0; n < BATCH; n++) {
        float delta[WIDTH] = {by_noise[n][0], by_noise[n][1], by_v[n][0], by_v[n][1]};
        for (int layer = LAYERS - 1; layer >= 0; layer--) {
            float *input = activations[n][layer], sum[WIDTH] = {0};
            for (int j = 0; j < WIDTH; j++) gradient[layer][WIDTH][j] += delta[j];
            for (int i = 0; i < widths[layer]; i++)
                for (int j = 0; j < WIDTH; j++) gradient[layer][i][j] += input[i] * delta[j];
            for (int j = 0; layer > 0 && j < widths[layer + 1]; j++)
                for (int i = 0; i < WIDTH; i++) sum[i] += transposed[layer][j][i] * delta[j];
            for (int i = 0; i < WIDTH; i++) delta[i] = input[i] > 0 ? sum[i] : 0;
        }
    }
}

// The offsets keep a dead unit's moments from becoming denormal, which is slow.
static void adam(float rate) {
    for (int layer = 0; layer < LAYERS; layer++)
        for (int i = 0; i <= WIDTH; i++)
            for (int j = 0; j < WIDTH; j++) {
                float g = gradient[layer][i][j], *m = &first_moment[layer][i][j], *s = &second_moment[layer][i][j];
                *m = 0.9f * *m + 0.1f * g + 1e-20f;
                *s = 0.99f * *s + 0.01f * g * g + 1e-12f;
                weights[layer][i][j] -= rate * *m / sqrtf(*s);
            }
}
