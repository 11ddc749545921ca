// Captures a whole sampling chain in a CUDA graph, and checks it against the CPU bit for bit.
// Build: nvcc cuda.c $(pkg-config --cflags --libs lipv)
#include <cuda_runtime_api.h>
#include <lipv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 2, SIZE = 3 * 48 * 48, STEPS = 10, COUNT = BATCH * SIZE };

typedef struct {
    float x[COUNT], output[2 * COUNT], noise[STEPS][COUNT];
} tensors;

static void check(lipv_status status) {
    if (status != LIPV_OK) fprintf(stderr, "%s\n", lipv_last_error()), exit(1);
}

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(1);
}

// A graph would repeat a generator's noise at every launch, so this comes before each.
static void draw(const lipv_batch *batch, lipv_generator *generator, tensors *on) {
    check(lipv_normal(batch, generator, on->x));
    for (int t = 0; t < STEPS; t++) check(lipv_normal(batch, generator, on->noise[t]));
    // In place of a network's output.
    for (int half = 0; half < 2; half++) check(lipv_normal(batch, generator, on->output + half * COUNT));
}

static void sample(const lipv_schedule *schedule, const lipv_batch *batch, tensors *on) {
    lipv_step_args step;
    check(lipv_step_init(&step, sizeof step));
    step.model_output = on->output;
    step.model_output_size = 2 * COUNT;
    step.x = step.x_prev = on->x;
    step.threshold_quantile = 0.95;
    step.threshold_max = 1.5;
    for (int64_t t = STEPS - 1; t >= 0; t--) {
        // Your network goes here, on the same stream.
        step.noise = on->noise[t];
        check(lipv_step(schedule, batch, &t, 1, &step));
    }
}

int main(void) {
    static tensors on_cpu;
    static float from_gpu[COUNT];
    tensors *on_gpu;
    cudaStream_t stream;
    check_cuda(cudaMalloc((void **)&on_gpu, sizeof *on_gpu));
    check_cuda(cudaStreamCreate(&stream));

    lipv_schedule *schedule;
    lipv_batch cpu, gpu;
    check(lipv_schedule_cosine(STEPS, &schedule));
    check(lipv_batch_init(&cpu, sizeof cpu, LIPV_F32, BATCH, SIZE));
    gpu = cpu;
    gpu.device = LIPV_DEVICE_CUDA;
    gpu.stream = stream;

    cudaGraph_t graph;
    cudaGraphExec_t chain;
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    sample(schedule, &gpu, on_gpu);
    check_cuda(cudaStreamEndCapture(stream, &graph));
    check_cuda(cudaGraphInstantiate(&chain, graph, 0));

    int same = 1;
    lipv_generator for_gpu = {.seed = 42}, for_cpu = for_gpu;
    for (int launch = 0; launch < 2; launch++) {
        draw(&gpu, &for_gpu, on_gpu);
        check_cuda(cudaGraphLaunch(chain, stream));
        check_cuda(cudaMemcpy(from_gpu, on_gpu->x, sizeof from_gpu, cudaMemcpyDeviceToHost));
        draw(&cpu, &for_cpu, &on_cpu);
        sample(schedule, &cpu, &on_cpu);
        same &= memcmp(on_cpu.x, from_gpu, sizeof from_gpu) == 0;
    }
    puts(same ? "the GPU gave the CPU's bits" : "the GPU and the CPU differ");
    check_cuda(cudaGraphExecDestroy(chain));
    check_cuda(cudaGraphDestroy(graph));
    check_cuda(cudaStreamDestroy(stream));
    check_cuda(cudaFree(on_gpu));
    lipv_schedule_free(schedule);
    return !same;
}
