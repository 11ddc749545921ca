"""The maths in ordinary tensor arithmetic, for every tensor that the kernels cannot take.

It follows src/math/ formula by formula, and PyTorch derives every gradient from it. A step's
numbers are floats, or tensors that broadcast over the samples.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._abi import LARGEST_PIXEL
from .._options import LossOptions, Options, StepOptions
from ._steps import Step
from ._tensors import is_transformed


def _mul_add(values: Any, factor: Any, addend: Any) -> Any:
    """One pass, and one node for autograd."""
    if not isinstance(values, Tensor):
        return addend + values * factor
    if isinstance(factor, Tensor):
        return torch.addcmul(addend, values, factor)
    # PyTorch crashes on a compiled forward derivative of `add` with an alpha.
    if is_transformed():
        return addend + values * factor
    addend = addend if isinstance(addend, Tensor) else values.new_full((), addend)
    return torch.add(addend, values, alpha=factor)


def _exp(value: Any) -> Any:
    return value.exp() if isinstance(value, Tensor) else math.exp(value)


def _at_least(value: Any, least: Any) -> Any:
    return value.clamp(min=least) if isinstance(value, Tensor) else max(value, least)


def _clamp(values: Tensor, low: float, high: float | None) -> Tensor:
    """PyTorch refuses a limit that the type cannot hold. As in the kernel, it becomes infinite."""
    largest = torch.finfo(values.dtype).max
    is_open = high is None or high > largest
    return values.clamp(-math.inf if low < -largest else low, math.inf if is_open else high)


def _by_timestep(step: Step, above: Callable[[], Tensor], lowest: Callable[[], Tensor]) -> Tensor:
    if isinstance(step.is_lowest, Tensor):
        return torch.where(step.is_lowest > 0, lowest(), above())
    return lowest() if step.is_lowest else above()


def _above_lowest(step: Step, values: Tensor) -> Tensor:
    """0 at the lowest timestep, so that a NaN there reaches no result and no gradient."""
    return _by_timestep(step, lambda: values, lambda: values.new_zeros(()))


def log_variance(step: Step, v: Any) -> Any:
    return _mul_add(v, step.half_gap, step.log_middle)


def variance(step: Step, v: Tensor) -> Any:
    return log_variance(step, v).exp()


def variance_from_scalars(v: Tensor, beta_t: Any, a: Any, p: Any) -> Any:
    """Sigma = beta_t exp((v - 1) gap / 2), with gap = log(1 - a) - log(1 - p)."""
    functions: Any = torch if isinstance(p, Tensor) else math
    half_gap = functions.log1p((p - a) / (1 - p)) / 2
    log_middle = functions.log(beta_t) - half_gap
    if isinstance(p, Tensor):
        half_gap, log_middle = (each.to(v.dtype).to(v.device) for each in (half_gap, log_middle))
    return _mul_add(v, half_gap, log_middle).exp()


def add_noise(step: Step, x0: Tensor, noise: Tensor) -> Any:
    return _mul_add(noise, step.noise_level, x0 * step.signal)


def prior_bpd(step: Step, x0: Tensor) -> Tensor:
    return _average(((x0 * step.signal).square() + step.prior_offset) / (2 * math.log(2)), None, 1)


def _channels(step: Step, options: Options, output: Tensor, axes: int) -> Any:
    """The mean channels, and v: the network's, or the end of the curve for a fixed variance."""
    if options.variance == "learned_range":
        return output.chunk(2, -1 if options.channels_last else axes)
    return output, -1.0 if options.variance == "fixed_small" else 1 - 2 * step.is_lowest


