"""Operators that only programs exported with lipv 0.2.0 name. Each is one of today's calls."""

from typing import Any

import torch

from .. import _call
from .._generator import NO_NOISE
from .._options import StepOptions
from ._dispatch import apply, from_scalars
from ._library import define
from ._noise import generated
from ._operators import chain_of, schema
from ._steps import stacked_coefficients


def _register(call: _call.Call) -> None:
    names = call.inputs[:5]

    def compute(*arguments: Any) -> Any:
        inputs, (t, key, recipe, _, *values) = [*arguments[: len(names)]], arguments[len(names) :]
        chain, options = chain_of(recipe), StepOptions(*values) if values else None
        if key is not None:
            inputs[2] = generated(key, inputs[1], t, chain.training_steps)
        results = apply(
            call, chain, options, t, [*inputs, None][: len(call.inputs)], NO_NOISE, None
        )
        return results[0] if len(results) == 1 else tuple(results)

    define(call.name, schema(names, call.required, len(call.outputs)), compute)


for _each in (
    _call.STEP,
    _call.STEP_WITH_X0,
    _call.POSTERIOR,
    _call.ADD_NOISE,
    _call.PRIOR_BPD,
    _call.VARIANCE,
    _call.LOG_VARIANCE,
):
    _register(_each)
define(
    "normal", schema(["like"], 1, 1), lambda like, t, key, *_: generated(key, like).to(like.dtype)
)
define(
    "at",
    "(Tensor t, str schedule) -> Tensor",
    lambda t, recipe: stacked_coefficients(chain_of(recipe), t),
)
define("copy_key", "(Tensor state) -> Tensor", torch.clone)
define(
    "variance",
    "(Tensor v, Tensor beta_t, Tensor alpha_bar_t, Tensor alpha_bar_prev, bool rounded, "
    "bool channels_inmost) -> Tensor",
    lambda v, beta_t, a, p, rounded, _: from_scalars(v, (beta_t, a, p), rounded, None),
)
