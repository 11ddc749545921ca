"""Hands a step over to diffusers, and mends the faults that have a right value."""

import copy
import functools
import math
from typing import Any

import diffusers
import torch

from ._reading import Step, has_stock


def step_in_original(
    scheduler: Any, step: Step, model_output: Any, sample: Any, generator: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    alpha_bar, alpha_bar_prev = step.alpha_bars or (math.nan, math.nan)
    config = scheduler.config
    # Where beta is 0, as at a repeated timestep, the original interpolates towards log(0).
    has_no_range = (
        alpha_bar == alpha_bar_prev
        and config.variance_type == "learned_range"
        and has_stock(scheduler, "_get_variance")
    )
    changes = _mended_methods(scheduler, sample, is_silent=step.previous < 0 or has_no_range)
    changes["previous_timestep"] = lambda _: step.previous
    if alpha_bar == 0 and config.prediction_type == "epsilon":
        # A trace of signal leaves x0 at its limit, and spares a 0 / 0 where epsilon equals x.
        changes["alphas_cumprod"] = scheduler.alphas_cumprod.clamp(min=1e-24 * alpha_bar_prev)

    previous, x0 = _step_with(changes, scheduler, model_output, step.timestep, sample, generator)
    if alpha_bar == 1:
        # No noise is left, so the mean is x0. The original's weight for it is 0 / 0.
        previous = torch.empty_like(previous).copy_(x0)
    return previous, x0


def unread_step_in_original(
    scheduler: Any, timestep: Any, model_output: Any, sample: Any, generator: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """Branches on no value that the original does not, so that it can be traced as that can."""
    is_last = bool(timestep > 0 and scheduler.previous_timestep(timestep) < 0)
    changes = _mended_methods(scheduler, sample, is_silent=is_last)
    return _step_with(changes, scheduler, model_output, timestep, sample, generator)


def _step_with(
    changes: dict[str, Any], scheduler: Any, *arguments: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """The original's step, on a shallow copy of the scheduler that has these attributes."""
    stand_in = scheduler
    if changes:
        stand_in = copy.copy(scheduler)
        for name in "_get_variance", "_threshold_sample":
            # An override may keep state, which belongs on the real scheduler.
            if not has_stock(scheduler, name):
                setattr(stand_in, name, getattr(scheduler, name))
        for name, value in changes.items():
            setattr(stand_in, name, value)
    previous, x0 = diffusers.DDPMScheduler.step(stand_in, *arguments, return_dict=False)
    return previous, x0


def _mended_methods(scheduler: Any, sample: Any, is_silent: bool) -> dict[str, Any]:
    methods: dict[str, Any] = {}
    config, used_as = scheduler.config, scheduler.variance_type
    if is_silent:
        methods["_get_variance"] = functools.partial(_no_variance, used_as)
    elif (
        config.variance_type == "fixed_large_log"
        and used_as not in ("fixed_small_log", "learned_range")
        and has_stock(scheduler, "_get_variance")
    ):
        # The original takes the square root of the variance's logarithm.
        methods["_get_variance"] = functools.partial(
            scheduler._get_variance, variance_type="fixed_large"
        )
    if config.thresholding and sample.ndim == 2 and has_stock(scheduler, "_threshold_sample"):
        # Without a third axis the original computes a sample's size as a float, and fails.
        methods["_threshold_sample"] = lambda x: scheduler._threshold_sample(x[..., None])[..., 0]
    return methods


def _no_variance(variance_type: Any, t: Any, predicted_variance: Any = None) -> torch.Tensor:
    zero = -math.inf if variance_type == "learned_range" else 0.0
    if predicted_variance is None:
        return torch.tensor(zero, device="cpu")
    return torch.full_like(predicted_variance, zero)