def reverse_step(
    step: Step, options: StepOptions, axes: int, inputs: Any, wanted: tuple[str, ...]
) -> dict[str, Tensor]:
    """`axes` leading axes count samples."""
    model_output, x, noise, uncond, classifier_grad, previous_x0 = inputs
    y, v = _channels(step, options, model_output, axes)
    if uncond is not None:
        uncond = _channels(step, options, uncond, axes)[0]
        y = _mul_add(y - uncond, options.guidance_scale, uncond)
    x0 = limited(options, axes, _predicted_x0(step, options, x, y))

    results = {}
    if options.sampler == "ddpm":
        mean = _mul_add(x0, step.mean_from_x0, x * step.mean_from_x)
        if classifier_grad is not None:
            mean = _mul_add(classifier_grad, _exp(log_variance(step, v)), mean)
        if "log_variance" in wanted:
            results["log_variance"] = torch.zeros_like(x) + log_variance(step, v)
        if noise is not None:
            v = _above_lowest(step, v) if options.variance == "learned_range" else v
            deviation = _exp(_mul_add(v, 0.5 * step.half_gap, 0.5 * step.log_middle))
    else:
        previous_x0 = previous_x0 if options.sampler == "multistep" else None
        x0, mean, deviation = _ddim(step, options.eta, x, x0, classifier_grad, previous_x0)

    x_prev = mean
    if noise is not None:
        added = _above_lowest(step, noise)
        if isinstance(options.temperature, Tensor) or options.temperature != 1:
            added = added * options.temperature
        x_prev = _mul_add(added, deviation, mean)
    return {"x_prev": x_prev, "mean": mean, "x0": x0, **results}


def _predicted_x0(step: Step, options: StepOptions, x: Tensor, y: Tensor) -> Any:
    if options.prediction == "epsilon":
        return _mul_add(y, -step.noise_level * step.inverse_signal, x * step.inverse_signal)
    if options.prediction == "sample":
        # A copy in the memory format of x, which is NaN at a timestep outside the chain.
        return _mul_add(y, step.signal * 0 + 1, torch.zeros_like(x))
    return _mul_add(y, -step.noise_level, x * step.signal)


def limited(options: StepOptions, axes: int, x0: Tensor) -> Tensor:
    if options.threshold is None:
        return x0 if options.clip is None else _clamp(x0, -options.clip, options.clip)
    quantile, most = options.threshold
    sizes = x0.abs().flatten(axes)
    if not x0.numel():
        return x0
    sizes = torch.where(sizes < math.inf, sizes, 0.0).sort().values
    # As tensors, so that a trace follows the size of its input. torch.quantile does not export.
    last = sizes.new_ones(sizes.shape[:-1], dtype=torch.int64)[..., None] * (sizes.shape[-1] - 1)
    position = last.to(x0.dtype) * quantile
    rank = torch.minimum(position.long(), last)
    below, above = sizes.gather(-1, rank), sizes.gather(-1, torch.minimum(rank + 1, last))
    threshold = _clamp(below + (position - rank) * (above - below), 1.0, most)
    threshold = threshold.reshape(*x0.shape[:axes], *[1] * (x0.ndim - axes))
    return torch.maximum(torch.minimum(x0, threshold), -threshold) / threshold


def _ddim(step: Step, eta: float, x: Tensor, x0: Tensor, grad: Any, previous_x0: Any) -> Any:
    if grad is not None:
        x0 = _mul_add(grad, step.noise_level**2 * step.inverse_signal, x0)
    aim = x0
    if previous_x0 is not None:
        is_used = ~previous_x0.isnan() & (step.extrapolation > 0)
        aim = _mul_add(torch.where(is_used, x0 - previous_x0, 0.0), step.extrapolation, x0)
    eta = min(eta, 1e18)
    at_zero = step.noise_level_prev / step.noise_level
    keep = _at_least(eta**2 * step.mean_from_x**2 + (1 - eta**2) * at_zero**2, 0.0) ** 0.5
    deviation = -_at_least(-eta * step.root_beta_tilde, -step.noise_level_prev)
    return x0, _mul_add(aim, step.signal_prev - keep * step.signal, x * keep), deviation


