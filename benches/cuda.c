// The calls on a GPU, beside a device copy of the bytes that they move. Build it with nvcc.
#include <cuda_runtime_api.h>

#include "timing.h"

typedef enum { VARIANCE, STEP, SEEDED_STEP, LOSS, NORMAL, ADD_NOISE } call;

static lipv_schedule *schedule;
static cudaStream_t stream;
static void *model, *x, *noise, *out, *means, *times;

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(1);
}

// Microseconds for each of many queued calls, by the host's clock, so launches count too.
#define QUEUED(calls, statement) \
    (TIME(1e6, for (int i_ = 0; i_ < (calls); i_++) statement; check_cuda(cudaStreamSynchronize(stream))) / (calls) / 1e3)

static void fill(void *buffer, size_t count, int32_t dtype, uint64_t seed) {
    check(lipv_normal(&(lipv_normal_args){.struct_size = sizeof(lipv_normal_args), .batch = 1, .sample_size = count,
                                          .dtype = dtype, .device = LIPV_DEVICE_CUDA, .stream = stream,
                                          .seed = seed, .out = buffer}));
}

static void row(call call, const char *label, size_t batch, size_t size, lipv_step_args options) {
    static const char *names[] = {"variance_at", "step, given noise", "step, own noise", "loss + gradient", "normal", "add_noise"};
    int32_t dtype = options.dtype ? options.dtype : LIPV_F32, model_dtype = options.model_dtype ? options.model_dtype : dtype;
    size_t n = batch * size, bytes[] = {0, 4, 8, 2, 2};
    if (call == VARIANCE) dtype = model_dtype;
    fill(model, 2 * n, model_dtype, 1), fill(x, n, dtype, 2), fill(noise, n, dtype, 3);

#define SHAPE(type) .struct_size = sizeof(type), .batch = batch, .sample_size = size, .dtype = dtype, \
                    .device = LIPV_DEVICE_CUDA, .stream = stream
#define NETWORK .model_output = model, .model_dtype = model_dtype, .channels = options.channels, \
                .layout = options.channels ? LIPV_CHANNELS_LAST : LIPV_CHANNELS_FIRST
    lipv_step_args step = {SHAPE(lipv_step_args), NETWORK, .t = 500, .x = x, .x_prev = out,
                           .noise = call == STEP ? noise : NULL, .seed = call == STEP ? 0 : 7,
                           .threshold_quantile = options.threshold_quantile, .threshold_max = options.threshold_max};
    lipv_loss_args loss = {SHAPE(lipv_loss_args), NETWORK, .t_per_sample = times, .x0 = x, .noise = noise,
                           .data = LIPV_DATA_PIXELS, .loss = means, .grad = out};
    lipv_variance_at_args variance = {SHAPE(lipv_variance_at_args), .t = 500, .v = x, .variance = out};
    lipv_normal_args normal = {SHAPE(lipv_normal_args), .out = out};
    lipv_add_noise_args add_noise = {SHAPE(lipv_add_noise_args), .t_per_sample = times, .x0 = x, .noise = noise, .x_t = out};

    int calls = n > 10000000 ? 10 : 300;
    double time = QUEUED(calls, check(call == LOSS        ? lipv_loss(schedule, &loss)
                                      : call == VARIANCE  ? lipv_variance_at(schedule, &variance)
                                      : call == NORMAL    ? lipv_normal(&normal)
                                      : call == ADD_NOISE ? lipv_add_noise(schedule, &add_noise)
                                                          : lipv_step(schedule, &step)));
    size_t of_x[] = {2, 3, 2, 2, 1, 3}, of_model[] = {0, 2, 2, 4, 0, 0};
    size_t half_moved = n * (of_x[call] * bytes[dtype] + of_model[call] * bytes[model_dtype]) / 2;
    double copied = QUEUED(calls, check_cuda(cudaMemcpyAsync(out, model, half_moved, cudaMemcpyDeviceToDevice, stream)));
    printf("%-18s %-17s %6zu x %-7zu | %8.1f %8.1f %5.0f%%\n", names[call], label, batch, size, time, copied, 100 * copied / time);
    fflush(stdout);
}

// With an argument, only the rows that have targets.
int main(int argc, char **argv) {
    enum { MOST_SAMPLES = 65536 };
    static int64_t host_times[MOST_SAMPLES];
    struct cudaDeviceProp device;
    check_cuda(cudaGetDeviceProperties(&device, 0));
    check_cuda(cudaStreamCreate(&stream));
    check(lipv_schedule_linear(1000, 0, 0, &schedule));
    void **buffers[] = {&model, &x, &noise, &out, &means, &times};
    for (size_t i = 0; i < COUNT(buffers); i++) check_cuda(cudaMalloc(buffers[i], (size_t)256 * 196608 * 24));
    for (int i = 0; i < MOST_SAMPLES; i++) host_times[i] = 1 + rand() % 999;
    check_cuda(cudaMemcpy(times, host_times, sizeof host_times, cudaMemcpyHostToDevice));
    printf("%s: microseconds for lipv and the copy, and lipv's share of the copy's bandwidth\n", device.name);

    printf("-- targets: 10 microseconds for the small shapes; 85%% for the large, 75%% with own noise\n");
    for (call call = VARIANCE; call <= LOSS; call++) {
        if (argc < 2) row(call, "f32", 1, 4096, (lipv_step_args){0});
        row(call, "f32", 4, 49152, (lipv_step_args){0});
        row(call, "f32", 256, 196608, (lipv_step_args){0});
        if (argc < 2) row(call, "f16 network", 256, 196608, (lipv_step_args){.model_dtype = LIPV_F16});
        row(call, "bf16 network", 256, 196608, (lipv_step_args){.model_dtype = LIPV_BF16});
    }
    if (argc > 1) return 0;

    printf("-- other types, layouts and shapes\n");
    for (call call = STEP; call <= LOSS; call += 2) {
        row(call, "f64", 256, 196608, (lipv_step_args){.dtype = LIPV_F64});
        row(call, "bf16", 256, 196608, (lipv_step_args){.dtype = LIPV_BF16});
        row(call, "channels last, 3", 256, 196608, (lipv_step_args){.channels = 3});
        row(call, "channels last, 4", 256, 196608, (lipv_step_args){.channels = 4});
        row(call, "f32", 255, 196611, (lipv_step_args){0});
        row(call, "f32", MOST_SAMPLES, 16, (lipv_step_args){0});
        row(call, "f32", 1, 3 << 20, (lipv_step_args){0});
    }
    lipv_step_args thresholded = {.threshold_quantile = 0.95, .threshold_max = 1.5};
    row(STEP, "thresholding", 4, 49152, thresholded);
    row(STEP, "thresholding", 256, 196608, thresholded);
    row(NORMAL, "f32", 256, 196608, (lipv_step_args){0});
    row(ADD_NOISE, "f32", 256, 196608, (lipv_step_args){0});
    return 0;
}
