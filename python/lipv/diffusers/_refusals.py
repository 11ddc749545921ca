"""Names the cause where the original gives NaN or an obscure error, and no value is right."""

import math
from typing import Any

import torch

from .. import Error
from ._reading import Step, has_stock

_LEARNED = "learned", "learned_range"


def refuse_hopeless(scheduler: Any, step: Step, model_output: Any, sample: Any) -> None:
    cause = _wrong_shapes(scheduler, tuple(model_output.shape), tuple(sample.shape))
    cause = cause or _no_mean(scheduler, step)
    if not cause and step.t > 0 and has_stock(scheduler, "_get_variance"):
        cause = _no_deviation(scheduler, step, model_output, sample.shape[1])
    if cause:
        raise Error(cause)


def _wrong_shapes(scheduler: Any, model_shape: Any, shape: Any) -> str | None:
    found = f"model_output has shape {model_shape} and sample has {shape}"
    if min(len(model_shape), len(shape)) < 2:
        return f"{found}, but both need a batch axis and a channel axis"
    # A single channel would broadcast.
    has_v = len(model_shape) == len(shape) and model_shape[1] == 2 * shape[1] > 2
    if has_v and scheduler.variance_type not in _LEARNED:
        return (
            f"{found}, but scheduler.variance_type is {scheduler.variance_type!r}, which takes no "
            'variance channels: make the scheduler with variance_type="learned_range"'
        )
    return None


def _no_mean(scheduler: Any, step: Step) -> str | None:
    if step.alpha_bars is None:
        return None
    (alpha_bar, alpha_bar_prev), config = step.alpha_bars, scheduler.config
    highest = math.inf if config.prediction_type == "sample" else 1
    is_in_range = 0 <= alpha_bar <= highest and 0 < alpha_bar_prev < math.inf
    if not is_in_range or alpha_bar == 1 != alpha_bar_prev:
        return f"{_entries(step)}, which leaves the step undefined: they must fall from 1 towards 0"

    # The predicted x0 is infinite, which only clipping makes into a number.
    if config.thresholding:
        is_clipped = not has_stock(scheduler, "_threshold_sample")
    else:
        is_clipped = config.clip_sample and config.clip_sample_range != math.inf
    if alpha_bar == 0 and config.prediction_type == "epsilon" and not is_clipped:
        return (
            f"alphas_cumprod is 0 at timestep {step.t}, so epsilon says nothing about x0: "
            'a zero terminal SNR needs prediction_type "v_prediction" or "sample"'
        )
    return None


def _no_deviation(scheduler: Any, step: Step, model_output: Any, channels: int) -> str | None:
    kind, used_as = scheduler.config.variance_type, scheduler.variance_type
    if kind in _LEARNED and used_as != kind and (used_as, kind) != ("learned_range", "learned"):
        return (
            f"scheduler.config.variance_type is {kind!r}, but scheduler.variance_type is "
            f"{used_as!r}: set both"
        )
    if kind in _LEARNED and model_output.shape[1] != 2 * channels:
        return (
            f"variance_type is {kind!r}, but model_output has {model_output.shape[1]} channels, "
            f"not twice the sample's {channels}. If the network has no variance channels, or the "
            'pipeline discards them, use variance_type="fixed_small"'
        )
    if step.previous < 0:
        return None
    needs_beta = kind in ("learned_range", "fixed_large_log") or (
        kind == "fixed_large" and used_as not in ("fixed_small_log", "learned_range")
    )
    if needs_beta and step.alpha_bars is not None and step.alpha_bars[0] > step.alpha_bars[1]:
        return f"{_entries(step)}, so the step's variance is negative: timesteps must fall"
    # On a GPU, looking would mean waiting.
    if used_as == kind == "learned" and type(model_output) is torch.Tensor and model_output.is_cpu:
        if (model_output[:, channels:] < 0).any():
            return (
                'variance_type "learned" takes the second half of model_output as the variance '
                'itself, but some of it is negative: most networks need "learned_range"'
            )
    return None


def _entries(step: Step) -> str:
    assert step.alpha_bars is not None
    return (
        f"alphas_cumprod is {step.alpha_bars[0]:.9g} at timestep {step.t} and "
        f"{step.alpha_bars[1]:.9g} at the previous one, {step.previous}"
    )
