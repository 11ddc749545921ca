"""Sends a call on tensors to the kernel if they are plain, and otherwise to the formulas."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .._abi import F64, Error
from .._arrays import NUMPY, Array
from .._call import LOSS_GRAD, LOSSES, LOSSES_AND_GRAD, NORMAL, PRIOR_BPD, Call
from .._chain import Chain
from .._generator import NO_NOISE, Key
from .._options import LossOptions, Options, StepOptions, number
from .._pytorch import RECORDING, constant, refuse_generator, rerun
from .._run import plan_for, run
from .._sampling import follows
from .._scalars import NAMES, run_scalars
from .._shapes import along_samples, forms_of
from . import _formulas
from ._autograd import loss_with_autograd, own_gradient
from ._noise import from_kernel, generated
from ._operators import call_operator
from ._plain import alike, as_tensor, evaluate, own_times, rows_at
from ._tensors import (
    CODES,
    TYPES,
    are_ordinary,
    code_of,
    is_plain,
    is_transformed,
    key_from,
    memory_on,
    to_numpy,
)

__all__ = ["is_plain", "key_from", "own_times", "to_numpy"]


def apply(
    call: Call,
    chain: Chain,
    options: Options | None,
    t: Any,
    inputs: Sequence[Any],
    generator: Any,
    out: Tensor | None,
) -> Sequence[Tensor]:
    samples = inputs[call.samples]
    device = (samples if isinstance(samples, Tensor) else inputs[1 - call.samples]).device
    factors = _factors(options) if type(options) is StepOptions else {}
    plain = is_plain(*inputs, t, out, *factors.values())
    if plain and not factors:
        memory = memory_on(device)
        if memory.on_gpu and generator is not NO_NOISE and torch.cuda.is_current_stream_capturing():
            noise = _captured_noise(generator, memory.adopt("x", samples))
            inputs, generator = (*inputs[:2], noise, *inputs[3:]), NO_NOISE
        if not _records_gradient(*inputs, out):
            return run(memory, call, chain, options, t, inputs, generator, out)
        if type(options) is LossOptions and not _records_gradient(inputs[3]):
            return loss_with_autograd(device, call, chain, options, t, inputs)
    results = _by_formulas(device, call, chain, options, factors, t, inputs, generator, plain)
    return results if out is None else [_fill(out, results[0]), *results[1:]]


def _records_gradient(*values: Any) -> bool:
    if is_grad_enabled():
        for value in values:
            if value is not None and isinstance(value, Tensor) and value.requires_grad:
                return True
    return False


def _factors(options: StepOptions) -> dict[str, Any]:
    """Those of the two options that are not one number which the kernel could be given."""
    if type(options.guidance_scale) is float is type(options.temperature):
        return {}
    factors = {}
    for name, value in (
        ("guidance_scale", options.guidance_scale),
        ("temperature", options.temperature),
    ):
        if isinstance(value, Tensor):
            if not (is_plain(value) and value.is_cpu and value.numel() == 1) or value.requires_grad:
                factors[name] = value
        elif isinstance(value, (list, tuple)) or getattr(value, "ndim", None):
            factors[name] = as_tensor(name, value, torch.device("cpu"))
    return factors


def _by_formulas(
    device: torch.device,
    call: Call,
    chain: Chain,
    options: Any,
    factors: dict[str, Tensor],
    t: Any,
    inputs: Sequence[Any],
    generator: Any,
    plain: bool,
) -> Sequence[Tensor]:
    t, tensors = own_times(chain.from_timestep(None)[0] if call is PRIOR_BPD else t), [*inputs]
    t_shape = getattr(t, "shape", ())
    if factors:
        options = options._replace(**{name: _stand_in(each) for name, each in factors.items()})
    if plain:
        plan = plan_for(memory_on(device), call, options, t_shape, tensors)
        options, forms = plan.options, plan.forms
    else:
        tensors = [as_tensor(call.inputs[i], value, device) for i, value in enumerate(inputs)]
        options = None if options is None else options.checked()
        forms = forms_of(call, options, t_shape, tensors, code_of)

    if isinstance(options, LossOptions) and _keeps_operator(tensors):
        return call_operator(call, chain.recipe, options, t.to(device), tensors)
    if call is LOSSES_AND_GRAD:
        terms = evaluate(LOSSES, chain, options, t, tensors, forms)
        if rerun() != RECORDING:
            return *terms, own_gradient(chain, options, t, tensors, forms)
        # Tracers cannot follow autograd. An exporter drops this operator if .grad goes unused.
        tensors = [each if each is None else each.detach() for each in (*tensors, None, None)]
        return *terms, *call_operator(LOSS_GRAD, chain.recipe, options, torch.as_tensor(t), tensors)
    if call.draws and isinstance(options, StepOptions):
        if generator is not NO_NOISE and (generator is not None or options.adds_noise()):
            x, steps = tensors[1], chain.training_steps
            if not plain:
                tensors[2] = generated(generator, x, t, steps)
            elif x.is_cuda and torch.cuda.is_current_stream_capturing():
                tensors[2] = _captured_noise(generator, x)
            else:
                tensors[2] = from_kernel(generator, x.shape, device, t, steps)
        tensors[2] = tensors[2] if options.adds_noise() else None
    return evaluate(
        call, chain, options._replace(**factors) if factors else options, t, tensors, forms
    )


def _stand_in(factor: Tensor) -> float:
    """A number for the checks: a doubtful value, if one can be read, or else a good one."""
    if is_plain(factor) and factor.is_cpu:
        for value in factor.flatten().tolist():
            if not 0 <= value < math.inf:
                return float(value)
    return 2.0


def _keeps_operator(tensors: Sequence[Any]) -> bool:
    is_compiled = is_dynamo_compiling() and _is_only_compiled()
    return is_compiled and are_ordinary(tensors) and not _records_gradient(tensors[3])


@constant
def _is_only_compiled() -> bool:
    return not (is_transformed() or rerun() == RECORDING)


def _captured_noise(generator: object, like: Tensor) -> Tensor:
    """Only PyTorch's own noise is fresh at each replay of a CUDA graph."""
    if generator is None or (
        isinstance(generator, torch.Generator) and generator.device.type == "cuda"
    ):
        return torch.randn(like.shape, generator=generator, device=like.device)
    raise refuse_generator("a CUDA graph, which would repeat it at every replay")


