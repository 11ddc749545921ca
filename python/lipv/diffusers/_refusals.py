"""Names the cause where the original gives NaN or an obscure error, and no value is right."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from .. import Error
from ._reading import has_stock, is_readable

_LEARNED = "learned", "learned_range"


class Step(NamedTuple):
    """Where a step starts and ends. `previous` is negative at the last step."""

    t: int
    previous: int
    alpha_bar: float
    alpha_bar_prev: float

    def __str__(self) -> str:
        return (
            f"alphas_cumprod is {self.alpha_bar:.9g} at timestep {self.t} and "
            f"{self.alpha_bar_prev:.9g} at the previous one, {self.previous}"
        )


def refuse_shapes(scheduler: Any, model_output: Tensor, timestep: Any, sample: Tensor) -> None:
    if isinstance(timestep, Tensor) and timestep.numel() != 1:
        raise Error(
            f"timestep has shape {tuple(timestep.shape)}, but DDPMScheduler takes one timestep for "
            "the whole batch: lipv.Schedule.step takes one for each sample"
        )
    found, shape = model_output.shape, sample.shape
    if min(len(found), len(shape)) < 2:
        cause = "both need a batch axis and a channel axis"
    elif len(found) != len(shape) or found[1] <= shape[1]:
        return
    elif found[1] != 2 * shape[1]:
        cause = "the output's channels must be the sample's, or twice as many with the variance's"
    elif scheduler.variance_type not in _LEARNED:
        cause = (
            f"scheduler.variance_type is {scheduler.variance_type!r}, which takes no variance "
            'channels: make the scheduler with variance_type="learned_range"'
        )
    else:
        return
    raise Error(f"model_output has shape {tuple(found)} and sample has {tuple(shape)}, but {cause}")


def refuse_values(scheduler: Any, step: Step, model_output: Tensor, channels: int) -> None:
    cause = _no_mean(scheduler, step)
    if not cause and step.t > 0 and has_stock(scheduler, "_get_variance"):
        cause = _no_deviation(scheduler, step, model_output, channels)
    if cause:
        raise Error(cause)


def _no_mean(scheduler: Any, step: Step) -> str | None:
    alpha_bar, alpha_bar_prev, config = step.alpha_bar, step.alpha_bar_prev, scheduler.config
    highest = math.inf if config.prediction_type == "sample" else 1
    is_in_range = 0 <= alpha_bar <= highest and 0 < alpha_bar_prev < math.inf
    if not is_in_range or alpha_bar == 1 != alpha_bar_prev:
        return f"{step}, which leaves the step undefined: they must fall from 1 towards 0"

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


def _no_deviation(scheduler: Any, step: Step, model_output: Tensor, channels: int) -> str | None:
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
    if needs_beta and step.alpha_bar > step.alpha_bar_prev:
        return f"{step}, so the step's variance is negative: timesteps must fall"
    if used_as == kind == "learned" and is_readable(model_output):
        if (model_output[:, channels:] < 0).any():
            return (
                'variance_type "learned" takes the second half of model_output as the variance '
                'itself, but some of it is negative: most networks need "learned_range"'
            )
    return None
