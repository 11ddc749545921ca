"""Runs random programs on both schedulers: a config, then edits and calls in any order."""

import copy
import functools
import json
import random
from unittest import mock

import diffusers
import lipv
import numpy
import pytest
import torch
from diffusers.schedulers import scheduling_ddpm
from diffusers.utils.torch_utils import randn_tensor
from lipv.diffusers import DDPMScheduler
from lipv.diffusers._original import step_in_original

OTHERS = "DDIM DPMSolverMultistep EulerDiscrete PNDM UniPCMultistep UnCLIP LCM DDPMParallel".split()
VARIANCES = ["learned_range"] * 4 + ["fixed_small", "fixed_small_log", "fixed_large"] * 2
SETTINGS = {
    "variance_type": [*VARIANCES, "fixed_large_log", "learned", None],
    "prediction_type": ["epsilon", "sample", "v_prediction"] * 6 + ["flow_prediction"],
    "clip_sample": [True, False, None],
    "clip_sample_range": [1.0, 2, 0.3, 0, float("inf")],
    "thresholding": [False, False, True],
    "dynamic_thresholding_ratio": [0.995, 0.5, 1, 0],
    "sample_max_value": [1.0, 1.5, 2, None, 0.5],
    "timestep_spacing": ["leading", "trailing", "linspace"],
    "steps_offset": [0, 0, 1, 7],
    "num_train_timesteps": [1000, 1000, 100, 12, 4000],
}
BETAS = {
    "beta_schedule": ["linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid", "laplace"],
    "beta_start": [1e-4, 0.00085, 0, 1e-9],
    "beta_end": [0.02, 0.012, 0.3],
    "rescale_betas_zero_snr": [False, True],
    "trained_betas": [None] * 4 + [numpy.linspace(1e-3, 0.05, n).tolist() for n in (90, 1200)],
}
TYPES = [torch.float32] * 6 + [torch.float64, torch.float16, torch.bfloat16]


class Tagged(torch.Tensor):
    pass


def random_config(r):
    options = {k: r.choice(v) for k, v in {**SETTINGS, **BETAS}.items() if r.random() < 0.5}
    if r.random() < 0.7:
        return options
    saved = getattr(diffusers, r.choice(OTHERS) + "Scheduler")().to_json_string()
    return {**json.loads(saved), **options, "_use_default_values": []}


def assign(name, function):
    return lambda s, r: setattr(s, name, function(s, r))


def edit_config(s, r):
    name = r.choice(list(SETTINGS))
    value, route = r.choice(SETTINGS[name]), r.randrange(4)
    if route == 0:
        s.config[name] = value
    elif route == 1:
        s.register_to_config(**{name: value})
    else:
        setattr(s.config, name, value)
    if name == "variance_type" and r.random() < 0.7:
        s.variance_type = value


def replace_betas(s, r):
    s.betas = scheduling_ddpm.betas_for_alpha_bar(len(s.betas))
    if r.random() < 0.7:
        s.alphas_cumprod = (1 - s.betas).cumprod(0)


def edit_a_timestep(s, r):
    s.timesteps[r.randrange(len(s.timesteps))] = r.randrange(len(s))


def halve_the_variance(s, r):
    whole = functools.partial(diffusers.DDPMScheduler._get_variance, s)
    s._get_variance = lambda t, predicted_variance: whole(t, None, "fixed_small") / 2


EDITS = [
    *[edit_config] * 10,
    replace_betas,
    edit_a_timestep,
    halve_the_variance,
    assign("alphas_cumprod", lambda s, r: s.alphas_cumprod / (3 - 2 * s.alphas_cumprod)),
    assign(
        "alphas_cumprod",
        lambda s, r: s.alphas_cumprod.to(r.choice([torch.float64, torch.bfloat16])),
    ),
    assign("alphas_cumprod", lambda s, r: s.alphas_cumprod.to(s.timesteps.device)),
    lambda s, r: s.alphas_cumprod.pow_(r.choice([0.5, 3])),
    lambda s, r: s.alphas_cumprod.data[::2].mul_(0.999),
    lambda s, r: s.alphas_cumprod[-1].fill_(2**-24),
    assign("one", lambda s, r: r.choice([s.alphas_cumprod[0].clone(), 1.0])),
    assign("timesteps", lambda s, r: s.timesteps[: r.randrange(1, 5)]),
    assign("timesteps", lambda s, r: s.timesteps[1::2].int()),
    assign("timesteps", lambda s, r: s.timesteps.repeat_interleave(2)),
    assign("timesteps", lambda s, r: s.timesteps.flip(0)),
    assign("num_inference_steps", lambda s, r: r.choice([None, 5])),
    assign("custom_timesteps", lambda s, r: r.random() < 0.5),
    assign("previous_timestep", lambda s, r: lambda t: t - 40),
    assign("_threshold_sample", lambda s, r: torch.tanh),
]


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        return error


