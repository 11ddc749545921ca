// Runs every call under one of the conditions that a Windows host may impose, named by the argument.
#include "every_call.h"

#include <tlhelp32.h>
#include <xmmintrin.h>

static lipv_schedule *schedule;
static uint64_t expected;

static DWORD WINAPI check_all(void *unused) {
    REQUIRE(every_call(schedule) == expected);
    return unused != NULL;
}

static int living_threads(void) {
    HANDLE list = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    THREADENTRY32 entry = {.dwSize = sizeof entry};
    int count = 0;
    for (BOOL more = Thread32First(list, &entry); more; more = Thread32Next(list, &entry))
        count += entry.th32OwnerProcessID == GetCurrentProcessId();
    CloseHandle(list);
    return count;
}

// The pool is started under the host's settings too.
static void check_under(unsigned settings) {
    _mm_setcsr(settings);
    schedule = usual_schedule();
    check_all(NULL);
    REQUIRE((_mm_getcsr() & ~0x3F) == settings);
}

#define WHEN(name) else if (strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    HANDLE threads[4];
    open_library();
    schedule = usual_schedule();
    int before = living_threads();
    REQUIRE(SetEnvironmentVariableA("LIPV_NUM_THREADS", " 1 "));
    expected = every_call(schedule);
    REQUIRE(living_threads() == before && !LIPV(set_num_threads)(4));

    if (argc != 2) return 2;
    WHEN("thread_count") {
        check_all(NULL);
        REQUIRE(living_threads() == before + 3);
    }
    WHEN("many_threads_with_small_stacks") {
        for (int i = 0; i < 4; i++)
            REQUIRE(threads[i] = CreateThread(NULL, 128 << 10, check_all, NULL, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL));
        REQUIRE(WaitForMultipleObjects(4, threads, TRUE, INFINITE) == WAIT_OBJECT_0);
    }
    WHEN("free_library") {
        check_all(NULL);
        REQUIRE(FreeLibrary(library) && GetModuleHandleA("lipv.dll"));
        check_all(NULL);
    }
    WHEN("no_cuda") {
        lipv_batch batch;
        float out;
        REQUIRE(!LIPV(batch_init)(&batch, sizeof batch, LIPV_F32, 1, 1));
        batch.device = LIPV_DEVICE_CUDA;
        REQUIRE(LIPV(normal)(&batch, &(lipv_generator){0}, &out) == LIPV_ERROR_NO_CUDA);
        REQUIRE(strstr(LIPV(last_error)(), "nvcuda.dll"));
    }
    WHEN("traps") check_under(0);
    WHEN("flush_to_zero") check_under(0x1F80 | 0x8040);
    WHEN("rounding") for (unsigned mode = 1; mode < 4; mode++) check_under(0x1F80 | mode << 13);
    else return 2;
    return 0;
}
