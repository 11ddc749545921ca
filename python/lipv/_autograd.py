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
from ._generator import FixedKey, Key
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
    def forward(ctx: Any, request: _Request, *inputs: Tensor | None) -> Any:
        _, memory, call, chain, options, t, key = ctx.request = request
        if key is None:
            ctx.key, results = None, run(memory, call, chain, options, t, inputs)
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
        apply, _, call, chain, options, t, _ = ctx.request
        saved_t, *inputs = ctx.saved_tensors

        t, needed = t if saved_t is None else saved_t, ctx.needs_input_grad[1:]
        saved = _gradients.Saved(
            partial(apply, chain), call, chain, options, t, inputs, ctx.key, needed
        )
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
    memory.describe(call.inputs, tensors)
    options = options and options.checked()
    _gradients.check_differentiable(call, options, tensors)
    if type(t) is not int and not isinstance(t, Tensor):
        # The caller may change an array before the backward pass.
        t = torch.from_numpy(whole_numbers("t", t).copy())
    request = _Request(apply, memory, call, chain, options, t, key)
    results: Sequence[Tensor] = _Function.apply(request, *tensors)
    return results
