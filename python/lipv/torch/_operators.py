"""The operators that compiled code calls: the loss, lipv's noise, and the check of a History.

The loss is one because its kernel is far faster than its compiled formulas. Its schedule is a
recipe, and the memory format of its results is an argument, so a compiler may lay its inputs out as
it likes. Exported programs store these schemas.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .._call import LOSS, LOSS_GRAD, LOSS_GRADS, LOSSES, LOSSES_AND_GRAD, Call
from .._chain import Chain, from_recipe
from .._options import LossOptions
from .._run import run
from .._sampling import made_in
from .._shapes import forms_of
from . import _noise
from ._autograd import gradients
from ._library import define
from ._tensors import TYPES, code_of, has_channels_inmost, memory_format, memory_on

chain_of = lru_cache(16)(from_recipe)
# A CUDA graph may read these chains' tables at any later time.
_CAPTURED: dict[Chain, None] = {}

_NETWORK = ", str prediction, str variance, float? clip, bool channels_last"
_OPTIONS = {
    "model_output x0": _NETWORK + ", str data, str objective, float? vb_weight",
    "model_output x": _NETWORK + ", float[]? threshold, float guidance_scale, float temperature",
}


def schema(inputs: Sequence[str], required: int, outputs: int) -> str:
    tensors = ", ".join(f"Tensor{'?' * (i >= required)} {name}" for i, name in enumerate(inputs))
    options, results = _OPTIONS.get(" ".join(inputs[:2]), ""), ", ".join(["Tensor"] * outputs)
    common = "Tensor t, Tensor? key, str schedule, bool channels_inmost"
    return f"({tensors}, {common}{options}) -> ({results})"


def call_operator(
    call: Call, recipe: str, options: LossOptions, t: Any, inputs: Sequence[Any]
) -> Sequence[Tensor]:
    t = torch.as_tensor(t, device=inputs[1].device)
    inmost = has_channels_inmost(inputs[0])
    results = getattr(torch.ops.lipv, call.name)(*inputs, t, None, recipe, inmost, *options)
    return (results,) if len(call.outputs) == 1 else results


def _register(call: Call) -> None:
    count = len(call.inputs)

    def compute(*arguments: Any) -> Any:
        inputs, (t, _, recipe, inmost, *options) = arguments[:count], arguments[count:]
        memory, chain = memory_on(inputs[1].device), chain_of(recipe)
        if memory.on_gpu and torch.cuda.is_current_stream_capturing():
            _CAPTURED[chain] = None
        # A compiled graph may run with gradients on, although autograd has already had its turn.
        with torch.no_grad():
            results = run(
                memory, call, chain, LossOptions(*options), t, inputs, channels_inmost=inmost
            )
        return results[0] if len(results) == 1 else tuple(results)

    def fake(*arguments: Any) -> Any:
        inputs, (t, _, _, inmost, *options) = arguments[:count], arguments[count:]
        forms = forms_of(call, LossOptions(*options), t.shape, inputs, code_of)
        results = [
            torch.empty(
                form.shape,
                dtype=TYPES[form.code],
                device=inputs[1].device,
                memory_format=memory_format(form),
            )
            for form in map(forms.with_channels_inmost(inmost).of, call.outputs)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    library = define(
        call.name, schema(call.inputs, call.required, len(call.outputs)), compute, fake
    )
    if "loss" in call.outputs:
        torch.library.register_autograd(
            f"lipv::{call.name}", _backward, setup_context=_save, lib=library
        )


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.recipe, ctx.options = inputs[6], LossOptions(*inputs[8:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:5])


def _backward(ctx: Any, *grads: Tensor | None) -> Any:
    (*inputs, t), needed = ctx.saved_tensors, ctx.needs_input_grad

    def kernel(call: Call, options: LossOptions, inputs: Sequence[Any]) -> Sequence[Tensor]:
        return call_operator(call, ctx.recipe, options, t, inputs)

    found = gradients(kernel, chain_of(ctx.recipe), ctx.options, t, inputs, needed[:4], grads)
    return *found, *[None] * (len(needed) - 4)


for _call in LOSS, LOSSES, LOSSES_AND_GRAD, LOSS_GRAD, LOSS_GRADS:
    _register(_call)

define(
    "draw",
    "(Tensor(a!) order, SymInt generator) -> Tensor",
    _noise.draw_by_number,
    lambda order, number: order.new_empty(3, dtype=torch.int64),
    on_host=True,
)
define(
    "noise",
    "(Tensor key, Tensor? t, SymInt steps, SymInt[] size, Device device) -> Tensor",
    _noise.from_key,
    lambda key, t, steps, size, device: torch.empty(size, dtype=torch.float32, device=device),
    on_host=True,
)
define(
    "made_in",
    "(Tensor? known) -> Tensor",
    lambda known: torch.full((), int(made_in(known)), dtype=torch.int64, device="cpu"),
    lambda known: torch.empty((), dtype=torch.int64, device="cpu"),
    on_host=True,
)