def _fill(out: Any, result: Tensor) -> Tensor:
    if not (isinstance(out, Tensor) and out.is_floating_point() and out.shape == result.shape):
        raise Error(f"out must be a tensor of floats with the shape {tuple(result.shape)}")
    return out.copy_(result)


def from_scalars(v: Any, scalars: Sequence[Any], rounded: bool, out: Any) -> Array:
    """`lipv.variance`, where v or out is a tensor."""
    device, (beta_t, a, p) = (v if isinstance(v, Tensor) else out).device, scalars
    has_numbers = type(beta_t) is float is type(a) is type(p)
    plain = is_plain(v, out) if has_numbers else is_plain(v, out, *scalars)
    if plain and not _records_gradient(v, out, *scalars):
        return run_scalars(memory_on(device), v, scalars, rounded, out)

    v = as_tensor("v", v, device)
    wide = torch.float64 if rounded or code_of(v) == F64 else torch.float32
    result = _formulas.variance_from_scalars(v.to(wide), *_curve(scalars, device, wide))
    if rounded:
        # The gradient ignores the rounding.
        exact = result.detach()
        if plain:
            numbers = [each.detach() if isinstance(each, Tensor) else each for each in scalars]
            value = run_scalars(memory_on(device), v.detach(), numbers, True)
        else:
            value = torch.where(exact < 2**33, (exact * 1e6).round() / 1e6, exact)
        result = value + torch.where(exact < math.inf, result - exact, 0.0)
    elif v.dtype is not wide:
        result = result.to(TYPES[code_of(v)])
    return result if out is None else _fill(out, result)


def _curve(scalars: Sequence[Any], device: torch.device, dtype: torch.dtype) -> Sequence[Any]:
    """log(beta_t) and half the gap. Bad numbers are refused, or in tensors give NaN."""
    if not (is_dynamo_compiling() or any(isinstance(each, Tensor) for each in scalars)):
        beta_t, a, p = map(number, NAMES, scalars)
        if not (0 < beta_t <= 1 and 0 <= a <= p < 1):
            run_scalars(NUMPY, [], (beta_t, a, p), False)
        return math.log(beta_t), math.log1p((p - a) / (1 - p)) / 2
    tensors = []
    for name, value in zip(NAMES, scalars, strict=True):
        if not isinstance(value, Tensor):
            value = torch.ones((), dtype=torch.float64, device="cpu") * value
        elif value.numel() != 1:
            raise Error(f"{name} has shape {tuple(value.shape)}, but must be a number")
        tensors.append(value.reshape(()).cpu().double())
    if is_plain(*tensors):
        run_scalars(NUMPY, [], [each.item() for each in tensors], False)
    beta_t, a, p = tensors
    is_valid = (0 < beta_t) & (beta_t <= 1) & (0 <= a) & (a <= p) & (p < 1)
    curve = torch.where(is_valid, beta_t, math.nan).log(), ((p - a) / (1 - p) + 1).log() / 2
    return [each.to(dtype).to(device) for each in curve]


def normal(shape: Sequence[int], generator: Any, dtype: Any, device: Any) -> Tensor:
    """`lipv.normal` for a tensor. `dtype` is PyTorch's, or the name of one."""
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    if dtype not in CODES:
        raise Error(f"dtype is {dtype}, but must be float16, bfloat16, float32 or float64")
    result = torch.empty(size=shape, dtype=dtype, device=device)
    if not is_plain(result):
        return generated(generator, result).to(dtype)
    if result.is_cuda and type(generator) is not Key and torch.cuda.is_current_stream_capturing():
        return result.copy_(_captured_noise(generator, result))
    run(memory_on(result.device), NORMAL, None, None, 0, (result,), generator)
    return result


def coefficients(chain: Chain, t: Tensor) -> Sequence[Array]:
    """`Schedule.at` for a tensor."""
    device = t.device
    times = own_times(t.cpu() if is_plain(t) else t)
    dtype = torch.float32 if device.type == "mps" else torch.float64
    rows = rows_at(chain, times, device, dtype)
    return [rows[index] for index in range(8)]


def for_each_sample(t: int, x: Tensor) -> Tensor:
    return torch.full(x.shape[:1], t, dtype=torch.int64, device=x.device)


def where_above(chain: Chain, t: Any, last: Any, x0: Tensor) -> Tensor:
    """`x0` for the samples whose `last` timestep is the one above `t`, and NaN for the others."""
    if isinstance(t, Tensor) or isinstance(last, Tensor):
        t, last = (along_samples("t", torch.as_tensor(each), x0.shape) for each in (t, last))
        belongs = rows_at(chain, t, x0.device, torch.float32)[-1] == last.to(x0.device)
    elif (found := follows(chain, t, last, x0.shape)).all():
        return x0
    else:
        belongs = torch.as_tensor(found, device=x0.device)
    belongs, x0 = alike([belongs, x0])
    return torch.where(belongs, x0, math.nan)
