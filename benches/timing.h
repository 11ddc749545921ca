// Timing and inputs for the benchmarks.
#include <lipv.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static inline void check(lipv_status status) {
    if (status != LIPV_OK) {
        fprintf(stderr, "%s\n", lipv_last_error());
        exit(1);
    }
}

static inline int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Nanoseconds for one `statement`: the median of 7 rounds of about `round_ns`, after a warm-up.
#define TIME(round_ns, statement)                                      \
    ({                                                                 \
        double rounds_[7];                                             \
        long calls_ = 1;                                               \
        for (int round_ = -1; round_ < 7;) {                           \
            double start_ = now();                                     \
            for (long call_ = 0; call_ < calls_; call_++) {            \
                statement;                                             \
                __asm__ volatile("" ::: "memory");                     \
            }                                                          \
            double took_ = now() - start_;                             \
            if (round_ >= 0) rounds_[round_++] = took_ / calls_;       \
            else if (took_ < (round_ns) / 2) calls_ *= 2;              \
            else round_ = 0;                                           \
        }                                                              \
        qsort(rounds_, 7, sizeof(double), ascending);                  \
        rounds_[3];                                                    \
    })

// Normal values of any dtype, placed as malloc places them.
static inline void *normals(size_t count, int32_t dtype, uint64_t seed) {
    void *values = malloc(count * (dtype == LIPV_F64 ? 8 : 4) + 64);
    check(lipv_normal(&(lipv_normal_args){.struct_size = sizeof(lipv_normal_args), .batch = 1,
                                          .sample_size = count, .dtype = dtype, .seed = seed,
                                          .out = values}));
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

// OpenMP's idle threads spin, and would take cores from whatever is timed next.
static inline void rest(void) { omp_pause_resource_all(omp_pause_hard); }

static inline void print_machine(void) {
    const char *levels[] = {"", "baseline", "AVX2", "AVX-512"};
    if (getenv("BENCH_SIMD_LEVEL")) check(lipv_set_simd_level(atoi(getenv("BENCH_SIMD_LEVEL"))));
    printf("lipv %s, %s, %d threads\n", lipv_version(), levels[lipv_simd_level()], lipv_num_threads());
}