def losses(
    step: Step, options: LossOptions, axes: int, inputs: Any, vb_weight: float
) -> dict[str, Tensor]:
    model_output, x0, noise, mask = inputs
    y, v = _channels(step, options, model_output, axes)
    v = v if isinstance(v, Tensor) else y.new_full((), v)
    if mask is not None:
        # Where the mask is 0 nothing counts, not even a NaN.
        y, v, x0, noise = (torch.where(mask == 0, 0.0, each) for each in (y, v, x0, noise))

    # Taking the error of the predicted x0 as slope * miss avoids x_t, and its cancellation.
    if options.prediction == "epsilon":
        target, slope = noise, -step.noise_level * step.inverse_signal
    elif options.prediction == "sample":
        target, slope = x0, 1.0
    else:
        target, slope = _mul_add(x0, -step.noise_level, noise * step.signal), -step.noise_level
    if options.data == "pixels":
        target = torch.where(x0.abs() <= LARGEST_PIXEL, target, math.nan)
    # The hybrid objective lets the bound train v alone.
    is_hybrid = options.objective == "hybrid"
    error = ((y.detach() if is_hybrid else y) - target) * slope
    if options.clip is not None:
        predicted, clip = x0 + error, options.clip
        clipped = _clamp(predicted, -clip, clip)
        error = torch.where(predicted.abs() > clip, clipped - x0, error)

    # Adding this makes mse NaN at a timestep outside the chain.
    mse = _average((y - target).square() + step.signal * 0, mask, axes)
    vb = _average(_bound(step, options.data, x0, error, v), mask, axes) / math.log(2)
    hybrid = mse + vb_weight * vb if vb_weight else mse.clone()
    return {"loss": hybrid if is_hybrid else vb.clone(), "mse": mse, "vb": vb}


def _average(terms: Tensor, mask: Tensor | None, axes: int) -> Tensor:
    shape = (*(terms.shape[:axes] or (1,)), math.prod(terms.shape[axes:]))
    if mask is None:
        return terms.reshape(shape).mean(-1)
    mask = torch.where(mask < 0, math.nan, mask).expand(terms.shape).reshape(shape)
    total = mask.sum(-1, keepdim=True)
    return (terms.reshape(shape) * (mask / torch.where(total == 0, 1.0, total))).sum(-1)


def _bound(step: Step, data: str, x0: Tensor, error: Tensor, v: Tensor) -> Tensor:
    """The step's term in nats, through u = log(Sigma / beta_tilde)."""
    minus_u = (v + 1) * -step.half_gap
    # Short of infinity, so that a perfect prediction costs nothing at any v.
    log_shrink = minus_u.clamp(max=math.log(torch.finfo(v.dtype).max) - 1e-3)
    distance = (error * step.error_scale).square() * log_shrink.exp()

    def likelihood() -> Any:
        if data == "continuous":
            return (log_variance(step, v) + math.log(2 * math.pi) + distance) / 2
        return pixel_nats(x0, error, (log_shrink / 2).exp() * step.error_scale)

    def divergence() -> Any:
        return (exp_past_linear(_above_lowest(step, minus_u)) + distance) / 2

    return _by_timestep(step, divergence, likelihood)


def exp_past_linear(x: Tensor) -> Tensor:
    """exp(x) - 1 - x. Near 0 that would cancel nearly every digit, so its series is summed."""
    is_near = x.abs() < 0.5
    near = torch.where(is_near, x, 0.0)
    series: Any = 0.0
    for power in range(16 if x.dtype == torch.float64 else 9, 1, -1):
        series = series * near + 1 / math.factorial(power)
    return torch.where(is_near, series * near * near, x.exp() - 1 - x)


def pixel_nats(x0: Tensor, error: Tensor, inverse_deviation: Tensor) -> Tensor:
    """src/math/likelihood.rs explains the product, and each constant."""
    linear = 2 * math.sqrt(2 / math.pi)
    cubic, half_bin, edge, largest_z = 0.044715 * linear, 1 / 255, 0.999, 9.5
    top = ((half_bin - error) * inverse_deviation).clamp(-largest_z, largest_z)
    bottom = ((-half_bin - error) * inverse_deviation).clamp(-largest_z, largest_z)
    below_top = torch.sigmoid(top * (cubic * top * top + linear))
    above_bottom = torch.sigmoid(-bottom * (cubic * bottom * bottom + linear))

    width = (2 * half_bin * inverse_deviation).clamp(max=2 * largest_z)
    span = width * (cubic * (top * (top + bottom) + bottom * bottom) + linear)
    inside = torch.where(span < 0.5, span - exp_past_linear(-span), 1 - torch.exp(-span))
    closed = below_top * above_bottom * inside
    probability = torch.where(x0 > edge, above_bottom, torch.where(x0 < -edge, below_top, closed))
    return -probability.clamp(min=1e-12).log()
