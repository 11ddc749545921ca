// A program as 0.2.0's header laid it out, so it includes no header of today's. Each struct ends at
// an unmapped page, which the library must not touch however its own structs have grown.
#include "system.h"

#include <stdint.h>

typedef struct { uint64_t size, tag, batch, sample_size; int32_t dtype, device; void *stream, *parallel; size_t threads; } batch_t;
typedef struct {
    uint64_t size, tag;
    const void *model_output; size_t model_output_size; const void *v;
    int32_t model_dtype, layout; size_t channels; int32_t prediction, variance; double clip;
} network_t;
typedef struct {
    network_t network;
    void *x, *x_prev, *mean, *log_variance, *x0, *noise, *generator;
    double temperature, threshold_quantile, threshold_max;
    void *uncond; double guidance_scale; void *classifier_grad;
} step_t;
typedef struct {
    network_t network;
    void *x0, *noise; int32_t data, objective; double vb_weight;
    void *weights, *mse_weights, *mask, *loss, *mse, *vb, *grad, *grad_v, *grad_x0, *grad_noise;
} loss_t;
typedef struct { size_t size; double numbers[8]; } coefficients_t;

int lipv_learned_variance(const double *, size_t, double, double, double, double *);
int lipv_schedule_cosine(size_t, void **), lipv_schedule_at(void *, int64_t, coefficients_t *);
int lipv_batch_init(batch_t *, size_t, int32_t, size_t, size_t), lipv_normal(batch_t *, void *, void *);
int lipv_step_init(step_t *, size_t), lipv_step(void *, batch_t *, const int64_t *, size_t, step_t *);
int lipv_loss_init(loss_t *, size_t), lipv_loss(void *, batch_t *, const int64_t *, size_t, loss_t *);

int main(void) {
    batch_t *batch = guarded(sizeof *batch);
    step_t *step = guarded(sizeof *step);
    loss_t *loss = guarded(sizeof *loss);
    coefficients_t *at = guarded(sizeof *at);
    uint64_t *generator = guarded(3 * sizeof *generator);
    double output[] = {0.3, -0.4}, x, variance, total;
    int64_t t = 500;
    void *schedule;

    generator[0] = 42, at->size = sizeof *at;
    REQUIRE(!lipv_schedule_cosine(1000, &schedule) && !lipv_schedule_at(schedule, t, at));
    REQUIRE(!lipv_batch_init(batch, sizeof *batch, 2, 1, 1) && !lipv_normal(batch, generator, &x));
    REQUIRE(!lipv_step_init(step, sizeof *step) && !lipv_loss_init(loss, sizeof *loss));
    step->network.model_output = loss->network.model_output = output;
    step->network.model_output_size = loss->network.model_output_size = 2;
    step->x = step->x_prev = loss->x0 = loss->noise = step->classifier_grad = &x, step->generator = generator;
    loss->data = 2, loss->loss = &total;
    REQUIRE(!lipv_step(schedule, batch, &t, 1, step) && !lipv_loss(schedule, batch, &t, 1, loss));
    REQUIRE(!lipv_learned_variance(&x, 1, 0.2, 0.72, 0.9, &variance) && generator[1] == 2);
    printf("%.9f %.9f %.9f %.9f\n", x, total, variance, at->numbers[7]);
}
