"""Changes each method as it was changed in the originals, whose results are in openai.json."""

import copy
import functools
import inspect
import json
from contextlib import ExitStack
from itertools import product
from unittest import mock

import lipv
import lipv.openai as gd
import pytest
import torch
from conftest import ROOT
from test_openai_vectors import IMAGES, Network, cond_fn, denoised_fn, noise_from_the_cpu  # noqa: F401
from torch.testing import assert_close

METHODS = """q_mean_variance q_sample q_posterior_mean_variance p_mean_variance condition_mean
    condition_score p_sample p_sample_loop_progressive ddim_sample ddim_sample_loop_progressive
    _predict_xstart_from_eps _predict_xstart_from_xprev _predict_eps_from_xstart _vb_terms_bpd
    _prior_bpd _wrap_model _scale_timesteps""".split()
VELOCITY_METHODS = "_predict_xstart_from_v", "_velocity_from_xstart_and_noise"
HELPERS = "mean_flat", "normal_kl", "discretized_gaussian_log_likelihood"
SETTINGS = [
    ("EPSILON", "LEARNED_RANGE", "RESCALED_MSE"),
    ("START_X", "FIXED_LARGE", "KL"),
    ("PREVIOUS_X", "LEARNED", "MSE"),
]
VELOCITY_SETTINGS = [("VELOCITY", "LEARNED_RANGE", "MSE")]


def made(kind, settings=SETTINGS[0], library=gd):
    mean, variance, loss = settings
    return kind(
        # From timestep 0, the originals' likelihood would lose digits even in doubles.
        use_timesteps=[8, 20, 45],
        betas=library.get_named_beta_schedule("linear", 100),
        model_mean_type=library.ModelMeanType[mean],
        model_var_type=library.ModelVarType[variance],
        loss_type=library.LossType[loss],
    )


def shifted(result):
    if inspect.isgenerator(result):
        return (shifted(step) for step in result)
    if callable(result):
        wrapped = copy.copy(result)
        wrapped.model = lambda *arguments, **options: shifted(result.model(*arguments, **options))
        return wrapped
    if isinstance(result, dict):
        return {name: shifted(part) for name, part in result.items() if name != "extra"}
    if isinstance(result, tuple):
        return tuple(map(shifted, result))
    return result * 0.875 + 0.0625 if result.is_floating_point() else result // 2


def changed(function, calls):
    """It passes for the function that it wraps, and notes which arguments came by name."""

    @functools.wraps(function)
    def wrapper(*arguments, **options):
        calls.add(" ".join(sorted(options)))
        return shifted(function(*arguments, **options))

    return wrapper


def digest(result):
    if isinstance(result, dict):
        result = [result[name] for name in sorted(result) if name != "extra"]
    values = torch.cat([part.flatten() for part in result]).cpu()
    return float(f"{values.detach().double() @ torch.arange(len(values)).double().cos():.10g}")


def results_of(diffusion, device, edit=lambda x: None):
    """A number for each public call."""
    has_v = "LEARNED" in diffusion.model_var_type.name
    network = Network(1 if has_v else None).to(device, torch.float64)
    torch.manual_seed(0)
    x0 = torch.randn(IMAGES, dtype=torch.float64).clamp(-1, 1).to(device)
    t = torch.arange(3, device=device)
    labels = {"model_kwargs": {"y": t}}

    def model(x, t, y):
        edit(x)
        return network(x, t, y)

    x = x0.clone().requires_grad_()
    terms = diffusion.training_losses(model, x, t=t, **labels)
    terms["loss"].sum().backward()
    results = [[terms["loss"]], [network.weight.grad, x.grad]]
    results.append(diffusion.calc_bpd_loop(model, x0, **labels))
    results.append(diffusion.p_mean_variance(model, x0.clone(), t, False, **labels))
    for options in labels, {**labels, "cond_fn": cond_fn, "denoised_fn": denoised_fn}:
        results.append(diffusion.p_sample_loop(model, IMAGES, x0.clone(), device=device, **options))
        results.append(
            diffusion.ddim_sample_loop(model, IMAGES, x0.clone(), device=device, eta=0.5, **options)
        )
    results.append(diffusion.ddim_reverse_sample(model, x0.clone(), t, **labels))
    return [digest(result) for result in results]


@pytest.fixture(scope="module")
def vectors():
    return json.loads((ROOT / "tests/vectors/openai.json").read_text())


def changed_by(way, name, settings, calls, patch):
    spaced, whole = gd.SpacedDiffusion, gd.GaussianDiffusion
    if way == "a subclass":
        return made(type("Own", (spaced,), {name: changed(getattr(spaced, name), calls)}), settings)
    if way == "a mixin":
        # The method of SpacedDiffusion comes first, and reaches this one through super().
        mixin = type("Mixin", (whole,), {name: changed(getattr(whole, name), calls)})
        return made(type("Own", (spaced, mixin), {}), settings)
    diffusion = made(spaced, settings)
    # The change comes after the first calls.
    x, width = torch.zeros(1, 1), 2 if "LEARNED" in settings[1] else 1
    for method in diffusion.training_losses, diffusion.p_sample, diffusion.ddim_sample:
        method(lambda x, t: x.repeat(1, width), x, 0)
    holder = {"the object": diffusion, "its class": spaced, "its base": whole, "the module": gd}[
        way
    ]
    patch(mock.patch.object(holder, name, changed(getattr(holder, name), calls)))
    return diffusion


