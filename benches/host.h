// Inputs and copies for the benchmarks on the CPU.
#include <omp.h>

#include "timing.h"

// Normal values of any dtype, starting on a cache line as a framework's tensors do.
static inline void *normals(size_t count, int32_t dtype, uint64_t seed) {
    void *values = aligned_alloc(64, (count * (dtype == LIPV_F64 ? 8 : 4) / 64 + 2) * 64);
    lipv_batch batch = batch_of(dtype, 1, count);
    check(lipv_normal(&batch, &(lipv_generator){.seed = seed}, values));
    return values;
}

static inline void copy(void *to, const void *from, size_t bytes, int threads) {
    if (threads == 1) {
        memcpy(to, from, bytes);
        return;
    }
#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < threads; i++) {
        size_t start = bytes * i / threads, end = bytes * (i + 1) / threads;
        memcpy((char *)to + start, (const char *)from + start, end - start);
    }
}

// Lends OpenMP's threads to lipv.
static inline void openmp_team(void (*work)(void *), void *data, uint32_t threads, uint32_t flags) {
#pragma omp parallel num_threads(threads)
    work(data);
}

// OpenMP's idle threads spin, and would take cores from whatever is timed next.
static inline void rest(void) { omp_pause_resource_all(omp_pause_hard); }

static inline void print_machine(void) {
    const char *levels[] = {"", "baseline", "AVX2", "AVX-512"};
    if (getenv("BENCH_SIMD_LEVEL")) check(lipv_set_simd_level(atoi(getenv("BENCH_SIMD_LEVEL"))));
    printf("lipv %s, %s, %d threads\n", lipv_version(), levels[lipv_simd_level()], lipv_num_threads());
}
