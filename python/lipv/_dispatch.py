"""Chooses how a call on tensors runs: directly, under autograd, or as an operator."""

from collections.abc import Callable, Sequence
from sys import modules
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_dynamo_compiling
from torch.jit import is_tracing

from . import _torch_noise as noise
from ._abi import Error
from ._arrays import NUMPY, whole_numbers
from ._autograd import run_with_autograd
from ._calls import NORMAL, Call
from ._chain import Chain
from ._generator import NO_NOISE, FixedKey
from ._memory import Array, Shape
from ._operators import call_operator, table
from ._options import Options, number
from ._run import run
from ._scalars import NAMES, run_scalars
from ._tensors import (
    CODES,
    has_channels_inmost,
    is_wrapper,
    memory_on,
    refuse_tangent,
    refuse_wrapper,
)

_ANY_TENSOR = torch.zeros((), device="cpu")


def _is_recorded() -> bool:
    """Whether a tracer other than Dynamo is running. It would see an empty result, and no call."""
    # Loading this module takes a second, and until then none of its tracers can run.
    tracers = modules.get("torch.fx.experimental.proxy_tensor")
    return bool(is_tracing() or (tracers is not None and tracers.get_proxy_mode()))


def _survey(names: Sequence[str], values: Sequence[Any]) -> tuple[bool, bool]:
    """Whether the call needs an operator, and whether it needs autograd."""
    needs_operator = needs_grad = False
    for value in values:
        if type(value) is Tensor:
            needs_grad = needs_grad or value.requires_grad
        elif value is not None and isinstance(value, Tensor):
            needs_grad = needs_grad or value.requires_grad
            needs_operator = needs_operator or is_wrapper(value)
    # Outside forward mode, a tensor is its own primal.
    if unpack_dual(_ANY_TENSOR)[0] is not _ANY_TENSOR:
        for name, value in zip(names, values, strict=False):
            if isinstance(value, Tensor):
                refuse_tangent(name, value)
    return needs_operator, needs_grad and torch.is_grad_enabled()


def apply(
    call: Call,
    chain: Chain | None,
    options: Options | None,
    t: Any,
    inputs: Sequence[Any],
    generator: Any,
    out: Tensor | None,
) -> Sequence[Tensor]:
    samples = inputs[call.samples]
    device = (samples if isinstance(samples, Tensor) else inputs[not call.samples]).device
    if is_dynamo_compiling() or _is_recorded():
        return _as_operator(device, call, chain, options, t, inputs, generator, out)
    has_wrapper, needs_grad = _survey(call.inputs, inputs)
    if has_wrapper:
        arguments = device, call, chain, options, t, inputs, generator, out
        return _ask_wrappers(call.inputs, inputs, lambda: _as_operator(*arguments))
    if out is not None:
        _check_out(out, needs_grad)

    memory, key = memory_on(device), None
    if generator is not NO_NOISE:
        is_fixed = isinstance(generator, FixedKey)
        if memory.on_gpu and not is_fixed and torch.cuda.is_current_stream_capturing():
            if not noise.draws_on_gpu(generator, device):
                raise noise.refuse_replay("a CUDA graph")
            drawn = noise.gpu_noise(generator, memory.adopt("x", samples))
            if call is NORMAL:
                return [drawn.to(samples.dtype)]
            inputs = *inputs[:2], drawn, *inputs[3:]
        else:
            key = noise.eager_key(generator, device)
    if needs_grad and chain is not None:
        return run_with_autograd(apply, memory, call, chain, options, t, inputs, key)
    return run(memory, call, chain, options, t, inputs, key, out)


def _check_out(out: Any, needs_grad: bool) -> None:
    if needs_grad or _survey(["out"], [out])[1]:
        raise Error("a result in out cannot have a gradient: leave out unset, or use no_grad()")


def _ask_wrappers(names: Sequence[str], values: Sequence[Any], operate: Callable[[], Any]) -> Any:
    """A wrapper subclass gets to run the operator, as fake tensors and pending collectives can."""
    try:
        return operate()
    except Error:
        raise
    except Exception as error:
        for name, value in zip(names, values, strict=True):
            if isinstance(value, Tensor) and is_wrapper(value):
                raise refuse_wrapper(name, value) from error
        raise