WAYS = [
    *((name, "the module") for name in HELPERS),
    *product([*METHODS, *VELOCITY_METHODS], ["a subclass", "the object", "its class"]),
    # SpacedDiffusion has the last two methods to itself.
    *product([*METHODS[:-2], *VELOCITY_METHODS], ["a mixin", "its base"]),
]


@pytest.mark.usefixtures("noise_from_the_cpu")
@pytest.mark.parametrize(("name", "way"), WAYS)
def test_a_change_does_what_it_does_in_the_original(name, way, vectors, device):
    calls, results = set(), []
    for settings in VELOCITY_SETTINGS if name in VELOCITY_METHODS else SETTINGS:
        with ExitStack() as stack:
            results += results_of(
                changed_by(way, name, settings, calls, stack.enter_context), device
            )
    expected = vectors[f"changed {name}"]
    assert results == pytest.approx(expected["results"], rel=1e-8)
    assert sorted(calls) == expected["by name"]


EDITS = {
    "clamp_": lambda x: x.clamp_(-0.5, 0.5),
    "data": lambda x: x.data.copy_(x.data.flip(-1)),
}


@pytest.mark.usefixtures("noise_from_the_cpu")
@pytest.mark.parametrize("edit", EDITS)
def test_a_model_may_edit_its_input(edit, vectors, device):
    if edit == "data" and device != "cpu":
        pytest.skip("seeing this edit would mean waiting for the GPU")
    results = []
    for settings in SETTINGS:
        results += results_of(made(gd.SpacedDiffusion, settings), device, EDITS[edit])
    assert results == pytest.approx(vectors[f"edited by {edit}"]["results"], rel=1e-8)


@pytest.mark.usefixtures("noise_from_the_cpu")
def test_each_setting_without_a_change(vectors, device):
    diffusions = (made(gd.SpacedDiffusion, settings) for settings in SETTINGS + VELOCITY_SETTINGS)
    results = [number for diffusion in diffusions for number in results_of(diffusion, device)]
    assert results == pytest.approx(vectors["unchanged"]["results"], rel=1e-8)


@pytest.mark.parametrize("name", ["training_losses", "p_sample", "ddim_sample"])
def test_a_kernel_runs_unless_its_own_group_has_changed(name, monkeypatch):
    outside = "q_mean_variance", "condition_mean", "_prior_bpd", name
    spaced = gd.SpacedDiffusion
    diffusion = made(
        type("Own", (spaced,), {n: changed(getattr(spaced, n), set()) for n in outside})
    )
    # Without a kernel, each of these calls would look up a factor.
    monkeypatch.setattr(spaced, "_factor", mock.Mock(side_effect=LookupError))
    call = functools.partial(
        getattr(diffusion, name), lambda x, t: x.repeat(1, 2), torch.ones(1, 1), 1
    )
    call()
    diffusion.q_posterior_mean_variance = diffusion.q_posterior_mean_variance
    with pytest.raises(LookupError):
        call()


def test_lipvs_own_method_in_another_class_is_a_change_too():
    unwrapped = {"p_mean_variance": gd.GaussianDiffusion.p_mean_variance}
    diffusion, seen = made(type("SpacedDiffusion", (gd.SpacedDiffusion,), unwrapped)), []
    diffusion.p_sample(lambda x, t: seen.append(t.item()) or x.repeat(1, 2), torch.ones(1, 1), 1)
    assert seen == [1]


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("mode", [compiled, torch.inference_mode()])
def test_an_edit_of_the_input_counts_where_it_cannot_be_watched(mode, device):
    diffusion, t = made(gd.SpacedDiffusion), torch.arange(3, device=device)
    x, noise = lipv.normal((2, *IMAGES), 0, device=device)

    def losses(x):
        return diffusion.training_losses(
            lambda x, t: x.mul_(0.5).repeat(1, 2, 1, 1), x, t, None, noise
        )

    assert_close(mode(losses)(x), losses(x))


def test_an_edit_that_keeps_the_values_still_passes_its_gradient():
    def gradient(diffusion):
        shift = torch.zeros(1, requires_grad=True)
        x = torch.full((1, 1), 0.5)
        terms = diffusion.training_losses(
            lambda x, t: x.add_(shift).repeat(1, 2).detach(), x, 1, None, x
        )
        return torch.autograd.grad(terms["vb"], shift)

    without_kernels = made(gd.SpacedDiffusion)
    without_kernels.q_sample = without_kernels.q_sample
    assert_close(gradient(made(gd.SpacedDiffusion)), gradient(without_kernels))


@pytest.mark.parametrize("holder", ["the object", "its class", "its base"])
def test_a_compiled_step_obeys_a_later_change(holder):
    diffusion = made(gd.SpacedDiffusion)
    x, t = torch.ones(1, 1), torch.ones(1, dtype=torch.int64)

    def x0(x):
        return diffusion.ddim_sample(lambda x, t: x.repeat(1, 2), x, t)["pred_xstart"]

    torch.compiler.reset()
    step = torch.compile(x0, backend="eager", fullgraph=True)
    assert_close(step(x), x0(x))
    holders = {
        "the object": diffusion,
        "its class": type(diffusion),
        "its base": gd.GaussianDiffusion,
    }
    with mock.patch.object(
        holders[holder], "_predict_xstart_from_eps", lambda *_, x_t, **__: x_t / 4
    ):
        assert_close(step(x), x / 4)
