// Timing for the benchmarks.
#include <lipv.h>
#include <math.h>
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

static inline lipv_batch batch_of(int32_t dtype, size_t samples, size_t size) {
    lipv_batch batch;
    check(lipv_batch_init(&batch, sizeof batch, dtype, samples, size));
    return batch;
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
