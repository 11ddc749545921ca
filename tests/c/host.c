// Runs every call under one of the conditions that a host may impose, named by the argument.
#include "every_call.h"

#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/wait.h>

#ifdef HUGE_THREAD_LOCALS
// As an old Fortran program's threadprivate arrays. glibc takes them out of each thread's stack.
_Thread_local char thread_locals[240 << 10];
#endif

static lipv_schedule *schedule;
static uint64_t expected;
static atomic_int allocations, refuse_threads, stop;
// How many more allocations succeed, if it is not negative.
static atomic_int allocations_left = -1;
static atomic_size_t allocated_bytes;

// The library's own calls of these come here.
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);
static int count(size_t bytes) {
    allocations++;
    allocated_bytes += bytes;
    if (allocations_left == 0) return errno = ENOMEM, 0;
    if (allocations_left > 0) allocations_left--;
    return 1;
}
void *malloc(size_t bytes) { return count(bytes) ? __libc_malloc(bytes) : NULL; }
void *calloc(size_t n, size_t bytes) { return count(n * bytes) ? __libc_calloc(n, bytes) : NULL; }
void *realloc(void *old, size_t bytes) { return count(bytes) ? __libc_realloc(old, bytes) : NULL; }
int posix_memalign(void **out, size_t alignment, size_t bytes) {
    return count(bytes) && (*out = __libc_memalign(alignment, bytes)) ? 0 : ENOMEM;
}

static atomic_int threads_started, threads_failed;
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    threads_started++;
    __typeof__(&pthread_create) real = dlsym(RTLD_NEXT, "pthread_create");
    int error = refuse_threads ? EAGAIN : real(thread, attributes, run, argument);
    threads_failed += error != 0;
    return error;
}

static void *check_all(void *unused) {
    REQUIRE(every_call(schedule) == expected);
    return unused;
}

static void *check_until_stopped(void *unused) {
    while (!stop) check_all(NULL);
    return unused;
}

static void *change_thread_count(void *unused) {
    for (int i = 0; !stop; i++) REQUIRE(!LIPV(set_num_threads)(i % 5)), usleep(500);
    return unused;
}

static void check_in_child(void) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(300);
        int before = threads_started;
        REQUIRE(!LIPV(set_num_threads)(3));
        check_all(NULL);
        _exit(threads_started == before);
    }
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

#ifdef __x86_64__
static uint64_t settings(void) { return __builtin_ia32_stmxcsr() & ~0x3F; }
static void flush_denormals(void) { __builtin_ia32_ldmxcsr(settings() | 0x8040); }
#else
static uint64_t settings(void) { return __builtin_aarch64_get_fpcr(); }
static void flush_denormals(void) { __builtin_aarch64_set_fpcr(settings() | 1 << 24); }
#endif

// The pool is started under the host's settings too.
static void check_under_settings(void) {
    uint64_t before = settings();
    schedule = usual_schedule();
    check_all(NULL);
    REQUIRE(settings() == before);
}

static int threads_from(const char *lipv, const char *omp) {
    lipv ? setenv("LIPV_NUM_THREADS", lipv, 1) : unsetenv("LIPV_NUM_THREADS");
    omp ? setenv("OMP_NUM_THREADS", omp, 1) : unsetenv("OMP_NUM_THREADS");
    REQUIRE(!LIPV(set_num_threads)(0));
    return LIPV(num_threads)();
}

static void *with_a_full_heap(void *hash) {
    int before = allocations;
    allocations_left = 0;
    REQUIRE(LIPV(variance_f64)(NULL, 0, 2, 0.72, 0.9, NULL) == LIPV_ERROR_RANGE && allocations == before);
    REQUIRE(strstr(LIPV(last_error)(), "beta_t is 2.0"));
    *(uint64_t *)hash = array_calls(schedule, LARGE, LIPV_F32, 0);
    allocations_left = -1;
    return NULL;
}

// Lets the first n allocations of a call succeed, for each n until that is enough.
#define SWEEP(call, untouched)                                                              \
    for (int left = 0, status = 1; status; left++) {                                        \
        allocations_left = left;                                                            \
        status = (call);                                                                    \
        allocations_left = -1;                                                              \
        REQUIRE(status == LIPV_OK ? left > 0 : status == LIPV_ERROR_MEMORY && (untouched)); \
    }