def failed(result):
    return isinstance(result, Exception)


def compare_set_timesteps(r, ours, theirs, device):
    options = {"device": r.choice([None, device])}
    if r.random() < 0.8:
        options["num_inference_steps"] = r.choice([1, 2, 7, 10, 12, 61, 100, 1000, 0])
    else:
        options["timesteps"] = sorted(r.sample(range(len(theirs)), 4), reverse=True)
    found, expected = (outcome(s.set_timesteps, **options) for s in (ours, theirs))
    assert failed(found) == failed(expected)
    if not failed(expected) and theirs.timesteps[-1:].tolist() == [-1]:
        theirs.timesteps = theirs.timesteps[:-1]
    assert ours.timesteps.tolist() == theirs.timesteps.tolist()
    assert ours.timesteps.device == theirs.timesteps.device


def random_tensors(r, scheduler, device):
    shape = r.choice([(2, 3, 4, 4)] * 4 + [(1, 1, 5), (3, 4), (2, 2, 2, 3, 2)])
    generator = torch.Generator().manual_seed(r.getrandbits(32))
    x, y, v = torch.randn(3, *shape, generator=generator)
    if (scheduler.variance_type in ("learned", "learned_range")) == (r.random() < 0.97):
        y = torch.cat([y, v.abs() if scheduler.config.variance_type == "learned" else v], 1)
    dtype = r.choice(TYPES)
    y, x = y.to(device, dtype), x.to(device, dtype if r.random() < 0.8 else r.choice(TYPES))
    oddity = r.randrange(30)
    if oddity < 3 and x.dim() == 4:
        y = y.contiguous(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last) if oddity else x
    changes = {3: x[:1], 4: x.as_subclass(Tagged), 5: x.long(), 6: x.mT.contiguous().mT}
    return y.requires_grad_(oddity in (7, 8, 9)), changes.get(oddity, x)


def random_timestep(r, scheduler):
    if not len(scheduler.timesteps) or r.random() < 0.03:
        return r.randrange(-2, len(scheduler) + 2)
    t = scheduler.timesteps[r.choice([0, -1, *r.choices(range(len(scheduler.timesteps)), k=3)])]
    return r.choice([t, t, t, t, int(t), int(t), numpy.int64(int(t)), t[None]])


def original_step(scheduler, y, t, x, generator, noise_type):
    """With two documented differences: a last step adds no noise, and fixed_large_log works."""
    if scheduler.config.variance_type == "fixed_large_log" and "_get_variance" not in vars(
        scheduler
    ):
        if scheduler.variance_type not in ("fixed_small_log", "learned_range"):
            scheduler = copy.copy(scheduler)
            scheduler._get_variance = functools.partial(
                scheduler._get_variance, variance_type="fixed_large"
            )

    def draw(shape, generator, device, dtype):
        noise = randn_tensor(shape, generator, device, noise_type).to(dtype)
        return noise * bool(scheduler.previous_timestep(t) >= 0)

    with mock.patch.object(scheduling_ddpm, "randn_tensor", draw):
        return scheduler.step(y, t, x, generator, return_dict=False)


def in_doubles(scheduler):
    """With a table from the betas, unless it has been changed."""
    exact, table, betas = copy.copy(scheduler), scheduler.alphas_cumprod, scheduler.betas
    is_as_made = table.dtype == betas.dtype and torch.equal(table.cpu(), (1 - betas).cumprod(0))
    doubles = (1 - betas.double()).cumprod(0) if is_as_made else table.double()
    exact.alphas_cumprod, exact.one = doubles.to(table.device), float(scheduler.one)
    return exact


def gain_of(scheduler, t):
    """How much a step magnifies the rounding of its inputs. One towards more noise does so too."""
    table, previous = scheduler.alphas_cumprod, scheduler.previous_timestep(t)
    towards_noise = (1 - table[previous]) / (1 - table[t]) if previous >= 0 else 0
    is_epsilon = scheduler.config.prediction_type == "epsilon"
    return float(table[t] ** -0.5 if is_epsilon else 1) * max(1, float(towards_noise))


def is_rounding_of(found, exact, gain, arithmetic_type):
    arithmetic = {torch.float64: 1e-11, torch.float32: 2e-6}.get(arithmetic_type)
    arithmetic = arithmetic or 2 * torch.finfo(arithmetic_type).eps
    size = exact.abs().max().clamp(min=1)
    error = (found.double() - exact).abs() - torch.finfo(found.dtype).eps * exact.abs()
    return bool(error.max() <= arithmetic * max(size, gain))


