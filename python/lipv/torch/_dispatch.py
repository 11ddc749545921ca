"""Sends a call on tensors to the kernel if they are plain, and otherwise to the formulas."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._abi import F64, Error
from .._arrays import NUMPY, Array
from .._call import LOSS_GRAD, LOSSES, LOSSES_AND_GRAD, NORMAL, PRIOR_BPD, Call
from .._chain import Chain
from .._functions import SCALARS, run_scalars
from .._generator import NO_NOISE
from .._options import LossOptions, Options, StepOptions, number
from .._pytorch import is_recording
from .._run import plan_for, run
from .._shapes import forms_of
from . import _formulas
from ._autograd import loss_with_autograd, own_gradient
from ._noise import generated, unless_global
from ._operators import call_operator
from ._plain import evaluate
from ._steps import coefficients, for_each_sample, own_times, where_above
from ._tensors import (
    CODES,
    KERNEL,
    OTHER,
    TYPES,
    as_tensor,
    code_of,
    is_plain,
    key_from,
    memory_on,
    survey,
    to_numpy,
)

# What the NumPy side calls, beside the functions below.
__all__ = [
    "coefficients",
    "for_each_sample",
    "key_from",
    "own_times",
    "to_numpy",
    "where_above",
]


def apply(
    call: Call,
    chain: Chain,
    options: Options | None,
    t: Any,
    inputs: Sequence[Any],
    generator: Any,
    out: Tensor | None,
) -> Sequence[Tensor]:
    factors = None
    if type(options) is StepOptions and not (
        type(options.guidance_scale) is float is type(options.temperature)
    ):
        options, factors = split_factors(options)
    kind = survey((*inputs, t, out, *factors.values()) if factors else (*inputs, t, out))
    samples = inputs[call.samples]
    if not isinstance(samples, Tensor):
        samples = inputs[1 - call.samples]
    if type(generator) is torch.Generator:
        generator = unless_global(generator, samples.device)

    if kind is KERNEL and not factors:
        memory = memory_on(samples.device)
        if memory.on_gpu and generator is not NO_NOISE and torch.cuda.is_current_stream_capturing():
            noise = generated(generator, memory.adopt("x", inputs[1]))
            inputs, generator = (*inputs[:2], noise, *inputs[3:]), NO_NOISE
        return run(memory, call, chain, options, t, inputs, generator, out)
    if kind is not OTHER and type(options) is LossOptions and survey(inputs[3:]) is KERNEL:
        return loss_with_autograd(samples.device, call, chain, options, t, inputs)
    t = chain.kept[0] if call is PRIOR_BPD else own_times(t)
    results = by_formulas(call, chain, options, factors, t, inputs, generator, kind is not OTHER)
    return results if out is None else [fill(out, results[0]), *results[1:]]


def split_factors(options: StepOptions) -> tuple[StepOptions, dict[str, Tensor]]:
    """Takes out a temperature or a guidance_scale that is not one number for the kernel."""
    factors: dict[str, Tensor] = {}
    for name in "guidance_scale", "temperature":
        value: Any = getattr(options, name)
        if isinstance(value, (list, tuple)) or (hasattr(value, "__array__") and value.ndim):
            value = (
                value if isinstance(value, Tensor) else as_tensor(name, value, torch.device("cpu"))
            )
        if not isinstance(value, Tensor):
            continue
        is_readable = value.is_cpu and is_plain(value)
        if value.requires_grad or value.numel() != 1 or not is_readable:
            # The checks see a doubtful value if there is one, and otherwise a good one.
            values = value.flatten().tolist() if is_readable else []
            factors[name], value = value, next((v for v in values if not 0 <= v < math.inf), 2.0)
        options = options._replace(**{name: value})
    return options, factors


def by_formulas(
    call: Call,
    chain: Chain,
    options: Any,
    factors: dict[str, Tensor] | None,
    t: Any,
    inputs: Sequence[Any],
    generator: Any,
    plain: bool = False,
    keeps_operator: bool = False,
) -> Sequence[Tensor]:
    samples, t_shape = inputs[call.samples], () if type(t) is int else t.shape
    device = (samples if isinstance(samples, Tensor) else inputs[1 - call.samples]).device
    if plain:
        tensors = [*inputs]
        plan = plan_for(memory_on(device), call, options, t_shape, tensors)
        options, forms = plan.options, plan.forms
    else:
        tensors = [as_tensor(call.inputs[i], value, device) for i, value in enumerate(inputs)]
        options = None if options is None else options.checked()
        forms = forms_of(call, options, t_shape, tensors, code_of)

    if keeps_operator:
        return call_operator(call, chain.recipe, options, t, tensors)
    if call is LOSSES_AND_GRAD:
        terms = evaluate(LOSSES, chain, options, t, tensors, forms)
        if not is_recording():
            return *terms, own_gradient(chain, options, t, tensors, forms)
        # Tracers cannot follow autograd. An exporter drops this operator if .grad goes unused.
        tensors = [each if each is None else each.detach() for each in (*tensors, None, None)]
        return *terms, *call_operator(LOSS_GRAD, chain.recipe, options, t, tensors)
    draw = None
    if generator is not NO_NOISE:
        draw = partial(generated, generator, tensors[1], t, chain.training_steps)
    return evaluate(call, chain, options, t, tensors, forms, factors, draw)


def fill(out: Any, result: Tensor) -> Tensor:
    if not (isinstance(out, Tensor) and out.is_floating_point() and out.shape == result.shape):
        raise Error(f"out must be a tensor of floats with the shape {tuple(result.shape)}")
    return out.copy_(result)


def from_scalars(v: Any, scalars: Sequence[Any], rounded: bool, out: Any) -> Array:
    """`lipv.variance`, where v or out is a tensor."""
    device, (beta_t, a, p) = (v if isinstance(v, Tensor) else out).device, scalars
    has_floats = type(beta_t) is float is type(a) is type(p)
    kind = survey((v, out) if has_floats else (v, out, *scalars))
    if kind is KERNEL:
        return run_scalars(memory_on(device), v, scalars, rounded, out)

    v = as_tensor("v", v, device)
    wide = torch.float64 if rounded or code_of(v) == F64 else torch.float32
    if has_floats or not any(isinstance(each, (Tensor, torch.SymFloat)) for each in scalars):
        beta_t, a, p = scalars if has_floats else map(number, SCALARS, scalars)
        if not (0 < beta_t <= 1 and 0 <= a <= p and 0 < p < 1):
            run_scalars(NUMPY, [], (beta_t, a, p), False)
    else:
        beta_t, a, p = _scalar_tensors(scalars)
    result = _formulas.variance_from_scalars(v if v.dtype is wide else v.to(wide), beta_t, a, p)

    if rounded:
        exact = result.detach()
        if kind is OTHER:
            value = torch.where(exact < 2**33, (exact * 1e6).round() / 1e6, exact)
        else:
            with torch.no_grad():
                value = run_scalars(memory_on(device), v, [*map(float, (beta_t, a, p))], True)
        # The gradient ignores the rounding.
        result = value + torch.where(exact < math.inf, result - exact, 0.0)
    elif v.dtype is not wide:
        result = result.to(TYPES[code_of(v)])
    return result if out is None else fill(out, result)


def _scalar_tensors(scalars: Sequence[Any]) -> Sequence[Tensor]:
    """As doubles on the host. Bad numbers are refused if they can be read, and else give NaN."""
    tensors = []
    for name, value in zip(SCALARS, scalars, strict=True):
        if not isinstance(value, Tensor):
            # Unlike torch.tensor, a product lets the compiler keep a changing number as a variable.
            value = torch.ones((), dtype=torch.float64, device="cpu") * value
        elif value.numel() != 1:
            raise Error(f"{name} has shape {tuple(value.shape)}, but must be a number")
        tensors.append(value.reshape(()).cpu().double())
    if is_plain(*tensors):
        run_scalars(NUMPY, [], [each.item() for each in tensors], False)
    beta_t, a, p = tensors
    is_valid = (0 < beta_t) & (beta_t <= 1) & (0 <= a) & (a <= p) & (0 < p) & (p < 1)
    return torch.where(is_valid, beta_t, math.nan), a, p


def normal(shape: Sequence[int], generator: Any, name: str, device: Any) -> Tensor:
    """`lipv.normal` for a tensor."""
    dtype = getattr(torch, name)
    if dtype not in CODES:
        raise Error(f"dtype is {dtype}, but must be float16, bfloat16, float32 or float64")
    result = torch.empty(size=shape, dtype=dtype, device=device)
    generator = unless_global(generator, result.device)
    is_captured = result.is_cuda and is_plain(result) and torch.cuda.is_current_stream_capturing()
    if is_captured or isinstance(generator, Tensor) or not is_plain(result):
        return generated(generator, result).to(dtype)
    run(memory_on(result.device), NORMAL, None, None, 0, (result,), generator)
    return result
