"""Runs a checked call through the plain formulas, in the types that its kernel would use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from .. import _call
from .._abi import F64, Error
from .._call import Call
from .._chain import Chain
from .._options import LossOptions, Options, StepOptions
from .._shapes import Forms, along_samples
from . import _formulas
from ._steps import Step, step_at
from ._tensors import TYPES, alike


def evaluate(
    call: Call,
    chain: Chain,
    options: Options | None,
    t: Any,
    inputs: Sequence[Any],
    forms: Forms,
    factors: dict[str, Tensor] | None = None,
    draw: Callable[[], Tensor] | None = None,
) -> list[Tensor]:
    """The call's outputs, at a `t` from `own_times`.

    In a step, `factors` replace options, and `draw` gives the noise once nothing can be refused.
    """
    dtype = torch.float64 if forms.samples.code == F64 else torch.float32
    inputs = alike([x if x is None or x.dtype is dtype else x.to(dtype) for x in inputs])
    samples, axes = inputs[call.samples], len(forms.per_sample.shape)
    is_fitted = options is not None and options.variance == "fitted"
    if is_fitted and not chain.has_fit:
        raise Error("the fitted variance needs the network's errors, but the schedule has no fit")
    step = step_at(chain, t, samples, dtype, is_fitted)

    if type(options) is StepOptions:
        is_guided = options.sampler != "ddpm" and inputs[4] is not None
        if options.prediction == "epsilon" or is_guided:
            _check_signal(chain, t, dtype)
        adds_noise = options.adds_noise()
        for name, factor in factors.items() if factors else ():
            factor = along_samples(name, factor.to(dtype).to(samples.device), samples.shape)
            options = options._replace(**{name: alike([factor, samples])[0]})
        noise = alike([draw().to(dtype), samples])[0] if draw else inputs[2]
        inputs = *inputs[:2], noise if adds_noise else None, *inputs[3:]
        results = _formulas.reverse_step(step, options, axes, inputs, call.outputs)
    elif type(options) is LossOptions:
        if options.prediction == "epsilon":
            _check_signal(chain, t, dtype)
        weight = chain.length / 1000 if options.vb_weight is None else options.vb_weight
        results = _formulas.losses(step, options, axes, inputs, weight)
    else:
        results = {call.outputs[0]: _SIMPLE[call](step, *inputs)}

    if forms.samples.code <= F64:
        return [results[name] for name in call.outputs]
    return [results[name].to(TYPES[forms.of(name).code]) for name in call.outputs]


_SIMPLE: dict[Call, Any] = {
    _call.VARIANCE: _formulas.variance,
    _call.LOG_VARIANCE: _formulas.log_variance,
    _call.ADD_NOISE: _formulas.add_noise,
    _call.PRIOR_BPD: _formulas.prior_bpd,
}


def _check_signal(chain: Chain, t: Any, dtype: torch.dtype) -> None:
    """Where t is a tensor, the table's NaN stands in for this refusal."""
    weakest = 1e-150 if dtype is torch.float64 else 1e-30
    if isinstance(t, Tensor) or chain.least_signal >= weakest:
        return
    if numpy.any(Step(chain.table[:, t]).signal < weakest):
        raise Error(
            f"t is {numpy.max(t)}, at zero SNR, where epsilon prediction cannot give x0: use "
            "v_prediction or sample. Nor can DDIM or multistep take classifier_grad there"
        )
