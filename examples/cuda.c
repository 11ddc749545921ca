// Captures a whole sampling chain in a CUDA graph, and checks it against the CPU bit for bit.
// Build: nvcc cuda.c $(pkg-config --cflags --libs lipv)
#include <cuda_runtime_api.h>
#include <lipv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 2, SIZE = 3 * 64 * 64, STEPS = 20 };

static void check(lipv_status status) {
    if (status != LIPV_OK) fprintf(stderr, "%s\n", lipv_last_error()), exit(1);
}

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(1);
}

static void sample(const lipv_schedule *schedule, int32_t device, void *stream, void *output, void *x) {
    lipv_batch batch;
    lipv_generator generator = {.seed = 42};
    check(lipv_batch_init(&batch, sizeof batch, LIPV_F32, BATCH, SIZE));
    batch.device = device;
    batch.stream = stream;
    check(lipv_normal(&batch, &generator, x));

    lipv_step_args step;
    check(lipv_step_init(&step, sizeof step));
    step.model_output = output;
    step.model_output_size = 2 * BATCH * SIZE;
    step.x = step.x_prev = x;
    step.generator = &generator;
    step.threshold_quantile = 0.95;
    step.threshold_max = 1.5;
    for (int64_t t = STEPS - 1; t >= 0; t--) {
        // Your network goes here, on the same stream. This one outputs noise.
        lipv_batch doubled = batch;
        doubled.sample_size *= 2;
        check(lipv_normal(&doubled, &generator, output));
        check(lipv_step(schedule, &batch, &t, 1, &step));
    }
}

int main(void) {
    static float output[2 * BATCH * SIZE], on_cpu[BATCH * SIZE], on_gpu[BATCH * SIZE];
    lipv_schedule *schedule;
    check(lipv_schedule_cosine(STEPS, &schedule));
    sample(schedule, LIPV_DEVICE_CPU, NULL, output, on_cpu);

    void *device_output, *device_x;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t chain;
    check_cuda(cudaMalloc(&device_output, sizeof output));
    check_cuda(cudaMalloc(&device_x, sizeof on_gpu));
    check_cuda(cudaStreamCreate(&stream));
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    sample(schedule, LIPV_DEVICE_CUDA, stream, device_output, device_x);
    check_cuda(cudaStreamEndCapture(stream, &graph));
    check_cuda(cudaGraphInstantiate(&chain, graph, 0));
    check_cuda(cudaGraphLaunch(chain, stream));
    check_cuda(cudaMemcpy(on_gpu, device_x, sizeof on_gpu, cudaMemcpyDeviceToHost));

    int same = memcmp(on_cpu, on_gpu, sizeof on_cpu) == 0;
    puts(same ? "the GPU gave the CPU's bits" : "the GPU and the CPU differ");
    check_cuda(cudaGraphExecDestroy(chain));
    check_cuda(cudaGraphDestroy(graph));
    check_cuda(cudaStreamDestroy(stream));
    check_cuda(cudaFree(device_output));
    check_cuda(cudaFree(device_x));
    lipv_schedule_free(schedule);
    return !same;
}
