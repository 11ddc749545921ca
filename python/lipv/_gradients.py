"""The backward pass of each call, for eager autograd and the operators alike.

The loss has a kernel for it. The others are written in PyTorch, so they can be differentiated
again. docs/maths.md has the forward formulas.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _calls
from ._abi import Error
from ._calls import Call
from ._chain import Chain
from ._options import LossOptions, Options, StepOptions
from ._shapes import batch_axes

Gradients = Sequence[Tensor | None]


class Saved(NamedTuple):
    """A call that has run."""

    run: Callable[..., Sequence[Tensor]]
    """Makes another call on its chain, from (call, options, t, inputs) and perhaps a key."""
    call: Call
    chain: Chain
    options: Options | None
    t: Any
    inputs: Sequence[Any]
    key: object
    needed: Sequence[bool]


def inputs_to_save(call: Call, inputs: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
    """add_noise is linear, so its caller may overwrite its inputs."""
    return [None] * len(inputs) if call is _calls.ADD_NOISE else inputs


def check_differentiable(
    call: Call, options: Options | None, t: Any, inputs: Sequence[Any]
) -> None:
    if getattr(t, "requires_grad", False):
        raise Error("t requires a gradient, but timesteps are whole numbers: detach it")
    if isinstance(options, StepOptions) and options.threshold is not None:
        raise Error("thresholding has no gradient: use clip, torch.no_grad() or detach()")
    if isinstance(options, LossOptions):
        if call.outputs[0] == "grad":
            raise Error("the loss has no second gradient: do not pass create_graph=True")
        if inputs[3] is not None and inputs[3].requires_grad:
            raise Error("mask requires a gradient, which the loss does not give: detach it")


def backward(saved: Saved, grads: Gradients) -> Gradients:
    """The gradients by the call's inputs, from those by its outputs."""
    outputs = zip(saved.call.outputs, grads, strict=True)
    by = {name: grad for name, grad in outputs if grad is not None and name != "grad"}
    if not by:
        return [None] * len(saved.inputs)
    if isinstance(saved.options, LossOptions):
        return _loss(saved, saved.options, by)
    if isinstance(saved.options, StepOptions):
        return _step(saved, saved.options, {name: _wide(grad) for name, grad in by.items()})
    ((name, grad),) = by.items()
    return _SIMPLE[name](saved, _wide(grad))


