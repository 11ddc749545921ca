"""Runs a step of diffusers as lipv's own step, if that computes the same thing.

A network leaves no code in any cache, so each line here is slow. A step only reads the scheduler,
and all that follows from what it read is remembered.
"""

import ctypes
import functools
import math
from operator import attrgetter
from typing import Any

import numpy
import torch
from diffusers.schedulers import scheduling_ddpm
from torch import Tensor

from .. import Error, Schedule
from .._abi import PREDICTION
from .._call import STEP_WITH_X0
from .._generator import NO_NOISE
from .._options import StepOptions
from ..torch._dispatch import apply
from ..torch._tensors import is_plain
from ._reading import WEAKEST_ALPHA_BAR, betas_of, has_timesteps, in_doubles, is_stock

_METHODS = "previous_timestep", "_get_variance", "_threshold_sample"
_methods_of = attrgetter(*_METHODS)
_settings_of = attrgetter(
    "variance_type",
    "prediction_type",
    "thresholding",
    "dynamic_thresholding_ratio",
    "sample_max_value",
    "clip_sample",
    "clip_sample_range",
)
_WIDE_TYPES = torch.float32, torch.float64

Key = tuple[bytes, torch.dtype] | None


def step_in_lipv(
    scheduler: Any, table: Tensor, output: Tensor, timestep: Any, x: Tensor, generator: Any
) -> tuple[Tensor, Tensor] | None:
    """The previous sample and the predicted x0, or None, with no noise drawn, if it has none."""
    if not (table.is_cpu and is_plain(table) and _has_constants(scheduler, table)):
        return None
    options, shape = _options_of(scheduler), x.shape
    if options is None:
        return None
    has_v = options.variance == "learned_range"
    if output.shape != ((shape[0], 2 * shape[1], *shape[2:]) if has_v else shape):
        return None
    # The original's results take after the first term of x0, in subclass and memory format.
    first_term = output if options.prediction == "sample" else x
    if type(first_term) is not type(x):
        return None
    # CUDA's autocast would widen the result of the original's exp.
    if x.dtype not in _WIDE_TYPES and x.is_cuda and torch.is_autocast_enabled("cuda"):
        return None

    kept = scheduler.timesteps if has_timesteps(scheduler) else None
    schedule, alpha_bars = _chain(_key(table), _key(betas_of(scheduler, table)), _key(kept))
    t: Any = timestep.item() if isinstance(timestep, Tensor) else timestep
    if schedule is None or t not in alpha_bars:
        return None
    if options.prediction == "epsilon" and alpha_bars[t] < WEAKEST_ALPHA_BAR:
        return None

    # Drawn whenever the original draws, so that a generator stays in step with it.
    if t > 0:
        noise = scheduling_ddpm.randn_tensor(shape, generator, x.device, output.dtype)
    else:
        noise, options = None, options._replace(temperature=0.0)
    inputs = output, x, noise, None, None, None
    previous, x0 = apply(STEP_WITH_X0, schedule._chain, options, t, inputs, NO_NOISE, None)

    # The original's thresholding reshapes x0.
    if first_term.is_contiguous() or options.threshold:
        previous, x0 = previous.contiguous(), x0.contiguous()
    else:
        order = torch.empty_like(first_term[:, : shape[1]], device="meta").stride()
        if order != previous.stride():
            previous, x0 = (y.new_empty_strided(y.shape, order).copy_(y) for y in (previous, x0))
    return previous, x0.to(output.dtype) if first_term is output else x0


def _has_constants(scheduler: Any, table: Tensor) -> bool:
    one = scheduler.one
    return (
        table.dtype in _WIDE_TYPES
        and not (table.requires_grad or getattr(one, "requires_grad", False))
        and getattr(one, "is_cpu", True)
        and float(one) == 1
    )


def _options_of(scheduler: Any) -> StepOptions | None:
    """None unless the formulas are the original's, and lipv has options for them."""
    if not vars(scheduler).keys().isdisjoint(_METHODS):
        return None
    functions = scheduling_ddpm.randn_tensor, *_methods_of(type(scheduler))
    try:
        return _options(functions, scheduler.variance_type, *_settings_of(scheduler.config))
    except (AttributeError, TypeError):
        # A setting is missing, or has no hash.
        return None


@functools.lru_cache(maxsize=8, typed=True)
def _options(functions: tuple[Any, ...], used_as: Any, *settings: Any) -> StepOptions | None:
    computed_as, prediction, has_threshold, quantile, most, has_clip, clip = settings
    variance = _variance(used_as, computed_as)
    if not (all(map(is_stock, functions)) and variance and prediction in PREDICTION):
        return None
    # A tensor could change while it is remembered.
    if any(isinstance(setting, Tensor) for setting in settings):
        return None
    threshold = quantile, math.inf if most is None else most
    if has_threshold:
        is_valid = all(map(_is_number, threshold)) and 0 < quantile <= 1 <= threshold[1]
        return StepOptions(prediction, variance, threshold=threshold) if is_valid else None
    if has_clip and not (_is_number(clip) and clip > 0):
        return None
    return StepOptions(prediction, variance, clip if has_clip else None)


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
    # `vector.numpy()` would take as long as the step's arithmetic.
    is_direct = type(vector) is Tensor and vector.is_cpu and vector.is_contiguous()
    if not (is_direct and vector.data_ptr()) or vector.is_neg():
        vector = torch.tensor(vector.tolist(), dtype=vector.dtype, device="cpu")
    return ctypes.string_at(vector.data_ptr(), vector.nbytes), vector.dtype


def _vector(key: Key) -> Any:
    return key and torch.frombuffer(bytearray(key[0]), dtype=key[1])


# Enough for the stages of a few cascaded pipelines.
@functools.lru_cache(maxsize=8)
def _chain(table: Key, betas: Key, kept: Key) -> tuple[Schedule | None, dict[int, float]]:
    """The schedule, and alpha_bar at each of its timesteps. None if no schedule has these steps."""
    if not (table and table[0]) or (kept and not kept[0]):
        return None, {}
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
