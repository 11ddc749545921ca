// Calls on more than 2^31 elements. It needs 9 GB of memory.
#include "every_call.h"

#include <math.h>

int main(void) {
    size_t n = ((size_t)1 << 31) + 1000;
    open_library();
    lipv_schedule *schedule = usual_schedule();

    float *v = guarded(4 * n), one = 1, expected;
    v[n - 1] = one;
    REQUIRE(!LIPV(variance_f32)(v, n, 0.2, 0.72, 0.9, v) && !LIPV(variance_f32)(&one, 1, 0.2, 0.72, 0.9, &expected));
    REQUIRE(v[n - 1] == expected && v[n - 2] == v[0] && v[0] > 0.1f);
    release(v, 4 * n);

    uint16_t *x = guarded(2 * n), *model = guarded(4 * n);
    lipv_normal_args normal = {.struct_size = sizeof normal, .batch = 1, .sample_size = n, .dtype = LIPV_BF16, .out = x};
    REQUIRE(!LIPV(normal)(&normal) && mix(0, x, 2000) != mix(0, x + n - 1000, 2000) && x[n - 1] != 0);

    // With a network that outputs 0, the squared error is that of the noise.
    float mse;
    lipv_loss_args loss = {.struct_size = sizeof loss, .batch = 1, .sample_size = n, .dtype = LIPV_BF16, .t = 500,
                           .model_output = model, .x0 = x, .noise = x, .data = LIPV_DATA_CONTINUOUS, .mse = &mse};
    REQUIRE(!LIPV(loss)(schedule, &loss) && fabsf(mse - 1) < 2e-4f);

    uint16_t last[4];
    memcpy(last, x + n - 4, sizeof last);
    lipv_step_args step = {.struct_size = sizeof step, .batch = n / 4, .sample_size = 4, .dtype = LIPV_BF16, .t = 500,
                           .model_output = model, .layout = LIPV_CHANNELS_LAST, .channels = 2,
                           .x = x, .x_prev = x, .seed = 1};
    REQUIRE(!LIPV(step)(schedule, &step));
    step.batch = 1, step.first_sample = n / 4 - 1, step.x = step.x_prev = last;
    REQUIRE(!LIPV(step)(schedule, &step) && memcmp(last, x + n - 4, sizeof last) == 0);
    puts("ok");
    return 0;
}
