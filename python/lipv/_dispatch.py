"""Chooses how a call on tensors runs: directly, under autograd, or as an operator."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

from . import _torch_noise as noise
from . import _traced
from ._abi import Error
from ._arrays import whole_numbers
from ._autograd import run_with_autograd
from ._calls import FILL_NORMAL, NORMAL, Call
from ._chain import Chain
from ._checkpoint import repeatable
from ._generator import key_of
from ._key import NO_NOISE
from ._memory import Array
from ._operators import table
from ._options import Options
from ._run import run
from ._scalars import NAMES, run_scalars
from ._storage import is_wrapper, refuse_tangent, refuse_wrapper
from ._tensors import CODES, memory_on
from ._traced import in_forward_mode, is_jit_tracing, is_recorded

_SCALAR_INPUTS = ("v", *NAMES)


def _is_traced(values: Iterable[Any]) -> bool:
    if is_dynamo_compiling() or is_jit_tracing():
        return True
    # The tracers of torch.fx install a function mode, which is much quicker to ask about.
    return has_torch_function(values) and is_recorded()


def _survey(names: Sequence[str], values: Sequence[Any], out: Any) -> tuple[bool, bool]:
    """Whether some value is a wrapper subclass, and whether the call needs autograd."""
    has_wrapper = needs_grad = False
    for value in values:
        if type(value) is Tensor:
            needs_grad = needs_grad or value.requires_grad
        elif value is not None and type(value) is not float and isinstance(value, Tensor):
            needs_grad = needs_grad or value.requires_grad
            has_wrapper = has_wrapper or is_wrapper(value)
    if in_forward_mode():
        for name, value in zip((*names, "out"), (*values, out), strict=True):
            if isinstance(value, Tensor):
                refuse_tangent(name, value)
    if out is not None and (needs_grad or getattr(out, "requires_grad", False)):
        if is_grad_enabled():
            raise Error("a result in out cannot have a gradient: leave out unset, or use no_grad()")
    return has_wrapper, needs_grad and is_grad_enabled()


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
    device = (samples if isinstance(samples, Tensor) else inputs[1 - call.samples]).device
    if _is_traced(inputs):
        return _traced.apply(device, call, chain, options, t, inputs, generator, out)
    has_wrapper, needs_grad = _survey(call.inputs, inputs, out)
    if has_wrapper:
        operate = partial(_traced.apply, device, call, chain, options, t, inputs, generator, out)
        results: Sequence[Tensor] = _ask_wrappers(call.inputs, inputs, operate)
        return results

    memory = memory_on(device)
    if generator is not NO_NOISE:
        if memory.on_gpu and noise.is_captured(generator, device):
            inputs, place = [*inputs], call.inputs.index("noise")
            inputs[place] = noise.gpu_noise(generator, memory.adopt("x", samples))
            generator = NO_NOISE
        elif generator is None:
            generator = noise.global_key(memory)
        else:
            generator = repeatable(generator)
    if needs_grad and chain is not None:
        key = None if generator is NO_NOISE else key_of(generator)
        return run_with_autograd(_apply_in_backward, memory, call, chain, options, t, inputs, key)
    return run(memory, call, chain, options, t, inputs, generator, out)


def _apply_in_backward(
    chain: Chain, call: Call, options: Options, t: Any, inputs: Any, key: Any = NO_NOISE
) -> Sequence[Tensor]:
    # Autograd suspends function modes, so `apply` would miss a tracer.
    if not is_dynamo_compiling() and is_recorded():
        return _traced.apply(inputs[0].device, call, chain, options, t, inputs, key, None)
    return apply(call, chain, options, t, inputs, key, None)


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


def from_scalars(v: Any, scalars: Sequence[Any], rounded: bool, out: Any) -> Array:
    """`lipv.variance`, where v or out is a tensor."""
    device, values = (v if isinstance(v, Tensor) else out).device, (v, *scalars)
    if _is_traced(values):
        return _traced.from_scalars(device, v, scalars, rounded, out)
    has_wrapper, needs_grad = _survey(_SCALAR_INPUTS, values, out)
    if has_wrapper:
        operate = partial(_traced.from_scalars, device, v, scalars, rounded, out)
        return _ask_wrappers(_SCALAR_INPUTS, values, operate)
    memory = memory_on(device)
    if needs_grad:
        return _traced.from_scalars(device, memory.adopt("v", v), scalars, rounded, out)
    return run_scalars(memory, v, scalars, rounded, out)


def normal(shape: Sequence[int], generator: Any, dtype: Any, device: Any) -> Tensor:
    """`lipv.normal` for a tensor. `dtype` is PyTorch's, or the name of one."""
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    if dtype not in CODES:
        raise Error(f"dtype is {dtype}, but must be float16, bfloat16, float32 or float64")
    result = torch.empty(size=shape, dtype=dtype, device=device)
    device, inputs = result.device, (result,)
    if _is_traced(inputs) or type(result) is not Tensor:
        return _traced.apply(device, NORMAL, None, None, 0, inputs, generator, None)[0]
    memory = memory_on(device)
    if memory.on_gpu and noise.is_captured(generator, device):
        return result.copy_(noise.gpu_noise(generator, result))
    run(memory, FILL_NORMAL, None, None, 0, inputs, repeatable(generator))
    return result


def coefficients(chain: Chain, t: Tensor) -> Sequence[Array]:
    """`Schedule.at` for a tensor."""
    if _is_traced((t,)):
        return torch.ops.lipv.at(t, chain.recipe).unbind()  # type: ignore[no-any-return]
    return table(chain, t).unbind() if t.ndim else chain.at(whole_numbers("t", t).item())
