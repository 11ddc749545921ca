// A stand-in for libcuda.so.1 that runs nothing. It saves each kernel's PTX in the folder
// MOCK_PTX, and reports the compute capability MOCK_CAPABILITY. There are two devices, and
// device d has the primary context 100 + d.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ARENA ((size_t)1 << 32)
static char *arena;
static size_t used[2], modules;
static _Thread_local size_t stack[16], depth;

static int device(void) { return stack[depth] - 100; }

int cuInit(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (!arena) arena = mmap(NULL, 2 * ARENA, PROT_READ | PROT_WRITE, flags, -1, 0);
    return arena == MAP_FAILED;
}
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGetAttribute(int *value, int attribute) {
    int capability = atoi(getenv("MOCK_CAPABILITY"));
    return *value = attribute == 75 ? capability / 10 : capability % 10, 0;
}
int cuDevicePrimaryCtxRetain(size_t *context, int ordinal) { return *context = 100 + ordinal, 0; }
int cuCtxGetCurrent(size_t *context) { return *context = stack[depth], 0; }
int cuCtxGetDevice(int *ordinal) { return *ordinal = device(), depth == 0; }
int cuCtxGetId(size_t context, uint64_t *id) { return *id = context, 0; }
int cuCtxPushCurrent_v2(size_t context) { return stack[++depth] = context, 0; }
int cuCtxPopCurrent_v2(size_t *context) { return *context = stack[depth--], 0; }

// A stream and a module are each their context's number.
int cuStreamCreate(size_t *stream) { return *stream = stack[depth], depth == 0; }
int cuStreamGetCtx(size_t stream, size_t *context) { return *context = stream, 0; }
int cuStreamSynchronize(void) { return 0; }
int cuStreamDestroy_v2(void) { return 0; }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }
int cuGetErrorName(int code, const char **name) { return *name = code ? "MOCK_ERROR" : "", 0; }

int cuMemAlloc_v2(char **address, size_t bytes) {
    *address = arena + device() * ARENA + __atomic_fetch_add(&used[device()], (bytes + 255) & ~255, __ATOMIC_RELAXED);
    return depth == 0;
}
int cuMemFree_v2(void) { return 0; }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuPointerGetAttributes(unsigned count, const int *attributes, int **values, char *address) {
    size_t ordinal = (size_t)(address - arena) / ARENA;
    for (unsigned i = 0; i < count && ordinal < 2; i++)
        *values[i] = attributes[i] == 1 ? 100 + ordinal : attributes[i] == 9 ? ordinal : 2;
    return 0;
}

int cuModuleLoadDataEx(size_t *module, const char *text) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%zu.ptx", getenv("MOCK_PTX"), __atomic_fetch_add(&modules, 1, __ATOMIC_RELAXED));
    FILE *file = fopen(path, "w");
    return *module = stack[depth], !file || fputs(text, file) < 0 || fclose(file);
}
int cuModuleGetFunction(size_t *function, size_t module) { return *function = module, 0; }

// A kernel runs only in its own context, on a stream of that context.
int cuLaunchKernelEx(const size_t *config, size_t function) {
    size_t stream = config[4];
    return function != stack[depth] || (stream && stream != function);
}
