"""Runs the programs whose results the originals wrote into tests/vectors/openai.json."""

import json
from typing import NamedTuple

import lipv.openai
import numpy
import pytest
import torch
from conftest import ROOT

IMAGES, TOKENS, VIDEOS = (3, 2, 2, 2), (4, 4), (3, 2, 2, 1, 2)
TABLES = """betas alphas_cumprod alphas_cumprod_prev alphas_cumprod_next sqrt_alphas_cumprod
    sqrt_one_minus_alphas_cumprod log_one_minus_alphas_cumprod sqrt_recip_alphas_cumprod
    sqrt_recipm1_alphas_cumprod posterior_variance posterior_log_variance_clipped
    posterior_mean_coef1 posterior_mean_coef2""".split()


class Network(torch.nn.Module):
    """Depends on x, t and a label. Its v leaves [-1, 1], and lies on `v_axis` if there is one."""

    def __init__(self, v_axis):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([0.75, 0.125, 0.5, -0.25]))
        self.v_axis = v_axis

    def forward(self, x, t, y):
        mean_slope, mean_shift, v_slope, v_shift = self.weight
        phase = (t.to(x.dtype) / 64 + y).view(-1, *[1] * (x.ndim - 1))
        prediction = mean_slope * x + mean_shift * torch.sin(phase + x.tanh())
        v = 1.25 * torch.cos(v_slope * x.tanh() + phase) + v_shift
        return prediction if self.v_axis is None else torch.cat([prediction, v], self.v_axis)


def cond_fn(x, t, y):
    return torch.cos(x.tanh() + (t.to(x.dtype) / 32 + y).view(-1, *[1] * (x.ndim - 1)))


def denoised_fn(x0):
    return 1.5 * x0.tanh()


def tables(diffusion, network, x, t, labels):
    return {name: getattr(diffusion, name) for name in [*TABLES, "timestep_map", "num_timesteps"]}


def forward(diffusion, network, x, t, labels):
    x_t = diffusion.q_sample(x, t)
    parts = *diffusion.q_mean_variance(x, t), *diffusion.q_posterior_mean_variance(x, x_t, t)
    return {"x_t": x_t, **{f"part {i}": part for i, part in enumerate(parts)}}


def training(diffusion, network, x, t, labels):
    terms = diffusion.training_losses(network, x.requires_grad_(), t, labels)
    # Each term and each sample has a weight of its own.
    weighted = sum(terms[name] * (i + 1) for i, name in enumerate(sorted(terms)))
    (weighted * (labels["y"] + 1)).mean().backward()
    return {**terms, "by weight": network.weight.grad, "by x": x.grad}


def one_step(diffusion, network, x, t, labels, method, **options):
    step = getattr(diffusion, method)(
        network, x.requires_grad_(), t, model_kwargs=labels, **options
    )
    step.pop("extra", None)
    sum(part.sin().sum() for part in step.values()).backward()
    return {**step, "by weight": network.weight.grad, "by x": x.grad}


def loop(diffusion, network, x, t, labels, method="p_sample_loop", **options):
    return {"sample": getattr(diffusion, method)(network, x.shape, model_kwargs=labels, **options)}


def loop_from_noise(diffusion, network, x, t, labels, **options):
    """As MAR samples: with a bound method, x_T by position, and no device."""
    sample = diffusion.p_sample_loop(
        network.forward, x.shape, x, clip_denoised=False, model_kwargs=labels, **options
    )
    return {"sample": sample}


def bound(diffusion, network, x, t, labels, **options):
    return diffusion.calc_bpd_loop(network, x, model_kwargs=labels, **options)


class Case(NamedTuple):
    source: str
    flags: dict
    program: object
    options: dict = {}
    dtype: torch.dtype = torch.float64


