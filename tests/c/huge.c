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
    lipv_batch batch;
    lipv_generator generator = {0};
    int64_t t = 500;
    REQUIRE(!LIPV(batch_init)(&batch, sizeof batch, LIPV_BF16, 1, n) && !LIPV(normal)(&batch, &generator, x));
    REQUIRE(mix(0, x, 2000) != mix(0, x + n - 1000, 2000) && x[n - 1] != 0);

    // With a network that outputs 0, the squared error is that of the noise.
    float mse;
    lipv_loss_args loss;
    REQUIRE(!LIPV(loss_init)(&loss, sizeof loss));
    loss.model_output = model, loss.model_output_size = 2 * n, loss.x0 = loss.noise = x;
    loss.data = LIPV_DATA_CONTINUOUS, loss.mse = &mse;
    REQUIRE(!LIPV(loss)(schedule, &batch, &t, 1, &loss) && fabsf(mse - 1) < 2e-4f);

    uint16_t last[4];
    lipv_step_args step;
    memcpy(last, x + n - 4, sizeof last);
    REQUIRE(!LIPV(step_init)(&step, sizeof step));
    step.model_output = model, step.model_output_size = 2 * n, step.layout = LIPV_CHANNELS_LAST, step.channels = 2;
    step.x = step.x_prev = x, step.generator = &generator, batch.batch = n / 4, batch.sample_size = 4;
    REQUIRE(!LIPV(step)(schedule, &batch, &t, 1, &step));
    generator.draws--, generator.first_sample = n / 4 - 1;
    batch.batch = 1, step.model_output_size = 8, step.x = step.x_prev = last;
    REQUIRE(!LIPV(step)(schedule, &batch, &t, 1, &step) && memcmp(last, x + n - 4, sizeof last) == 0);
    puts("ok");
    return 0;
}
