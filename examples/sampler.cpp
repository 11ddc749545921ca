// A sampling loop in C++11, with the schedule owned by a smart pointer.
#include <lipv.h>

#include <cmath>
#include <iostream>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

using Schedule = std::unique_ptr<lipv_schedule, decltype(&lipv_schedule_free)>;

static void check(lipv_status status) {
    if (status != LIPV_OK) throw std::runtime_error(lipv_last_error());
}

// Calls one of the functions that make a schedule, and takes ownership of the result.
template <typename Function, typename... Arguments>
Schedule make(Function function, Arguments... arguments) {
    lipv_schedule *made = nullptr;
    check(function(arguments..., &made));
    return Schedule(made, lipv_schedule_free);
}

int main() {
    Schedule schedule = make(lipv_schedule_respace, make(lipv_schedule_cosine, 1000).get(), "50");
    std::vector<int64_t> timesteps(lipv_schedule_length(schedule.get()));
    check(lipv_schedule_timesteps(schedule.get(), timesteps.data(), timesteps.size()));

    std::vector<float> x(3 * 64 * 64), output(2 * x.size());
    lipv_batch batch;
    lipv_generator generator = {42, 0, 0};
    check(lipv_batch_init(&batch, sizeof batch, LIPV_F32, 1, x.size()));
    check(lipv_normal(&batch, &generator, x.data()));

    lipv_step_args step;
    check(lipv_step_init(&step, sizeof step));
    step.model_output = output.data();
    step.model_output_size = output.size();
    step.x = step.x_prev = x.data();
    step.generator = &generator;
    for (int64_t t : timesteps) {
        // Your network goes here. This one is exact for standard normal data.
        lipv_coefficients at{};
        at.struct_size = sizeof at;
        check(lipv_schedule_at(schedule.get(), t, &at));
        for (size_t i = 0; i < x.size(); i++) {
            output[i] = std::sqrt(1 - at.alpha_bar) * x[i];
            output[x.size() + i] = 1;
        }
        check(lipv_step(schedule.get(), &batch, &t, 1, &step));
    }
    std::cout << "variance " << std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / x.size() << '\n';
}
