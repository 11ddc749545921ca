"""The samplers on tensors, beside those of diffusers."""

import diffusers
import lipv
import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

FULL = lipv.Schedule.linear(1000)
ALPHA_BAR = FULL.at(torch.arange(1000)).alpha_bar
X = lipv.normal((2, 3, 4, 4), 1, torch.float64)
FIXED = {"variance": "fixed_small"}


def network(x, t):
    return torch.sin(x + torch.as_tensor(t).reshape(-1, 1, 1, 1) / 300) / 4 + x / 2


def noise(x, t):
    return lipv.normal(x.shape, int(torch.as_tensor(t).max()), x.dtype)


@pytest.mark.parametrize(("eta", "algorithm"), [(0, "dpmsolver++"), (1, "sde-dpmsolver++")])
def test_multistep_is_dpm_solver_where_no_step_is_longer_than_the_one_above(eta, algorithm):
    timesteps = [999, 800, 600, 450, 350, 300]
    peer = diffusers.DPMSolverMultistepScheduler(algorithm_type=algorithm)
    peer.set_timesteps(timesteps=timesteps)
    peer.sigmas = torch.cat([(1 / ALPHA_BAR[timesteps] - 1).sqrt(), X.new_zeros(1)])
    x = X
    for t in peer.timesteps:
        x = peer.step(network(x, t), t, x, variance_noise=noise(x, t)).prev_sample
    found = FULL.keep(timesteps).sample(
        network, X, sampler="multistep", eta=eta, noise=noise, **FIXED
    )
    # diffusers takes each step in single precision.
    assert_close(found, x, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("eta", [0, 0.3, 1])
def test_ddim_is_that_of_diffusers(eta):
    peer = diffusers.DDIMScheduler()
    peer.set_timesteps(10)
    peer.alphas_cumprod, x = ALPHA_BAR, X
    for t in peer.timesteps:
        x = peer.step(network(x, t), t, x, eta, True, variance_noise=noise(x, t)).prev_sample
    found = FULL.respace(10, "leading").sample(
        network, X, sampler="ddim", eta=eta, noise=noise, clip=1, **FIXED
    )
    assert_close(found, x, rtol=1e-9, atol=1e-9)


def test_sample_gives_the_network_a_timestep_for_each_sample_and_shows_progress(capsys):
    given = []
    FULL.respace(3).sample(lambda x, t: given.append(t.tolist()) or x, X, progress=True, **FIXED)
    assert given == [[999, 999], [500, 500], [0, 0]]
    assert "3/3" in capsys.readouterr().err


def test_a_checkpoint_recomputes_a_whole_chain_but_refuses_a_history_from_outside():
    schedule, history = FULL.respace(4), lipv.History()

    def gradient(function):
        x = X.clone().requires_grad_()
        return torch.autograd.grad(function(x).square().sum(), x)

    def whole(x):
        return schedule.sample(network, x, sampler="multistep", **FIXED)

    def one(x):
        return schedule.step(x, x, 666, sampler="multistep", history=history, **FIXED).square()

    assert_close(gradient(lambda x: checkpoint(whole, x, use_reentrant=False)), gradient(whole))
    with pytest.raises(lipv.Error, match="History"):
        gradient(lambda x: checkpoint(one, x, use_reentrant=False))
