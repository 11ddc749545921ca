"""Eager autograd. An operator's wrappers would take longer than a small call itself."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _gradients
from ._arrays import whole_numbers
from ._calls import Call
from ._chain import Chain
from ._early_gradient import EarlyGradient, early_gradient_for
from ._key import FixedKey, Key
from ._options import Options
from ._run import run
from ._tensors import TensorMemory


class _Request(NamedTuple):
    apply: Callable[..., Sequence[Tensor]]
    memory: TensorMemory
    call: Call
    chain: Chain
    options: Options | None
    t: Any
    key: Key | None


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: _Request, *inputs: Any) -> Any:
        _, memory, call, chain, options, t, key = ctx.request = request
        ctx.key = None
        early = ctx.early = early_gradient_for(memory, call, ctx.needs_input_grad[1:])
        if early is not None:
            results = early.forward(memory, call, chain, options, t, inputs)
        elif key is None:
            results = run(memory, call, chain, options, t, inputs)
        else:
            with key.lock or nullcontext():
                ctx.key = FixedKey(*key)
                results = run(memory, call, chain, options, t, inputs, key)
        ctx.set_materialize_grads(False)
        saved = _gradients.inputs_to_save(call, inputs)
        ctx.save_for_backward(t if isinstance(t, Tensor) else None, *saved)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        saved_t, *inputs = ctx.saved_tensors
        early: EarlyGradient | None = ctx.early
        if early is not None and (grad := early.take(grads)) is not None:
            return None, grad, None, None, None
        apply, _, call, chain, options, t, _ = ctx.request
        again, t = partial(apply, chain), t if saved_t is None else saved_t
        needed = ctx.needs_input_grad[1:]
        saved = _gradients.Saved(again, call, chain, options, t, inputs, ctx.key, needed)
        return None, *_gradients.backward(saved, grads)


def run_with_autograd(
    apply: Callable[..., Sequence[Tensor]],
    memory: TensorMemory,
    call: Call,
    chain: Chain,
    options: Options | None,
    t: Any,
    inputs: Sequence[Any],
    key: Key | None,
) -> Sequence[Tensor]:
    """`run`, recorded by autograd. The backward pass makes its own calls through `apply`."""
    tensors = [*inputs]
    for index, value in enumerate(inputs):
        if value is not None and type(value) is not Tensor:
            tensors[index] = memory.adopt(call.inputs[index], value)
    options = options and options.checked()
    _gradients.check_differentiable(call, options, t, tensors)
    if type(t) is not int and not isinstance(t, Tensor):
        # The caller may change an array before the backward pass.
        t = torch.from_numpy(whole_numbers("t", t).copy())
    request = _Request(apply, memory, call, chain, options, t, key)
    try:
        results: Sequence[Tensor] = _Function.apply(request, *tensors)
    except RuntimeError:
        # torch.func objects before `run` can. This names the tensor that is at fault.
        memory.describe(call.inputs, tensors)
        raise
    return results
