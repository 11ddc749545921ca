"""Runs a step of diffusers as lipv's own step, if that computes the same thing."""

import functools
import math
from typing import Any

import numpy
import torch
from diffusers.schedulers import scheduling_ddpm
from torch import Tensor

from .. import Error, Schedule
from ._reading import (
    WEAKEST_ALPHA_BAR,
    betas_of,
    has_stock,
    has_timesteps,
    in_doubles,
    is_readable,
    is_stock,
)

_METHODS = "previous_timestep", "_get_variance", "_threshold_sample"
_WIDE_TYPES = torch.float32, torch.float64

Key = tuple[bytes, numpy.dtype[Any]] | None


def step_in_lipv(
    scheduler: Any, table: Tensor, output: Tensor, timestep: Any, x: Tensor, generator: Any
) -> tuple[Tensor, Tensor] | None:
    """The previous sample and the predicted x0, or None, with no noise drawn, if it has none."""
    if not is_readable(table) or not _is_unmodified(scheduler, table):
        return None
    options = _options(scheduler, output, x)
    kept = scheduler.timesteps if has_timesteps(scheduler) else None
    schedule, alpha_bars = _chain(_key(table), _key(betas_of(scheduler, table)), _key(kept))
    t: Any = timestep.item() if isinstance(timestep, Tensor) else timestep
    if options is None or schedule is None or t not in alpha_bars:
        return None
    if options["prediction"] == "epsilon" and alpha_bars[t] < WEAKEST_ALPHA_BAR:
        return None

    # Drawn whenever the original draws, so that a generator stays in step with it.
    if t > 0:
        options["noise"] = scheduling_ddpm.randn_tensor(
            x.shape, generator=generator, device=x.device, dtype=output.dtype
        )
    else:
        options["temperature"] = 0.0
    previous, x0 = schedule._step_with_x0(output, x, t, **options)

    # The original's results take after the first term of x0, and its thresholding reshapes them.
    first_term = output if options["prediction"] == "sample" else x
    if first_term.is_contiguous() or "threshold" in options:
        previous, x0 = previous.contiguous(), x0.contiguous()
    else:
        order = torch.empty_like(first_term[:, : x.shape[1]], device="meta").stride()
        if order != previous.stride():
            previous, x0 = (y.new_empty_strided(y.shape, order).copy_(y) for y in (previous, x0))
    return previous, x0.to(output.dtype) if first_term is output else x0


def _is_unmodified(scheduler: Any, table: Tensor) -> bool:
    """Whether the formulas are the original's, on numbers that are constants."""
    one = scheduler.one
    return (
        all(has_stock(scheduler, method) for method in _METHODS)
        and is_stock(scheduling_ddpm.randn_tensor)
        and table.dtype in _WIDE_TYPES
        and not (table.requires_grad or getattr(one, "requires_grad", False))
        and getattr(one, "is_cpu", True)
        and float(one) == 1
    )


def _options(scheduler: Any, output: Tensor, x: Tensor) -> dict[str, Any] | None:
    config, shape = scheduler.config, x.shape
    variance = _variance(scheduler.variance_type, config.variance_type)
    needed = (shape[0], 2 * shape[1], *shape[2:]) if variance == "learned_range" else shape
    if variance is None or output.shape != needed:
        return None
    # CUDA's autocast would widen the result of the original's exp.
    if x.is_cuda and x.dtype not in _WIDE_TYPES and torch.is_autocast_enabled("cuda"):
        return None
    if config.prediction_type not in ("epsilon", "sample", "v_prediction"):
        return None
    options = {"prediction": config.prediction_type, "variance": variance}

    if config.thresholding:
        quantile, most = config.dynamic_thresholding_ratio, config.sample_max_value
        most = math.inf if most is None else most
        if not (_is_number(quantile) and 0 < quantile <= 1 and _is_number(most) and most >= 1):
            return None
        options["threshold"] = quantile, most
    elif config.clip_sample:
        clip = config.clip_sample_range
        if not (_is_number(clip) and clip > 0):
            return None
        options["clip"] = clip
    return options


def _is_number(value: Any) -> bool:
    return isinstance(value, (float, int))


def _variance(used_as: Any, computed_as: Any) -> str | None:
    """The original computes a variance by its config's type, and uses it by its attribute's."""
    if {used_as, computed_as}.isdisjoint(("learned", "learned_range", "fixed_small_log")):
        # Any other name, such as the None in DPM-Solver's config, gets the small variance.
        return "fixed_large" if computed_as in ("fixed_large", "fixed_large_log") else "fixed_small"
    if used_as != computed_as or used_as == "learned":
        return None
    return "learned_range" if used_as == "learned_range" else "fixed_small"


def _key(vector: Tensor | None) -> Key:
    """Its contents, since a scheduler's tensors may be edited in place."""
    if vector is None:
        return None
    array = vector.cpu().numpy()
    return array.tobytes(), array.dtype


def _vector(key: Key) -> Any:
    return key and torch.tensor(numpy.frombuffer(*key))


# Enough for the stages of a few cascaded pipelines.
@functools.lru_cache(maxsize=8)
def _chain(table: Key, betas: Key, kept: Key) -> tuple[Schedule | None, dict[int, float]]:
    """The schedule, and alpha_bar at each of its timesteps. None if no schedule has these steps."""
    doubles = in_doubles(_vector(table), _vector(betas))
    timesteps = _vector(kept).long().numpy() if kept else numpy.arange(len(doubles))[::-1]
    # A beta of 0 becomes the least variance that the original uses.
    ratios = doubles / torch.cat([doubles.new_ones(1), doubles[:-1]])
    training = (1 - ratios).where(ratios != 1, 1e-20)[: timesteps.max(initial=0) + 1]
    try:
        schedule = Schedule(training.numpy()).keep(timesteps)
    except Error:
        return None, {}
    alpha_bars = numpy.asarray(schedule.at(timesteps).alpha_bar)
    # A beta next to 1 has lost the digits of its complement.
    is_faithful = numpy.allclose(alpha_bars, doubles.numpy()[timesteps], rtol=1e-12, atol=0)
    if not is_faithful or not numpy.array_equal(schedule.timesteps, timesteps):
        return None, {}
    return schedule, dict(zip(timesteps.tolist(), alpha_bars.tolist(), strict=True))
