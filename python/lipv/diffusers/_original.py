"""Hands a step over to diffusers, and mends the faults that have a right value.

No mend branches on a value that the original does not, so each of them can be traced.
"""

import math
from typing import Any

import diffusers
import torch
from torch import Tensor

from .. import Error
from .._options import StepOptions
from ..torch._formulas import limited
from ._reading import WEAKEST_ALPHA_BAR, betas_of, has_stock, in_doubles, is_readable
from ._refusals import Step, refuse_values


def step_in_original(
    scheduler: Any, table: Tensor, output: Tensor, t: Any, x: Tensor, generator: Any
) -> tuple[Tensor, Tensor]:
    doubles = in_doubles(table, betas_of(scheduler, table))
    if scheduler.config.prediction_type == "epsilon":
        doubles = doubles.where(doubles >= WEAKEST_ALPHA_BAR, table)
    try:
        previous = scheduler.previous_timestep(t)
    except IndexError:
        raise Error(
            f"timestep is {t}, which is not among the scheduler's {len(scheduler.timesteps)} "
            "timesteps: pass an element of scheduler.timesteps, not an index into it"
        ) from None
    is_last = bool(previous < 0)
    try:
        alpha_bar = doubles[t]
        alpha_bar_prev = torch.as_tensor(scheduler.one).double() if is_last else doubles[previous]
    except IndexError:
        raise Error(
            f"the step from timestep {t} to {previous} lies outside the {len(table)} entries of "
            "alphas_cumprod: check steps_offset, and that trained_betas has num_train_timesteps "
            "entries"
        ) from None
    if is_readable(table) and is_readable(alpha_bar_prev):
        step = Step(int(t), int(previous), alpha_bar.item(), alpha_bar_prev.item())
        refuse_values(scheduler, step, output, x.shape[1])
    mended = _Mended(scheduler, alpha_bar, alpha_bar_prev, is_last)
    x_prev, x0 = diffusers.DDPMScheduler.step(mended, output, t, x, generator, return_dict=False)
    return x_prev, x0


class _Mended:
    """Stands in for the scheduler during one step. Overrides run on the real one."""

    def __init__(
        self, scheduler: Any, alpha_bar: Tensor, alpha_bar_prev: Tensor, is_last: bool
    ) -> None:
        self.scheduler, self.is_last = scheduler, is_last
        # Where beta is 0, the original may divide 0 by 0 or interpolate towards log(0).
        has_range = self.config.variance_type == "learned_range"
        self.is_still = alpha_bar == (alpha_bar_prev if has_range else 1)
        alpha_bar = torch.where(self.is_still, alpha_bar * (1 - 2**-52), alpha_bar)
        if self.config.prediction_type == "epsilon":
            # A trace of signal leaves x0 at its limit, and spares a 0 / 0 where epsilon equals x.
            alpha_bar = torch.where(alpha_bar == 0, 1e-24 * alpha_bar_prev, alpha_bar)
        self.alphas_cumprod = alpha_bar.expand(len(scheduler.alphas_cumprod))
        self.one = alpha_bar_prev

    def __getattr__(self, name: str) -> Any:
        return getattr(self.scheduler, name)

    def previous_timestep(self, t: Any) -> int:
        """Makes the original take alpha_bar_prev from `one`, also at a repeated timestep."""
        return -1

    def _get_variance(self, t: Any, predicted_variance: Tensor | None = None) -> Any:
        is_logarithm = self.variance_type == "learned_range"
        nothing = -math.inf if is_logarithm else 0.0
        if self.is_last:
            like = self.one if predicted_variance is None else predicted_variance
            return torch.full_like(like, nothing)
        if not has_stock(self.scheduler, "_get_variance"):
            return self.scheduler._get_variance(t, predicted_variance=predicted_variance)
        kind = self.config.variance_type
        # The original takes the square root of this variance's logarithm.
        if (
            kind == "fixed_large_log"
            and not is_logarithm
            and self.variance_type != "fixed_small_log"
        ):
            kind = "fixed_large"
        variance = diffusers.DDPMScheduler._get_variance(self, t, predicted_variance, kind)
        return variance if kind == "learned" else torch.where(self.is_still, nothing, variance)

    def _threshold_sample(self, x0: Tensor) -> Any:
        quantile, most = self.config.dynamic_thresholding_ratio, self.config.sample_max_value
        if not (has_stock(self.scheduler, "_threshold_sample") and 0 <= quantile <= 1):
            return self.scheduler._threshold_sample(x0)
        # The original's needs a third axis, and lets one NaN spoil the quantile.
        wide = x0.to(torch.promote_types(x0.dtype, torch.float32)).contiguous()
        return limited(StepOptions(threshold=(quantile, most)), 1, wide).to(x0.dtype)
