// Runs the network that export.py wrote, through ONNX Runtime. There is no diffusion maths here.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 4, CHANNELS = 3, SIDE = 32, SIZE = CHANNELS * SIDE * SIDE };
typedef float images[SAMPLES * SIZE];

static const OrtApi *ort;
static OrtEnv *environment;
static OrtSession *session;
static OrtMemoryInfo *host_memory;

static void check_ort(OrtStatus *status) {
    if (status) fprintf(stderr, "%s\n", ort->GetErrorMessage(status)), exit(1);
}

static void open_network(const char *path) {
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check_ort(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "cifar10", &environment));
    check_ort(ort->CreateSession(environment, path, NULL, &session));
    check_ort(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &host_memory));
}

static void close_network(void) {
    ort->ReleaseMemoryInfo(host_memory);
    ort->ReleaseSession(session);
    ort->ReleaseEnv(environment);
}

static OrtValue *tensor(void *data, size_t bytes, const int64_t *shape, size_t axes, ONNXTensorElementDataType type) {
    OrtValue *value;
    check_ort(ort->CreateTensorWithDataAsOrtValue(host_memory, data, bytes, shape, axes, type, &value));
    return value;
}

static void predict_noise(images x, int64_t t, images noise) {
    static const int64_t shape[] = {SAMPLES, CHANNELS, SIDE, SIDE}, one[] = {1};
    static const char *const names[] = {"x", "t", "noise"};
    OrtValue *values[] = {
        tensor(x, sizeof(images), shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
        tensor(&t, sizeof t, one, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64),
        tensor(noise, sizeof(images), shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
    };
    check_ort(ort->Run(session, NULL, names, (const OrtValue *const *)values, 2, &names[2], 1, &values[2]));
    for (int i = 0; i < 3; i++) ort->ReleaseValue(values[i]);
}
