// The calls on a GPU, beside a device copy of the bytes that they move. Build it with nvcc.
#include <cuda_runtime_api.h>

#include "timing.h"

typedef enum { VARIANCE, STEP, SEEDED_STEP, LOSS, NORMAL, ADD_NOISE } call;

static lipv_schedule *schedule;
static lipv_generator generator;
static cudaStream_t stream;
static void *model, *x, *noise, *out, *means, *times;

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(1);
}

// Microseconds for each of many queued calls, by the host's clock, so launches count too.
#define QUEUED(calls, statement) \
    (TIME(1e6, for (int i_ = 0; i_ < (calls); i_++) statement; check_cuda(cudaStreamSynchronize(stream))) / (calls) / 1e3)

typedef struct {
    int32_t dtype, model_dtype, layout;
    size_t channels;
    double threshold_max;
} variant;

static lipv_batch on_the_gpu(int32_t dtype, size_t samples, size_t size) {
    lipv_batch batch = batch_of(dtype, samples, size);
    batch.device = LIPV_DEVICE_CUDA, batch.stream = stream;
    return batch;
}

static void fill(void *buffer, size_t count, int32_t dtype) {
    lipv_batch batch = on_the_gpu(dtype, 1, count);
    check(lipv_normal(&batch, &generator, buffer));
}

static void row(call call, const char *label, size_t samples, size_t size, variant options) {
    static const char *names[] = {"variance_at", "step, given noise", "step, own noise", "loss + gradient", "normal", "add_noise"};
    int32_t dtype = options.dtype ? options.dtype : LIPV_F32, model_dtype = options.model_dtype ? options.model_dtype : dtype;
    size_t n = samples * size, bytes[] = {0, 4, 8, 2, 2};
    if (call == VARIANCE) dtype = model_dtype;
    fill(model, 2 * n, model_dtype), fill(x, n, dtype), fill(noise, n, dtype);

    lipv_batch batch = on_the_gpu(dtype, samples, size);
    lipv_step_args step;
    lipv_loss_args loss;
    int64_t t = 500;
    check(lipv_step_init(&step, sizeof step)), check(lipv_loss_init(&loss, sizeof loss));
    step.model_output = loss.model_output = model, step.model_output_size = loss.model_output_size = 2 * n;
    step.model_dtype = loss.model_dtype = model_dtype, step.channels = loss.channels = options.channels;
    step.layout = loss.layout = options.layout, step.x = loss.x0 = x, step.x_prev = loss.grad = out;
    step.noise = call == STEP ? noise : NULL, step.generator = call == STEP ? NULL : &generator;
    if (options.threshold_max) step.threshold_quantile = 0.95, step.threshold_max = options.threshold_max;
    loss.noise = noise, loss.data = LIPV_DATA_UNCHECKED_PIXELS, loss.loss = means;

    int calls = n > 10000000 ? 10 : 300;
    double time = QUEUED(calls, check(call == LOSS        ? lipv_loss(schedule, &batch, times, samples, &loss)
                                      : call == VARIANCE  ? lipv_variance_at(schedule, &batch, &t, 1, x, out, NULL)
                                      : call == NORMAL    ? lipv_normal(&batch, &generator, out)
                                      : call == ADD_NOISE ? lipv_add_noise(schedule, &batch, times, samples, x, noise, out)
                                                          : lipv_step(schedule, &batch, &t, 1, &step)));
    size_t of_x[] = {2, 3, 2, 2, 1, 3}, of_model[] = {0, 2, 2, 4, 0, 0};
    size_t half_moved = n * (of_x[call] * bytes[dtype] + of_model[call] * bytes[model_dtype]) / 2;
    double copied = QUEUED(calls, check_cuda(cudaMemcpyAsync(out, model, half_moved, cudaMemcpyDeviceToDevice, stream)));
    printf("%-18s %-17s %6zu x %-7zu | %8.1f %8.1f %5.0f%%\n", names[call], label, samples, size, time, copied, 100 * copied / time);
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
        if (argc < 2) row(call, "f32", 1, 4096, (variant){0});
        row(call, "f32", 4, 49152, (variant){0});
        row(call, "f32", 256, 196608, (variant){0});
        if (argc < 2) row(call, "f16 network", 256, 196608, (variant){.model_dtype = LIPV_F16});
        row(call, "bf16 network", 256, 196608, (variant){.model_dtype = LIPV_BF16});
    }
    if (argc > 1) return 0;

    printf("-- other types, layouts and shapes\n");
    for (call call = STEP; call <= LOSS; call += 2) {
        row(call, "f64", 256, 196608, (variant){.dtype = LIPV_F64});
        row(call, "bf16", 256, 196608, (variant){.dtype = LIPV_BF16});
        row(call, "channels last, 3", 256, 196608, (variant){.layout = LIPV_CHANNELS_LAST, .channels = 3});
        row(call, "channels last, 4", 256, 196608, (variant){.layout = LIPV_CHANNELS_LAST, .channels = 4});
        row(call, "f32", 255, 196611, (variant){0});
        row(call, "f32", MOST_SAMPLES, 16, (variant){0});
        row(call, "f32", 4, 3 << 20, (variant){0});
    }
    variant thresholded = {.threshold_max = 1.5};
    row(STEP, "thresholding", 4, 3 << 20, thresholded);
    row(STEP, "thresholding", 256, 3072, thresholded);
    row(STEP, "thresholding", 4, 49152, thresholded);
    row(STEP, "thresholding", 256, 196608, thresholded);
    row(SEEDED_STEP, "last in memory, 3", 256, 196608, (variant){.layout = LIPV_CHANNELS_LAST_IN_MEMORY, .channels = 3});
    row(NORMAL, "f32", 256, 196608, (variant){0});
    row(ADD_NOISE, "f32", 256, 196608, (variant){0});
    return 0;
}