typedef struct {
    void (*work)(void *), *data;
} task;

// Its threads have the settings that the host had before the call.
static fenv_t host_settings;
static atomic_int teams_started;

static void *run_task_as_the_host(void *given) {
    REQUIRE(!fesetenv(&host_settings));
    ((task *)given)->work(((task *)given)->data);
    return NULL;
}

static void start_team(void (*work)(void *), void *data, uint32_t threads, uint32_t flags) {
    pthread_t other;
    task given = {work, data};
    teams_started++;
    REQUIRE(threads == 4 && flags == 0 && !pthread_create(&other, NULL, run_task_as_the_host, &given));
    pthread_join(other, NULL);
}

#define WHEN(name) else if (strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    pthread_t threads[5];
    open_library();
    schedule = usual_schedule();
    setenv("LIPV_NUM_THREADS", "1", 1);
    expected = every_call(schedule);
    REQUIRE(threads_started == 0 && !LIPV(set_num_threads)(4));

    if (argc != 2) return 2;
    WHEN("thread_count") {
        cpu_set_t cores;
        REQUIRE(sched_getaffinity(0, sizeof cores, &cores) == 0);
        array_calls(schedule, SMALL, LIPV_F32, 1);
        REQUIRE(threads_started == 0);
        check_all(NULL);
        REQUIRE(threads_started == 3 && LIPV(num_threads)() == 4);
        REQUIRE(threads_from(" 7 ", "5") == 7 && threads_from(NULL, "1,2") == 1 && threads_from("", "1") == 1);
        REQUIRE(threads_from(NULL, "1000") == threads_from(NULL, NULL));
        REQUIRE(threads_from(NULL, NULL) <= CPU_COUNT(&cores) && threads_from("many", "0") == threads_from(NULL, NULL));
    }
    WHEN("allocation") {
        check_all(NULL);
        size_t before = allocated_bytes;
        array_calls(schedule, LARGE, LIPV_F64, 0);
        REQUIRE(allocated_bytes == before);
        REQUIRE(!LIPV(set_num_threads)(1));
        before = allocations;
        for (int32_t dtype = LIPV_F32; dtype <= LIPV_BF16; dtype++) array_calls(schedule, LARGE, dtype, 0);
        REQUIRE((size_t)allocations == before);
    }
    WHEN("no_memory") {
        static float x[LARGE], output[2 * LARGE] = {1};
        static const int64_t t = 5;
        lipv_schedule *made[6] = {0};
        SWEEP(LIPV(schedule_cosine)(1000, &made[0]), !made[0]);
        SWEEP(LIPV(schedule_respace)(made[0], "10,20", &made[1]), !made[1]);
        SWEEP(LIPV(schedule_keep)(made[0], &t, 1, &made[2]), !made[2]);
        SWEEP(LIPV(schedule_with_zero_terminal_snr)(made[1], &made[3]), !made[3]);
        SWEEP(LIPV(schedule_fit)(made[1], &t, &(double){0.1}, 1, &made[4]), !made[4]);
        SWEEP(LIPV(schedule_respace_n)(made[4], 5, LIPV_SPACING_FITTED, 0, &made[5]), !made[5]);

        lipv_batch batch;
        lipv_step_args step;
        lipv_loss_args loss;
        float mse = -1;
        REQUIRE(!LIPV(batch_init)(&batch, sizeof batch, LIPV_F32, 1, LARGE));
        REQUIRE(!LIPV(step_init)(&step, sizeof step) && !LIPV(loss_init)(&loss, sizeof loss));
        step.model_output = loss.model_output = output, step.model_output_size = loss.model_output_size = 2 * LARGE;
        step.x = step.x0 = x, step.threshold_quantile = 0.9, step.threshold_max = 2;
        SWEEP(LIPV(step)(schedule, &batch, &t, 1, &step), x[0] == 0);
        loss.x0 = loss.noise = x, loss.mask = output, loss.data = LIPV_DATA_PIXELS, loss.mse = &mse;
        SWEEP(LIPV(loss)(schedule, &batch, &t, 1, &loss), mse == -1);
        REQUIRE(x[0] != 0 && mse > 0);
    }
    WHEN("full_heap") {
        // A new thread has no thread-local memory of the library yet, and the pool has not started.
        uint64_t hash;
        REQUIRE(!LIPV(set_num_threads)(0) && !unsetenv("LIPV_NUM_THREADS"));
        REQUIRE(!pthread_create(&threads[0], NULL, with_a_full_heap, &hash) && !pthread_join(threads[0], NULL));
        REQUIRE(hash == array_calls(schedule, LARGE, LIPV_F32, 0));
    }
    WHEN("address_space") {
        static double v[1 << 23];
        size_t pages;
        FILE *status = fopen("/proc/self/statm", "r");
        REQUIRE(status && fscanf(status, "%zu", &pages) == 1 && !LIPV(set_num_threads)(64));
        rlim_t cap = pages * getpagesize() + (4 << 20);
        REQUIRE(!setrlimit(RLIMIT_AS, &(struct rlimit){cap, cap}));
        for (int i = 0; i < 3; i++) REQUIRE(!LIPV(variance_f64)(v, 1 << 23, 0.2, 0.72, 0.9, v));
        REQUIRE(threads_failed > 0 && v[0] > 0.1 && v[0] == v[1 << 22] && v[0] == v[(1 << 23) - 1]);
    }
    WHEN("signals") {
        sigset_t set;
        int taken;
        check_all(NULL);
        REQUIRE(!sigprocmask(SIG_BLOCK, NULL, &set) && !sigismember(&set, SIGTERM));
        REQUIRE(!sigemptyset(&set) && !sigaddset(&set, SIGTERM) && !sigprocmask(SIG_BLOCK, &set, NULL));
        REQUIRE(threads_started == 3 && !kill(getpid(), SIGTERM) && !usleep(100000));
        REQUIRE(!sigwait(&set, &taken) && taken == SIGTERM);
    }
    WHEN("host_team") {
        flush_denormals();
        REQUIRE(!fesetround(FE_UPWARD) && !fegetenv(&host_settings));
        host_team = start_team;
        check_under_settings();
        REQUIRE(teams_started > 0);
    }
    WHEN("fork_after_host_team") {
        // The child has 3 threads, so `start_team` would fail there.
        REQUIRE(!fegetenv(&host_settings));
        host_team = start_team;
        check_all(NULL);
        check_in_child();
    }
    WHEN("no_threads") {
        refuse_threads = 1;
        check_all(NULL);
        REQUIRE(threads_started > 0);
    }
    WHEN("fork") {
        check_all(NULL);
        check_in_child();
        check_all(NULL);
    }
    WHEN("fork_during_call") {
        REQUIRE(!pthread_create(&threads[0], NULL, check_until_stopped, NULL));
        REQUIRE(!pthread_create(&threads[1], NULL, change_thread_count, NULL));
        for (int i = 0; i < 20; i++) check_in_child();
        stop = 1;
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    }
    WHEN("dlclose") {
        for (int i = 0; i < 3; i++) {
            check_all(NULL);
            LIPV(schedule_free)(schedule);
            REQUIRE(dlclose(library) == 0);
            // Whether a thread that wakes in unmapped code crashes is a matter of luck, so this asks.
            void *still_there = dlopen("liblipv.so", RTLD_NOW | RTLD_NOLOAD);
            REQUIRE(still_there && dlclose(still_there) == 0);
            usleep(20000);
            open_library();
            schedule = usual_schedule();
        }
    }
    WHEN("many_threads") {
        REQUIRE(!pthread_create(&threads[4], NULL, change_thread_count, NULL));
        for (int i = 0; i < 4; i++) REQUIRE(!pthread_create(&threads[i], NULL, check_until_stopped, NULL));
        sleep(2);
        stop = 1;
        for (int i = 0; i < 5; i++) pthread_join(threads[i], NULL);
    }
    WHEN("small_stack") {
        pthread_attr_t attributes;
        REQUIRE(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 128 << 10));
        REQUIRE(!pthread_create(&threads[0], &attributes, check_all, NULL) && !pthread_join(threads[0], NULL));
    }
    WHEN("traps") {
        // Most Arm processors have no traps, and refuse this.
        if (feenableexcept(FE_ALL_EXCEPT) < 0) return 77;
        check_under_settings();
    }
    WHEN("flush_to_zero") {
        flush_denormals();
        check_under_settings();
    }
    WHEN("rounding") {
        int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
        for (int i = 0; i < 3; i++) REQUIRE(!fesetround(modes[i])), check_under_settings();
    }
    else return 2;
    return 0;
}
