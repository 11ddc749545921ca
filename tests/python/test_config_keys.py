"""The table in docs/real-model.md, which turns a scheduler_config.json into lipv's settings."""

import diffusers
import lipv
import pytest
import torch


def settings_of(config, steps):
    ends = config.num_train_timesteps, config.beta_start, config.beta_end
    if config.trained_betas is not None:
        schedule = lipv.Schedule(config.trained_betas)
    elif config.beta_schedule == "squaredcos_cap_v2":
        schedule = lipv.Schedule.cosine(config.num_train_timesteps)
    else:
        schedule = getattr(lipv.Schedule, config.beta_schedule)(*ends)
    if config.rescale_betas_zero_snr:
        schedule = schedule.with_zero_terminal_snr()
    offset = config.steps_offset if config.timestep_spacing == "leading" else 0

    options = {"prediction": config.prediction_type}
    options["variance"] = config.variance_type.removesuffix("_log")
    if config.thresholding:
        options["threshold"] = config.dynamic_thresholding_ratio, config.sample_max_value
    elif config.clip_sample:
        options["clip"] = config.clip_sample_range
    return schedule.respace(steps, config.timestep_spacing, offset), options


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"num_train_timesteps": 500, "clip_sample_range": 2.0, "steps_offset": 1},
        {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "clip_sample": False},
        {"beta_schedule": "sigmoid", "timestep_spacing": "linspace", "steps_offset": 1},
        {"beta_schedule": "squaredcos_cap_v2", "variance_type": "learned_range"},
        {"trained_betas": [0.1] * 30, "num_train_timesteps": 30, "prediction_type": "sample"},
        {"variance_type": "fixed_small_log", "thresholding": True, "sample_max_value": 1.5},
        {"variance_type": "fixed_large"},
        {
            "rescale_betas_zero_snr": True,
            "timestep_spacing": "trailing",
            "prediction_type": "v_prediction",
        },
    ],
    ids=str,
)
def test_the_settings_give_the_steps_of_diffusers(keys):
    theirs = diffusers.DDPMScheduler(**keys)
    theirs.set_timesteps(7)
    # Its own f32 table has three digits of 1 - alpha_bar at the lowest timesteps.
    theirs.alphas_cumprod = (1 - theirs.betas.double()).cumprod(0)
    schedule, options = settings_of(theirs.config, 7)
    assert schedule.timesteps.tolist() == theirs.timesteps.tolist()

    x = lipv.normal((2, 3, 4, 4), 1, torch.float32)
    channels = 6 if options["variance"] == "learned_range" else 3
    output = lipv.normal((2, channels, 4, 4), 2, torch.float32)
    # At a lowest timestep above 0, diffusers adds noise and lipv does not.
    for t in theirs.timesteps[:-1]:
        expected = theirs.step(output, t, x, torch.Generator().manual_seed(3)).prev_sample
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(3))
        found = schedule.step(output, x, t, noise=noise, **options)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
