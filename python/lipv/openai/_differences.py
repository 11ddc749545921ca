"""Finds what a swap would change, by running a codebase's own diffusion beside lipv's."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._diffusion import GaussianDiffusion

Trial = Callable[[Any], Any]
"""Takes a method or a table, and gives what is compared."""


def differences(
    theirs: Any, ours: GaussianDiffusion, shape: Sequence[int] = (3, 4, 4), channel_axis: int = 1
) -> dict[str, str]:
    """The methods and tables that a swap would change or drop, each with how.

    Make `theirs` with your own files and `ours` with lipv, from the same flags. `shape` is one
    sample's, and `channel_axis` counts the batch's axis too.
    """
    methods = [name for name, _ in inspect.getmembers(theirs, inspect.isroutine)]
    found = {name: "lipv lacks it" for name in methods if not hasattr(ours, name)}
    with torch.random.fork_rng([]), torch.enable_grad():
        for name, trial in _trials(ours, shape, channel_axis, "condition_mean" in methods):
            if name not in found and hasattr(theirs, name):
                if how := _difference(name, trial, theirs, ours):
                    found[name] = how
    return found


def _trials(
    ours: GaussianDiffusion, shape: Sequence[int], channel_axis: int, is_guided: bool
) -> Iterator[tuple[str, Trial]]:
    t, seeded = torch.arange(ours.num_timesteps), torch.Generator().manual_seed(0)
    x, y = torch.randn(2, len(t), *shape, dtype=torch.float64, generator=seeded)
    scale = torch.ones_like(x, requires_grad=True)

    # PixArt passes the timestep by this name.
    def wave(x: Tensor, timestep: Tensor, **_: object) -> Tensor:
        return torch.sin(x.tanh() + timestep.double().view(-1, *[1] * len(shape)) / 8)

    def model(x: Tensor, timestep: Tensor, **_: object) -> Tensor:
        parts = x * (4 + wave(x, timestep)) / 8, 1.25 * wave(-x, timestep)
        has_v = ours._variance().startswith("learned")
        return torch.cat([part * scale[: len(x)] for part in parts[: 1 + has_v]], channel_axis)

    def losses(method: Any) -> Any:
        terms = method(model, x, t)
        return {**terms, "gradient": torch.autograd.grad(terms["loss"].sum(), scale)[0]}

    def call(*args: Any, **kwargs: Any) -> Trial:
        return lambda method: method(*args, **kwargs)

    for name in "num_timesteps", "timestep_map", *ours._tables:
        yield name, lambda table: torch.tensor(table, dtype=torch.float64)
    yield "training_losses", losses
    yield "q_sample", call(x, t)
    yield "q_mean_variance", call(x, t)
    yield "q_posterior_mean_variance", call(x, y, t)
    yield "_scale_timesteps", call(t)
    yield "_velocity_from_xstart_and_noise", call(x, t, y)
    yield "_prior_bpd", call(x)
    yield "_vb_terms_bpd", call(model, x, y, t)
    yield "calc_bpd_loop", call(model, x[:1])
    for name in "xstart_from_eps", "xstart_from_v", "xstart_from_xprev", "eps_from_xstart":
        yield f"_predict_{name}", call(x, t, y)
    gaussian = {"mean": y, "variance": y**2, "log_variance": (y**2).log(), "pred_xstart": -y}
    for name in "condition_mean", "condition_score":
        yield name, call(wave, gaussian, x, t, model_kwargs={})
    for name in "p_mean_variance", "p_sample", "ddim_sample", "ddim_reverse_sample":
        yield name, call(model, x, t)
        yield name, call(model, x, t, clip_denoised=False, denoised_fn=torch.asinh)
    yield "ddim_sample", call(model, x, t, eta=0.5)
    for name in "p_sample_loop", "ddim_sample_loop":
        yield name, call(model, (1, *shape), device="cpu")
        yield f"{name}_progressive", lambda loop: next(loop(model, x.shape, x, device="cpu"))
    if is_guided:
        for name in "p_sample", "ddim_sample":
            yield name, call(model, x, t, cond_fn=wave, model_kwargs={})


def _difference(name: str, trial: Trial, theirs: Any, ours: Any) -> str | None:
    results = []
    for whose, diffusion, mode in ("yours", theirs, _Doubles()), ("lipv's", ours, nullcontext()):
        torch.default_generator.manual_seed(1)
        try:
            with mode:
                results.append(trial(getattr(diffusion, name)))
        except Exception as error:
            return f"{whose} raises {error!r}"
    expected, found = (dict(_parts(result)) for result in results)
    for part, value in expected.items():
        if part not in found or found[part].shape != value.shape:
            return f"lipv's has no {part} of shape {tuple(value.shape)}"
        # This leaves room for a fork that rounds its tables in a way that _Doubles does not undo.
        if not torch.allclose(found[part], value, rtol=1e-4, atol=1e-6, equal_nan=True):
            return f"{part} differs by up to {(found[part] - value).abs().max():.2g}"
    return None


def _parts(result: Any, name: str = "result") -> Iterator[tuple[str, Tensor]]:
    if isinstance(result, dict | tuple):
        for key, part in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _parts(part, f"{name}[{key!r}]")
    elif result is not None:
        yield name, torch.as_tensor(result).detach().double()


class _Doubles(TorchFunctionMode):
    """Keeps an original in doubles and on the CPU, so that rounding cannot hide a change."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.cuda or (func is Tensor.float and args[0].dtype is torch.float64):
            return args[0]
        return func(*args, **(kwargs or {}))