LEARNED, SHORT = {"learn_sigma": True}, {"timestep_respacing": "5"}
ADM = {**LEARNED, **SHORT}
IDDPM = {**ADM, "steps": 4000, "noise_schedule": "cosine", "rescale_timesteps": True}
MAR = {**SHORT, "noise_schedule": "cosine"}
WHOLE = {"timestep_respacing": ""}
DDIM = {"method": "ddim_sample_loop"}
GUIDED = {"cond_fn": cond_fn}
CASES = {
    "tables": Case("guided", {"timestep_respacing": "2,3"}, tables),
    "tables of ddim4": Case("guided", {**IDDPM, "timestep_respacing": "ddim4"}, tables),
    "DiT's cosine": Case("DiT", {**SHORT, "noise_schedule": "squaredcos_cap_v2"}, tables),
    "forward": Case("guided", {}, forward),
    "default loss": Case("guided", {}, training),
    "hybrid": Case("guided", LEARNED, training),
    "rescaled hybrid": Case("improved", {**IDDPM, "rescale_learned_sigmas": True}, training),
    "hybrid by x0": Case("guided", {**ADM, "predict_xstart": True}, training),
    "kl": Case("guided", {**ADM, "use_kl": True}, training),
    "kl, fixed large": Case("guided", {**SHORT, "use_kl": True}, training),
    "kl, fixed small": Case("guided", {**SHORT, "use_kl": True, "sigma_small": True}, training),
    "DiT's loss": Case("DiT", WHOLE, training),
    "DiT's loss in f32": Case("DiT", WHOLE, training, dtype=torch.float32),
    "MAR's loss": Case("MAR", {**MAR, **WHOLE}, training),
    "Latte's loss": Case("Latte", WHOLE, training),
    "posterior": Case("guided", ADM, one_step, {"method": "p_mean_variance"}),
    "posterior, fixed small": Case(
        "guided", {**SHORT, "sigma_small": True}, one_step, {"method": "p_mean_variance"}
    ),
    "Latte's posterior": Case(
        "Latte", SHORT, one_step, {"method": "p_mean_variance", "denoised_fn": denoised_fn}
    ),
    "step": Case("guided", ADM, one_step, {"method": "p_sample", "clip_denoised": False}),
    "guided step": Case("guided", ADM, one_step, {"method": "p_sample", **GUIDED}),
    "ddim step": Case("guided", ADM, one_step, {"method": "ddim_sample", "eta": 0.5}),
    "ddim reversed": Case("DiT", SHORT, one_step, {"method": "ddim_reverse_sample", **GUIDED}),
    "default loop": Case("guided", SHORT, loop),
    "loop": Case("improved", IDDPM, loop),
    "loop in f32": Case("guided", ADM, loop, dtype=torch.float32),
    "guided loop": Case("guided", IDDPM, loop, {**GUIDED, "denoised_fn": denoised_fn}),
    "guided loop, fixed small": Case("guided", {**SHORT, "sigma_small": True}, loop, GUIDED),
    "denoised x0": Case(
        "DiT", {**SHORT, "predict_xstart": True}, loop, {"denoised_fn": denoised_fn}
    ),
    "MAR's loop": Case("MAR", MAR, loop_from_noise, {"temperature": 0.9}),
    "MAR's guided loop": Case("MAR", MAR, loop_from_noise, {"temperature": 0.9, **GUIDED}),
    "MAR's loop in f32": Case("MAR", MAR, loop_from_noise, {"temperature": 0}, torch.float32),
    "Latte's loop": Case("Latte", SHORT, loop, {"clip_denoised": False}),
    "ddim": Case("guided", ADM, loop, DDIM),
    "ddim in f32": Case("DiT", SHORT, loop, {**DDIM, "eta": 1.0}, torch.float32),
    "guided ddim": Case("guided", IDDPM, loop, {**DDIM, **GUIDED, "eta": 0.5}),
    "Latte's ddim": Case("Latte", SHORT, loop, {**DDIM, "clip_denoised": False}),
    "bound": Case("improved", IDDPM, bound),
    "bound, fixed large": Case("guided", SHORT, bound, {"clip_denoised": False}),
    "Latte's bound": Case("Latte", SHORT, bound),
}


def results_of(case, library, device, seed=0):
    """`library` is lipv.openai, or the module of an original that has its factory."""
    is_openai = case.source in ("guided", "improved")
    factory = library.create_gaussian_diffusion if is_openai else library.create_diffusion
    diffusion = factory(**case.flags)
    shape, v_axis = {"MAR": (TOKENS, 1), "Latte": (VIDEOS, 2)}.get(case.source, (IMAGES, 1))
    network = Network(v_axis if case.flags.get("learn_sigma", not is_openai) else None)
    last = diffusion.num_timesteps - 1
    t = torch.tensor([0, last // 2, last, 1][: shape[0]], device=device)
    labels = {"y": torch.arange(shape[0], device=device)}

    torch.manual_seed(seed)
    torch.set_default_dtype(case.dtype)
    try:
        # Pixels with both edges, or latents.
        x = torch.randn(shape).clamp(-1, 1) if is_openai else torch.randn(shape) * 2
        network = network.to(device, case.dtype)
        results = case.program(diffusion, network, x.to(device), t, labels, **case.options)
    finally:
        torch.set_default_dtype(torch.float32)
    results["next draw"] = torch.randint(10**6, ())
    return {
        name: numpy.ravel(part.numpy(force=True) if torch.is_tensor(part) else part)
        for name, part in results.items()
    }


def sampler_results(library, device):
    """Trains the loss-aware sampler past its warm-up, and then past its history."""
    numpy.random.seed(0)
    diffusion = lipv.openai.create_diffusion("4")
    uniform = library.create_named_schedule_sampler("uniform", diffusion)
    sampler = library.create_named_schedule_sampler("loss-second-moment", diffusion)
    results = {"uniform": torch.cat(uniform.sample(8, device))}
    for turn in range(12):
        t, factors = sampler.sample(8, device)
        losses = (t + 1) * (turn % 5 + torch.arange(8, device=device) / 4)
        sampler.update_with_all_losses(t.tolist(), losses.tolist())
        results[f"turn {turn}"] = torch.cat([t, factors])
    return {name: part.numpy(force=True) for name, part in results.items()}


@pytest.fixture(scope="module")
def vectors():
    return json.loads((ROOT / "tests/vectors/openai.json").read_text())


@pytest.fixture
def noise_from_the_cpu(device, monkeypatch):
    """The vectors come from the CPU's generator, and a GPU's gives other numbers."""
    if device != "cpu":
        randn = torch.randn
        monkeypatch.setattr(torch, "randn", lambda shape, device=None: randn(shape).to(device))
        monkeypatch.setattr(torch, "randn_like", lambda x: randn(x.shape, dtype=x.dtype).to(device))


@pytest.mark.parametrize("name", CASES)
def test_the_same_seed_gives_the_originals_results(name, vectors, device, noise_from_the_cpu):
    results, expected = results_of(CASES[name], lipv.openai, device), vectors[name]
    assert list(results) == list(expected)
    assert results.pop("next draw") == expected["next draw"]
    # The originals' rounding: in f32, their bound's terms cancel most of their digits.
    relative, absolute = (1e-8, 1e-11) if CASES[name].dtype == torch.float64 else (1e-4, 1e-6)
    for part, values in results.items():
        numpy.testing.assert_allclose(values, expected[part], relative, absolute, err_msg=part)


def test_the_same_seed_gives_the_originals_timesteps(vectors, device):
    results = sampler_results(lipv.openai, device)
    assert list(results) == list(vectors["samplers"])
    for part, values in results.items():
        numpy.testing.assert_allclose(values, vectors["samplers"][part], 1e-6, err_msg=part)
