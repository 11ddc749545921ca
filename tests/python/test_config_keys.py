"""The table in docs/real-model.md, which turns a scheduler_config.json into lipv's settings."""

import diffusers
import lipv
import pytest
import torch


def seeded():
    return torch.Generator().manual_seed(3)


X = lipv.normal((2, 3, 4, 4), 1, torch.float32)
NOISE = torch.randn(X.shape, generator=seeded())
OUTPUTS = {
    variance: lipv.normal((2, channels, 4, 4), 2, torch.float32)
    for variance, channels in {"learned_range": 6, "fixed_small": 3, "fixed_large": 3}.items()
}


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def prepared(theirs, steps):
    theirs.set_timesteps(steps)
    # Its own f32 table has three digits of 1 - alpha_bar at the lowest timesteps.
    theirs.alphas_cumprod = (1 - theirs.betas.double()).cumprod(0)
    if hasattr(theirs, "final_alpha_cumprod") and not theirs.config.set_alpha_to_one:
        theirs.final_alpha_cumprod = theirs.alphas_cumprod[0]
    return theirs


def settings_of(config, steps):
    """For DDPMScheduler."""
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
    theirs = prepared(diffusers.DDPMScheduler(**keys), 7)
    schedule, options = settings_of(theirs.config, 7)
    assert schedule.timesteps.tolist() == theirs.timesteps.tolist()

    output = OUTPUTS[options["variance"]]
    # At a lowest timestep above 0, diffusers adds noise and lipv does not.
    for t in theirs.timesteps[:-1]:
        expected = theirs.step(output, t, X, generator=seeded()).prev_sample
        assert_close(schedule.step(output, X, t, noise=NOISE, **options), expected)


def with_the_tables_defaults(keys):
    return diffusers.DDPMScheduler.from_config(keys).config


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"prediction_type": "sample", "clip_sample_range": 10.0, "num_train_timesteps": 500},
        {"variance_type": "learned_range", "clip_sample": False},
        {"thresholding": True, "timestep_spacing": "leading", "beta_end": 0.012},
    ],
    ids=str,
)
def test_the_settings_for_unclip(keys):
    theirs = prepared(diffusers.UnCLIPScheduler.from_config(keys), 7)
    read = "num_train_timesteps prediction_type variance_type clip_sample clip_sample_range".split()
    fixed = {"beta_schedule": "squaredcos_cap_v2", "timestep_spacing": "linspace"}
    config = with_the_tables_defaults({key: keys[key] for key in read if key in keys} | fixed)
    schedule, options = settings_of(config, 7)
    timesteps, output = theirs.timesteps.tolist(), OUTPUTS[options["variance"]]
    assert schedule.timesteps.tolist() == timesteps

    for t, below in zip(timesteps, [*timesteps[1:], None], strict=True):
        expected = theirs.step(output, t, X, below, generator=seeded()).prev_sample
        assert_close(schedule.step(output, X, t, noise=NOISE, **options), expected)


def ddim_settings_of(keys, steps):
    config = with_the_tables_defaults(keys | {"variance_type": "fixed_small"})
    schedule, options = settings_of(config, steps)
    return schedule, options | {"sampler": "ddim"}


@pytest.mark.parametrize("eta", [0, 0.6])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"set_alpha_to_one": False, "variance_type": "learned_range"},
        {"set_alpha_to_one": False, "steps_offset": 1, "clip_sample": False},
        {"beta_schedule": "scaled_linear", "thresholding": True, "sample_max_value": 1.5},
        {"timestep_spacing": "trailing", "prediction_type": "sample", "set_alpha_to_one": False},
        {
            "rescale_betas_zero_snr": True,
            "timestep_spacing": "trailing",
            "prediction_type": "v_prediction",
            "clip_sample": False,
        },
    ],
    ids=str,
)
def test_the_settings_for_ddim(keys, eta):
    theirs = prepared(diffusers.DDIMScheduler.from_config(keys), 8)
    schedule, options = ddim_settings_of(keys, 8)
    timesteps, output = theirs.timesteps.tolist(), OUTPUTS["fixed_small"]
    assert schedule.timesteps.tolist() == timesteps
    ends_at_zero = not theirs.config.set_alpha_to_one
    if ends_at_zero:
        schedule = schedule.keep(sorted({0, *timesteps}))

    clips = "clip" in options or "threshold" in options
    for t in timesteps:
        expected = theirs.step(output, t, X, eta, clips, generator=seeded()).prev_sample
        found = schedule.step(output, X, t, noise=NOISE, eta=eta, **options)
        assert_close(X if ends_at_zero and t == 0 else found, expected)


@pytest.mark.parametrize("spacing", ["leading", "trailing", "linspace"])
@pytest.mark.parametrize("to_one", [True, False])
def test_add_noise_follows_ddim_where_the_step_does_not(spacing, to_one):
    keys = {"timestep_spacing": spacing, "set_alpha_to_one": to_one}
    theirs = prepared(diffusers.DDIMScheduler(**keys), 7)
    schedule, options = settings_of(with_the_tables_defaults(keys), 7)
    whole = lipv.Schedule.linear(1000)
    output = OUTPUTS["fixed_small"]
    for t in theirs.timesteps.tolist():
        x0, below = schedule.posterior(output, X, t, **options).x0, t - 1000 // 7
        found = x0 if below < 0 and to_one else whole.add_noise(x0, output, max(below, 0))
        assert_close(found, theirs.step(output, t, X).prev_sample)
