"""The calls as PyTorch operators, for compiled, exported and traced code.

An operator is pure. Its schedule is a recipe, its noise comes from a key that is a tensor, and the
memory format of its results is an argument, so a compiler may lay its inputs out as it likes.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from . import _calls, _gradients
from ._abi import F64, Error
from ._arrays import whole_numbers
from ._calls import Call
from ._chain import Chain, Coefficients, from_recipe
from ._checkpoint import copy_key
from ._key import NO_NOISE
from ._memory import Form
from ._options import Options
from ._run import run
from ._scalars import run_scalars
from ._shapes import forms_of
from ._tensors import CODES, TYPES, has_channels_inmost, memory_format, memory_on
from ._torch_noise import as_words, refuse_replay

# Never freed, since a compiled or captured graph may use a chain's tables at any later time.
_chain_of = cache(from_recipe)

# Keeps the compiler from capturing an operator that waits for the GPU. Older versions have no tag.
_ON_THE_HOST = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

_OPTION_TYPES = {
    "prediction": "str",
    "variance": "str",
    "clip": "float?",
    "channels_last": "bool",
    "threshold": "float[]?",
    "guidance_scale": "float",
    "temperature": "float",
    "data": "str",
    "objective": "str",
    "vb_weight": "float?",
}


def call_operator(
    chain: Chain | None,
    call: Call,
    options: Options | None,
    t: Tensor,
    inputs: Sequence[Any],
    key: Tensor | None = None,
) -> Sequence[Tensor]:
    recipe, inmost = chain.recipe if chain else "", has_channels_inmost(inputs[call.leader])
    values = () if options is None else options
    results = getattr(torch.ops.lipv, call.name)(*inputs, t, key, recipe, inmost, *values)
    return (results,) if len(call.outputs) == 1 else results


def _define(
    name: str, schema: str, compute: Callable[..., Any], fake: Callable[..., Any], *tags: torch.Tag
) -> None:
    torch.library.define(f"lipv::{name}", schema, tags=[torch.Tag.pt2_compliant_tag, *tags])
    torch.library.impl(f"lipv::{name}", ("cpu", "cuda"), compute)
    torch.library.register_fake(f"lipv::{name}", fake)


def _empty(like: Tensor, form: Form) -> Tensor:
    dtype, order = TYPES[form.code], memory_format(form)
    return torch.empty(form.shape, dtype=dtype, device=like.device, memory_format=order)


def _register(call: Call) -> None:
    count = len(call.inputs)

    def options_of(values: Sequence[Any]) -> Options | None:
        return call.options(*values).checked() if call.options else None

    def compute(*arguments: Any) -> Any:
        inputs, (t, key, recipe, inmost, *values) = arguments[:count], arguments[count:]
        memory = memory_on(inputs[call.samples].device)
        if key is not None and memory.on_gpu and torch.cuda.is_current_stream_capturing():
            raise refuse_replay("a CUDA graph")
        chain = _chain_of(recipe) if recipe else None
        key = NO_NOISE if key is None else as_words(key)
        # A compiled graph may run with gradients on, although autograd has already had its turn.
        with torch.no_grad():
            results = run(memory, call, chain, options_of(values), t, inputs, key, None, inmost)
        return results[0] if len(results) == 1 else tuple(results)

    def fake(*arguments: Any) -> Any:
        inputs, (t, _, _, inmost, *values) = arguments[:count], arguments[count:]
        forms = forms_of(call, options_of(values), t.shape, inputs, _code)
        forms = forms.with_channels_inmost(inmost)
        results = [_empty(inputs[call.samples], forms.of(name)) for name in call.outputs]
        return results[0] if len(results) == 1 else tuple(results)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        tensors, (t, key, ctx.recipe, _, *values) = inputs[:count], inputs[count:]
        ctx.options = options_of(values)
        _gradients.check_differentiable(call, ctx.options, t, tensors)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(t, key, *_gradients.inputs_to_save(call, tensors))

    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (t, key, *inputs), needed = ctx.saved_tensors, ctx.needs_input_grad
        chain = _chain_of(ctx.recipe)
        again = partial(call_operator, chain)
        saved = _gradients.Saved(again, call, chain, ctx.options, t, inputs, key, needed)
        return (*_gradients.backward(saved, grads), *[None] * (len(needed) - count))

    parameters = [
        *(f"Tensor{'?' * (i >= call.required)} {name}" for i, name in enumerate(call.inputs)),
        "Tensor t, Tensor? key, str schedule, bool channels_inmost",
        *(f"{_OPTION_TYPES[name]} {name}" for name in getattr(call.options, "_fields", ())),
    ]
    returns = ", ".join(["Tensor"] * len(call.outputs))
    _define(call.name, f"({', '.join(parameters)}) -> ({returns})", compute, fake)
    torch.library.register_autograd(f"lipv::{call.name}", backward, setup_context=setup_context)


def _code(tensor: Tensor) -> int:
    if tensor.is_complex():
        raise Error(f"lipv takes real numbers, but a tensor's type is {tensor.dtype}")
    return CODES.get(tensor.dtype, F64)


for _call in vars(_calls).values():
    if isinstance(_call, Call) and _call.name:
        _register(_call)


def _variance(v: Tensor, beta_t: Tensor, a: Tensor, p: Tensor, rounded: bool, inmost: bool) -> Any:
    scalars = [scalar.item() for scalar in (beta_t, a, p)]
    with torch.no_grad():
        return run_scalars(memory_on(v.device), v, scalars, rounded, None, inmost)


def _fake_variance(v: Tensor, *others: Any) -> Tensor:
    rounded, inmost = others[3:]
    return _empty(v, Form(v.shape, F64 if rounded else _code(v), inmost))


def _save_variance(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _variance_backward(ctx: Any, grad: Tensor) -> Any:
    v, *scalars = ctx.saved_tensors
    return (*_gradients.from_scalars(grad, v, scalars, ctx.needs_input_grad), None, None)


_define(
    "variance",
    "(Tensor v, Tensor beta_t, Tensor alpha_bar_t, Tensor alpha_bar_prev, bool rounded, "
    "bool channels_inmost) -> Tensor",
    _variance,
    _fake_variance,
    *_ON_THE_HOST,
)
torch.library.register_autograd("lipv::variance", _variance_backward, setup_context=_save_variance)


def table(chain: Chain, t: Tensor) -> Tensor:
    return torch.from_numpy(chain.table(whole_numbers("t", t))).to(t.device)


_define(
    "at",
    "(Tensor t, str schedule) -> Tensor",
    lambda t, recipe: table(_chain_of(recipe), t),
    lambda t, recipe: t.new_empty((len(Coefficients._fields), *t.shape), dtype=torch.float64),
    *_ON_THE_HOST,
)
_define("copy_key", "(Tensor state) -> Tensor", copy_key, torch.empty_like, *_ON_THE_HOST)