def compare_step(r, ours, theirs, device):
    (y, x), t = random_tensors(r, theirs, device), random_timestep(r, theirs)
    seed, place = r.getrandbits(32), r.choice(["cpu", device])
    own, their, third = (torch.Generator(place).manual_seed(seed) for _ in range(3))
    with mock.patch("lipv.diffusers.step_in_original", wraps=step_in_original) as handed_over:
        found = outcome(ours.step, y, t, x, own, return_dict=False)
    x = x if x.is_floating_point() else x.to(theirs.alphas_cumprod.dtype)
    expected = outcome(original_step, theirs, y, t, x, their, y.dtype)
    if failed(expected):
        assert failed(found) or (theirs.config.thresholding and x.dim() == 2), expected
        return "refused"
    if expected[0].shape[1] > x.shape[1]:
        assert isinstance(found, lipv.Error)
        return "refused"

    exact = in_doubles(theirs)
    truth = original_step(exact, y.double(), t, x.double(), third, y.dtype)
    gain = gain_of(exact, t)
    if not all(tensor.isfinite().all() for tensor in expected):
        overflows = torch.float16 in (y.dtype, x.dtype) and gain > 1e4
        assert isinstance(found, lipv.Error) or overflows or all(f.isfinite().all() for f in found)
        return "mended"

    assert not failed(found), found
    assert torch.equal(own.get_state(), their.get_state())
    # The original computes in its inputs' types, and lipv in f32 at least.
    narrowest = max(y.dtype, x.dtype, key=lambda dtype: torch.finfo(dtype).eps)
    widest = torch.promote_types(torch.promote_types(y.dtype, x.dtype), torch.float32)
    arithmetic_type = narrowest if handed_over.called else widest
    for a, b, c in zip(found, expected, truth, strict=True):
        assert (type(a), a.dtype, a.shape, a.device) == (type(b), b.dtype, b.shape, b.device)
        assert a.requires_grad == b.requires_grad and a.is_contiguous() >= b.is_contiguous()
        assert torch.equal(a, b) or is_rounding_of(a.detach(), c.detach(), gain, arithmetic_type)
    if y.requires_grad:
        a, c = (torch.autograd.grad(a.sum() + b.sum(), y)[0] for a, b in (found, truth))
        # A threshold's gradient is a sum over the sample.
        gain *= x[0].numel() ** 0.5 if theirs.config.thresholding else 1
        assert is_rounding_of(a, c.where(c.isfinite(), a).double(), gain, narrowest)
    return "handed over" if handed_over.called else "by lipv"


def compare_noising(r, ours, theirs, device):
    x, method = random_tensors(r, theirs, device)[1], r.choice(["add_noise", "get_velocity"])
    noise = x.flip(0).to(r.choice(TYPES))
    t = torch.tensor(r.choices([0, 2, 10, len(theirs.alphas_cumprod) // 2], k=len(x)))
    found, expected = (getattr(s, method)(x, noise, t) for s in (ours, theirs))
    assert (type(found), found.dtype) == (type(expected), expected.dtype)
    assert ours.alphas_cumprod.device == theirs.alphas_cumprod.device
    truth = getattr(theirs, method)(x.double(), noise.double(), t)
    # In f32, 1 - alpha_bar is exact but for a table of doubles, whose root then moves by 2e-4.
    slack = 1e-3 if theirs.alphas_cumprod.dtype == torch.float64 else 1e-6
    eps = torch.finfo(found.dtype).eps
    torch.testing.assert_close(found.double(), truth, rtol=eps, atol=slack, equal_nan=True)


def run_program(seed, device):
    r = random.Random(seed)
    config = random_config(r)
    ours, theirs = (kind.from_config(config) for kind in (DDPMScheduler, diffusers.DDPMScheduler))
    for action in r.choices(["set", "edit", "step", "noise"], [2, 3, 8, 1], k=16):
        if action == "step":
            yield compare_step(r, ours, theirs, device)
        elif action == "set":
            compare_set_timesteps(r, ours, theirs, device)
        elif action == "noise":
            compare_noising(r, ours, theirs, device)
        else:
            edit, choices = r.choice(EDITS), r.random()
            for scheduler in ours, theirs:
                outcome(edit, scheduler, random.Random(choices))


@pytest.mark.parametrize("first", range(0, 800, 200))
def test_random_programs_do_what_they_did(device, first):
    verdicts = []
    for seed in range(first, first + 200):
        try:
            verdicts += run_program(seed, device)
        except Exception as error:
            raise AssertionError(f"the program of seed {seed} differs") from error
    # Most steps must be ones that run, by lipv and by the original.
    assert verdicts.count("by lipv") > 500 and verdicts.count("handed over") > 200
    assert verdicts.count("mended") > 20 and verdicts.count("refused") > 20
