"""Runs a step of diffusers in lipv's kernel, if the kernel computes the same thing."""

import functools
import math
from typing import Any

import numpy
import torch
from diffusers.schedulers import scheduling_ddpm

from .. import Schedule
from ._reading import Step, has_stock, is_stock

_HALF_TYPES = torch.float16, torch.bfloat16
_FLOAT_TYPES = torch.float32, torch.float64, *_HALF_TYPES

# The kernel refuses to predict x0 from epsilon where sqrt(alpha_bar) is below 1e-30.
_WEAKEST_LOG_ALPHA_BAR = 2 * math.log(1e-29)
# A beta of 1 - exp(-8) still holds twelve digits of its complement.
_STRONGEST_LOG_ALPHA = -8.0


def step_in_kernel(
    scheduler: Any, step: Step, model_output: Any, sample: Any, generator: Any
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The previous sample and the predicted x0, or None, with no noise drawn, if it has none."""
    if not (_are_plain(model_output, sample) and _is_unmodified(scheduler, step)):
        return None
    options = _options(scheduler, model_output.shape, sample.shape)
    if options is None:
        return None

    log_alpha_bar, log_alpha_bar_prev = _log_alpha_bars(scheduler, step)
    is_noisy = step.t > 0 and step.previous >= 0
    # A step that adds noise cannot be the lowest of a lipv.Schedule, whose alpha_bar_prev is 1.
    if not log_alpha_bar < log_alpha_bar_prev <= 0 or (is_noisy and log_alpha_bar_prev == 0):
        return None
    if options["prediction"] == "epsilon" and log_alpha_bar < _WEAKEST_LOG_ALPHA_BAR:
        return None
    schedule, t = _schedule_of(log_alpha_bar, log_alpha_bar_prev)

    # Drawn whenever the original draws, so that a generator stays in step with it.
    if step.t > 0:
        noise = scheduling_ddpm.randn_tensor(
            sample.shape, generator=generator, device=sample.device, dtype=model_output.dtype
        )
    options.update({"noise": noise} if is_noisy else {"temperature": 0.0})
    previous, x0 = schedule._step_with_x0(model_output, sample, t, **options)

    # The original's results take after the first term of x0, and its thresholding reshapes them.
    first_term = model_output if options["prediction"] == "sample" else sample
    if first_term.is_contiguous() or "threshold" in options:
        previous, x0 = previous.contiguous(), x0.contiguous()
    else:
        order = torch.empty_like(first_term[:, : sample.shape[1]], device="meta").stride()
        if order != previous.stride():
            previous, x0 = (y.new_empty_strided(y.shape, order).copy_(y) for y in (previous, x0))
    return previous, x0.to(model_output.dtype) if first_term is model_output else x0


def _are_plain(model_output: Any, sample: Any) -> bool:
    for tensor in model_output, sample:
        if not (
            type(tensor) is torch.Tensor
            and tensor.dtype in _FLOAT_TYPES
            and tensor.layout is torch.strided
            and (tensor.is_cpu or tensor.is_cuda)
            # The original's gradients are of any order, and pass through thresholding.
            and not (tensor.requires_grad and torch.is_grad_enabled())
        ):
            return False
    # Autocast would widen the result of the original's exp.
    if sample.dtype in _HALF_TYPES and sample.is_cuda and torch.is_autocast_enabled("cuda"):
        return False
    return bool(model_output.device == sample.device and sample.dim() >= 2 and sample.numel())


def _is_unmodified(scheduler: Any, step: Step) -> bool:
    """Whether the formulas are the original's, on numbers that are constants with no axes."""
    if step.alpha_bars is None or step.t < 0 or getattr(step.timestep, "shape", None):
        return False
    table = scheduler.alphas_cumprod
    return (
        table.dtype not in _HALF_TYPES
        and not (table.requires_grad or getattr(scheduler.one, "requires_grad", False))
        and has_stock(scheduler, "_get_variance")
        and has_stock(scheduler, "_threshold_sample")
        and is_stock(scheduling_ddpm.randn_tensor)
    )


def _options(scheduler: Any, model_shape: Any, shape: Any) -> dict[str, Any] | None:
    config = scheduler.config
    variance = _variance(scheduler.variance_type, config.variance_type)
    needed = (shape[0], 2 * shape[1], *shape[2:]) if variance == "learned_range" else shape
    if variance is None or model_shape != needed:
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


def _log_alpha_bars(scheduler: Any, step: Step) -> tuple[float, float]:
    """In f32, 1 - alpha_bar has as few as three digits, so use the betas if the table is theirs."""
    assert step.alpha_bars is not None
    alpha_bar, alpha_bar_prev = step.alpha_bars
    betas = getattr(scheduler, "betas", None)
    if (
        type(betas) is torch.Tensor
        and betas.dtype is scheduler.alphas_cumprod.dtype is torch.float32
        and betas.is_cpu
        and betas.shape == scheduler.alphas_cumprod.shape
    ):
        rounded, logs = _tables_of(betas.numpy(force=True).tobytes())
        previous = max(step.previous, -1)
        if (rounded[step.t], rounded[previous]) == step.alpha_bars:
            return logs[step.t], logs[previous]
    return _log(alpha_bar), _log(alpha_bar_prev)


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf if value == 0 else math.nan


@functools.lru_cache(maxsize=16)
def _tables_of(raw_betas: bytes) -> tuple[list[float], list[float]]:
    """alpha_bar as the original rounds it, and its logarithm in doubles. Index -1 is no step."""
    betas = torch.from_numpy(numpy.frombuffer(raw_betas, numpy.float32).copy())
    rounded, logs = (1 - betas).cumprod(0), (-betas.double()).log1p().cumsum(0)
    return [*rounded.tolist(), 1.0], [*logs.tolist(), 0.0]


@functools.lru_cache(maxsize=8192)
def _schedule_of(log_alpha_bar: float, log_alpha_bar_prev: float) -> tuple[Schedule, int]:
    """A short schedule that ends with this step, and the step's timestep in it."""
    before, own = _betas_for(log_alpha_bar_prev), _betas_for(log_alpha_bar - log_alpha_bar_prev)
    schedule, t = Schedule(before + own), len(before) + len(own) - 1
    if len(own) > 1:
        schedule = schedule.keep([len(before) - 1, t] if before else [t])
    return schedule, t


def _betas_for(log_alpha: float) -> list[float]:
    """Equal betas that together keep exp(log_alpha) of a signal's power."""
    if log_alpha == -math.inf:
        return [1.0]
    count = math.ceil(log_alpha / _STRONGEST_LOG_ALPHA)
    return [-math.expm1(log_alpha / count) for _ in range(count)]