def _traced(name: str, value: Any, device: torch.device) -> Any:
    if value is None or isinstance(value, Tensor):
        return value
    if is_dynamo_compiling():
        dtype = None if isinstance(value, numpy.ndarray) else torch.float64
        return torch.as_tensor(value, dtype=dtype, device=device)
    return torch.tensor(NUMPY.adopt(name, value).copy(), device=device)


def _traced_t(t: Any, device: torch.device) -> Tensor:
    """On the call's device, where a CUDA graph reads it afresh at each replay."""
    if isinstance(t, (int, torch.SymInt)):
        return torch.full((), t, dtype=torch.int64, device=device)
    if not isinstance(t, Tensor):
        t = torch.as_tensor(t if is_dynamo_compiling() else whole_numbers("t", t).copy())
    moved: Tensor = t.to(device)
    return moved


def _as_operator(
    device: torch.device,
    call: Call,
    chain: Chain | None,
    options: Options | None,
    t: Any,
    inputs: Sequence[Any],
    generator: Any,
    out: Tensor | None,
) -> Sequence[Tensor]:
    tensors = [_traced(call.inputs[i], value, device) for i, value in enumerate(inputs)]
    key = None
    if generator is not NO_NOISE and noise.draws_on_gpu(generator, device):
        drawn = noise.gpu_noise(generator, tensors[call.samples])
        if call is NORMAL:
            return [drawn.to(tensors[0].dtype)]
        tensors[2] = drawn
    elif generator is not NO_NOISE:
        key = noise.traced_key(generator, not is_dynamo_compiling() and _is_recorded())
    options = None if options is None else options.checked()
    results = call_operator(chain, call, options, _traced_t(t, device), tensors, key)
    return results if out is None or call is NORMAL else [_copy_out(out, results[0])]


def _copy_out(out: Any, result: Tensor) -> Tensor:
    if not (isinstance(out, Tensor) and out.is_floating_point() and out.shape == result.shape):
        raise Error(f"out must be a tensor of floats with the shape {tuple(result.shape)}")
    return out.copy_(result)


def from_scalars(v: Any, scalars: Sequence[Any], rounded: bool, out: Any) -> Array:
    """`lipv.variance`, where v or out is a tensor."""
    device = (v if isinstance(v, Tensor) else out).device

    def operate() -> Tensor:
        tensor = _traced("v", v, device)
        numbers = [_traced_number(NAMES[i], scalar) for i, scalar in enumerate(scalars)]
        result = torch.ops.lipv.variance(tensor, *numbers, rounded, has_channels_inmost(tensor))
        return result if out is None else _copy_out(out, result)  # type: ignore[no-any-return]

    if is_dynamo_compiling() or _is_recorded():
        return operate()
    names, values = ("v", *NAMES), (v, *scalars)
    has_wrapper, needs_grad = _survey(names, values)
    if out is not None:
        _check_out(out, needs_grad)
    if has_wrapper:
        return _ask_wrappers(names, values, operate)
    memory = memory_on(device)
    if needs_grad:
        v = memory.adopt("v", v)
        return operate()
    return run_scalars(memory, v, scalars, rounded, out)


def _traced_number(name: str, value: Any) -> Tensor:
    if is_dynamo_compiling() and isinstance(value, numpy.ndarray):
        value = torch.as_tensor(value)
    if not isinstance(value, Tensor):
        return torch.ones((), dtype=torch.float64, device="cpu") * number(name, value)
    if value.numel() != 1:
        raise Error(f"{name} has shape {tuple(value.shape)}, but must be a number")
    return value.reshape(()).to("cpu", torch.float64)


def coefficients(chain: Chain, t: Tensor) -> Sequence[Array]:
    """`Schedule.at` for a tensor."""
    if is_dynamo_compiling() or _is_recorded():
        return torch.ops.lipv.at(t, chain.recipe).unbind()  # type: ignore[no-any-return]
    return table(chain, t).unbind() if t.ndim else chain.at(whole_numbers("t", t).item())


def empty(shape: Shape, dtype: Any, device: Any) -> Tensor:
    """`dtype` is PyTorch's, or the name of one."""
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    if dtype not in CODES:
        raise Error(f"dtype is {dtype}, but must be float16, bfloat16, float32 or float64")
    return torch.empty(shape, dtype=dtype, device=device)
