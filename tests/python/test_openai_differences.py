"""The check that users run before they swap. A subclass of lipv's own plays the fork."""

import lipv.openai as gd
import pytest
import torch
from lipv.openai import create_diffusion, differences

OURS = create_diffusion("4")


def fork(**methods):
    diffusion = create_diffusion("4")
    diffusion.__class__ = type("Fork", (gd.SpacedDiffusion,), methods)
    return diffusion


def weighs_low_timesteps(self, model, x_start, t):
    terms = OURS.training_losses(model, x_start, t)
    return {**terms, "loss": terms["loss"] * torch.where(t == 0, 0.99, 1)}


def trains_the_mean_by_the_bound(self, model, x_start, t):
    """The values stay the same."""
    noise = torch.randn_like(x_start)
    terms = OURS.training_losses(model, x_start, t, noise=noise)
    vb = OURS._vb_terms_bpd(model, x_start, OURS.q_sample(x_start, t, noise), t, False)["output"]
    return {**terms, "loss": terms["mse"] + vb}


def does_not_clip(self, model, x, t, clip_denoised=False, **options):
    return OURS.ddim_reverse_sample(model, x, t, clip_denoised, **options)


@pytest.mark.parametrize(
    ("name", "method", "how"),
    [
        ("training_losses", weighs_low_timesteps, "result['loss'] differs"),
        ("training_losses", trains_the_mean_by_the_bound, "result['gradient'] differs"),
        ("training_losses", lambda self, model, x: None, "yours raises TypeError"),
        ("ddim_reverse_sample", does_not_clip, "result['sample'] differs"),
        ("ddim_reverse_sample", lambda self, m, x, t, **_: {"eps": x}, "has no result['eps']"),
        ("plms_sample", lambda self: None, "lipv lacks it"),
    ],
)
def test_it_names_the_one_method_that_differs(name, method, how):
    found = differences(fork(**{name: method}), OURS)
    assert list(found) == [name] and how in found[name]


def test_it_names_what_a_change_reaches():
    theirs = fork(condition_mean=lambda self, cond_fn, step, *_, **__: step["mean"])
    assert set(differences(theirs, OURS)) == {"condition_mean", "p_sample"}
    assert {"timestep_map", "betas"} < set(differences(create_diffusion("ddim4"), OURS))
    assert "num_timesteps" in differences(create_diffusion("3"), OURS)


@pytest.mark.parametrize("learn_sigma", [False, True])
@pytest.mark.parametrize("layout", [{"shape": (5,)}, {"shape": (2, 3, 2), "channel_axis": 2}])
def test_equal_objects_pass_and_the_callers_state_is_kept(learn_sigma, layout):
    state = torch.get_rng_state()
    pair = (create_diffusion("4", learn_sigma=learn_sigma) for _ in range(2))
    with torch.no_grad():
        assert differences(*pair, **layout) == {}
        assert not torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), state)