def _wide(tensor: Tensor) -> Tensor:
    """Half types are for storage only."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _loss(saved: Saved, options: LossOptions, by: dict[str, Tensor]) -> Gradients:
    """The kernel takes the incoming gradient as its weights.

    That moves no more memory than scaling a saved gradient would. It also applies a loss scale
    before the rounding to f16, where an unscaled gradient would underflow.
    """
    weights, mse_weights = by.get("loss"), None
    if "mse" in by or "vb" in by:
        zero = torch.zeros_like(next(iter(by.values())))
        by_loss, mse_weights, weights = (by.get(name, zero) for name in ("loss", "mse", "vb"))
        if options.objective == "hybrid":
            share = saved.chain.length / 1000 if options.vb_weight is None else options.vb_weight
            mse_weights, weights = mse_weights + by_loss, weights + share * by_loss
            options = options._replace(vb_weight=1.0)
        else:
            weights = weights + by_loss
    call = _calls.LOSS_GRADS if saved.needed[1] or saved.needed[2] else _calls.LOSS_GRAD
    grads = saved.run(call, options, saved.t, (*saved.inputs, weights, mse_weights))
    return [*grads, None, None, None][:4]


class _Probe:
    """Reads each sample's coefficients off the kernels, by running them on unit vectors.

    So they come from the library's own tables, on any device, with no wait for a GPU's t.
    """

    # A v so large that its term of log(Sigma) leaves no trace of the constant one.
    FAR = 2.0**100

    def __init__(self, saved: Saved, like: Tensor) -> None:
        t = saved.t if isinstance(saved.t, Tensor) else torch.tensor(saved.t, device="cpu")
        self.run, self.dtype, self.t_shape, self.t = saved.run, like.dtype, t.shape, t.reshape(-1)
        self.shape = (*t.shape, *[1] * like.ndim)[: like.ndim]
        identity = torch.eye(4, dtype=torch.float64, device=like.device)
        self.units = identity[:, None, None].expand(4, t.numel(), 1, 4)

    def _columns(self, result: Tensor) -> Sequence[Tensor]:
        return [column.reshape(self.shape) for column in result.to(self.dtype).unbind(-1)]

    def signal_and_noise(self) -> Sequence[Tensor]:
        (x_t,) = self.run(_calls.ADD_NOISE, None, self.t, (self.units[0], self.units[1]))
        return self._columns(x_t)[:2]

    def half_gap(self) -> Tensor:
        (logarithm,) = self.run(_calls.LOG_VARIANCE, None, self.t, (self.units[0] * self.FAR,))
        return self._columns(logarithm / self.FAR)[0]

    def step(self, options: StepOptions) -> Sequence[Tensor]:
        """What x_prev gains from x0, x, noise and classifier_grad, where v is 0."""
        x0, x, noise, classifier_grad = self.units.unbind()
        if options.variance == "learned_range":
            x0 = torch.cat([x0, torch.zeros_like(x0)], 1)
        plain = StepOptions("sample", options.variance, temperature=options.temperature)
        (x_prev,) = self.run(_calls.STEP, plain, self.t, (x0, x, noise, None, classifier_grad))
        return self._columns(x_prev)


def _step(saved: Saved, options: StepOptions, by: dict[str, Tensor]) -> Gradients:
    like = next(iter(by.values()))
    model_output, x, noise, uncond, classifier_grad = (
        None if tensor is None else tensor.to(like.dtype) for tensor in saved.inputs
    )
    assert model_output is not None and x is not None
    probe, zero = _Probe(saved, like), like.new_zeros(()).expand(x.shape)
    mean_x0, mean_x, middle_deviation, middle_variance = probe.step(options)
    is_learned = options.variance == "learned_range"
    axis = batch_axes(tuple(probe.t_shape), tuple(x.shape), tuple(model_output.shape), options)
    axis = -1 if options.channels_last else axis
    channels = x.shape[axis]

    # The predicted x0 is from_x * x + from_y * y.
    signal, noise_level = probe.signal_and_noise()
    if options.prediction == "epsilon":
        from_x, from_y = 1 / signal, -noise_level / signal
    elif options.prediction == "v_prediction":
        from_x, from_y = signal, -noise_level
    else:
        from_x, from_y = torch.zeros_like(signal), torch.ones_like(signal)

    by_mean = by.get("x_prev", by.get("mean", zero))
    by_x0 = mean_x0 * by_mean + by["x0"] if "x0" in by else mean_x0 * by_mean
    if options.clip is not None:
        y = model_output.narrow(axis, 0, channels)
        if uncond is not None:
            y = torch.lerp(uncond.narrow(axis, 0, channels), y, options.guidance_scale)
        by_x0 = by_x0.masked_fill((from_x * x + from_y * y).abs() > options.clip, 0)
    by_x, by_y = from_x * by_x0 + mean_x * by_mean, from_y * by_x0
    by_uncond = None
    if uncond is not None:
        by_y, by_uncond = options.guidance_scale * by_y, (1 - options.guidance_scale) * by_y

    # sqrt(Sigma) over its value where v is 0.
    growth: Tensor | float = 1.0
    if is_learned:
        half_gap = probe.half_gap()
        growth = torch.exp(model_output.narrow(axis, channels, channels) * (half_gap / 2))
    by_noise = by_classifier = None
    by_log_variance = by.get("log_variance", zero)
    if classifier_grad is not None:
        by_classifier = by_mean * middle_variance * growth**2
        by_log_variance = by_log_variance + by_classifier * classifier_grad
    # A step that adds no noise ignores a NaN in it, and a variance that has overflowed.
    is_silent = middle_deviation == 0
    if noise is not None:
        by_noise = (by.get("x_prev", zero) * growth).masked_fill(is_silent, 0) * middle_deviation
        by_log_variance = by_log_variance + by_noise * noise.masked_fill(is_silent, 0) / 2
    elif saved.key is not None and "x_prev" in by and is_learned and saved.needed[0]:
        # With no mean, the same key gives the noise's term alone.
        plain = options._replace(prediction="sample", clip=None, guidance_scale=1.0)
        inputs = torch.zeros_like(model_output), zero, None, None, None
        (middle_noise,) = saved.run(_calls.STEP, plain, saved.t, inputs, saved.key)
        by_middle_noise = (by["x_prev"] * growth).masked_fill(is_silent, 0)
        by_log_variance = by_log_variance + by_middle_noise * middle_noise / 2

    if is_learned:
        by_y = torch.cat([by_y, by_log_variance * half_gap], axis)
        by_uncond = None if by_uncond is None else torch.cat([by_uncond, zero], axis)
    return by_y, by_x, by_noise, by_uncond, by_classifier


def _add_noise(saved: Saved, grad: Tensor) -> Gradients:
    factors = zip(_Probe(saved, grad).signal_and_noise(), saved.needed, strict=False)
    return [grad * factor if is_needed else None for factor, is_needed in factors]


def _log_variance(saved: Saved, grad: Tensor) -> Gradients:
    return [grad * _Probe(saved, grad).half_gap()]


def _variance(saved: Saved, grad: Tensor) -> Gradients:
    (variance,) = saved.run(_calls.VARIANCE, None, saved.t, (_wide(saved.inputs[0]),))
    return _log_variance(saved, grad * variance)


def _prior_bpd(saved: Saved, grad: Tensor) -> Gradients:
    x0 = _wide(saved.inputs[0])
    alpha_bar = saved.chain.at(int(saved.chain.timesteps()[0])).alpha_bar
    share = grad * (alpha_bar / math.log(2)) / math.prod(x0.shape[1:])
    return [x0 * share.reshape((*grad.shape, *[1] * x0.ndim)[: x0.ndim])]


_SIMPLE = {
    "x_t": _add_noise,
    "log_variance": _log_variance,
    "variance": _variance,
    "prior_bpd": _prior_bpd,
}


def from_scalars(grad: Tensor, v: Tensor, scalars: Sequence[Tensor], needed: Sequence[bool]) -> Any:
    """Sigma = beta_t * exp((v - 1) * gap / 2), with gap = log(1 - a) - log(1 - p)."""
    beta_t, a, p = scalars
    half_gap = torch.log1p((p - a) / (1 - p)) / 2
    past_one = v.to(_wide(grad).dtype) - 1
    by_logarithm = grad * torch.exp(past_one * half_gap) * beta_t
    if not any(needed[1:]):
        return by_logarithm * half_gap, None, None, None
    by_gap = (by_logarithm * past_one).sum() / 2
    by_scalars = by_logarithm.sum() / beta_t, -by_gap / (1 - a), by_gap / (1 - p)
    return by_logarithm * half_gap, *(by.to(beta_t.device) for by in by_scalars)
