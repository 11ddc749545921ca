"""What torch.compile sees in place of _dispatch.py. Only code that is being compiled imports it.

Dynamo checks, at every call, each function and option that it has read. For the whole of a step
that takes longer than a small network. So it reads only this file, and the next stage of the
compiler traces the formulas, as an export does.
"""

from collections.abc import Sequence
from functools import wraps
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor

from .. import _call
from .._abi import Error
from .._call import Call
from .._chain import Chain
from .._generator import NO_NOISE
from .._options import LossOptions, StepOptions
from .._pytorch import Function, constant, is_recording
from . import _dispatch, _steps
from ._dispatch import by_formulas
from ._noise import key_tensor, unless_global
from ._operators import chain_of
from ._steps import for_each_sample
from ._tensors import ORDINARY, has_kernels, is_plain, is_transformed, key_from, to_numpy

__all__ = ["for_each_sample", "key_from", "to_numpy"]

_CALLS = {call.name: call for call in vars(_call).values() if isinstance(call, Call)}


class _Refusal(Error, NotImplementedError):
    """Dynamo would wrap any other error in its own. At this one it leaves the call to Python."""


def _opaque(function: Function) -> Function:
    @wraps(function)
    def wrapper(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Error as error:
            raise _Refusal(*error.args) from None

    return cast(Function, torch.compiler.allow_in_graph(wrapper))  # type: ignore[no-untyped-call]


def _as_input(table: Any) -> Tensor | None:
    with torch.inference_mode(False):
        return torch.from_numpy(table) if is_plain() else None


# From now on a schedule's table is an input on the CPU, so a new schedule needs no compiling.
Chain.to_tensor = _as_input


def _packed(chain: Chain, like: Any) -> Any:
    """A graph takes only tensors and constants."""
    if chain.tensor is None or not (isinstance(like, Tensor) and like.is_cpu):
        return chain.recipe
    return chain.tensor, chain.has_fit


def _unpacked(schedule: Any, t: Any) -> tuple[Any, Any]:
    if isinstance(schedule, str):
        return chain_of(schedule), _steps.own_times(t)
    table, has_fit = schedule
    chain = SimpleNamespace(table=table, training_steps=table.shape[1] - 1, has_fit=has_fit)
    return chain, own_times(t)


def apply(
    call: Call, chain: Chain, options: Any, t: Any, inputs: Sequence[Any], generator: Any, out: Any
) -> Sequence[Tensor]:
    keeps_operator = False
    if call.options is LossOptions:
        schedule, keeps_operator = chain.recipe, _is_only_compiled() and _suit_the_kernel(inputs)
    else:
        schedule = chain.recipe if call is _call.PRIOR_BPD else _packed(chain, inputs[0])
    key = False if generator is NO_NOISE else _key(generator, *inputs[:2])
    values = options and (*options,)
    results = _apply(call.name, schedule, values, t, inputs, key, keeps_operator)
    return results if out is None else [_dispatch.fill(out, results[0]), *results[1:]]


def _key(generator: Any, output: Any, x: Any) -> Tensor | None:
    if generator is None:
        return None
    device = (x if isinstance(x, Tensor) else output).device
    return None if unless_global(generator, device) is None else key_tensor(generator, device)


@_opaque
def _apply(
    name: str, schedule: Any, values: Any, t: Any, inputs: Any, key: Any, keeps_operator: bool
) -> Any:
    call, (chain, t) = _CALLS[name], _unpacked(schedule, t)
    options, factors = call.options and call.options(*values), None
    if isinstance(options, StepOptions):
        options, factors = _dispatch.split_factors(options)
    t, key = chain.kept[0] if call is _call.PRIOR_BPD else t, NO_NOISE if key is False else key
    results = by_formulas(call, chain, options, factors, t, inputs, key, False, keeps_operator)
    return tuple(results)


@constant
def _is_only_compiled() -> bool:
    return not (is_transformed() or is_recording())


def _suit_the_kernel(inputs: Sequence[Any]) -> bool:
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    return not getattr(inputs[3], "requires_grad", False) and all(
        type(each) in ORDINARY and has_kernels(each.device, each.dtype) for each in tensors
    )


@_opaque
def own_times(t: Any) -> Any:
    """Always a tensor."""
    if isinstance(t, (int, torch.SymInt)):
        return torch.full((), t, dtype=torch.int64, device="cpu")
    return t.clone() if isinstance(t, Tensor) else torch.tensor(t, device="cpu")


def made_in(known: Any) -> Any:
    """The History keeps this result, so the compiler drops it only if the History stays inside."""
    return torch.ops.lipv.made_in(
        known if known is None or isinstance(known, Tensor) else own_times(known)
    )


def where_above(chain: Chain, t: Tensor, last: Any, x0: Tensor) -> Any:
    return _where_above(_packed(chain, x0), t, last, x0)


@_opaque
def _where_above(schedule: Any, t: Tensor, last: Any, x0: Tensor) -> Tensor:
    return _steps.where_above(_unpacked(schedule, t)[0], t, own_times(last), x0)


def coefficients(chain: Chain, t: Tensor) -> Any:
    return _coefficients(chain.recipe, t).unbind()


@_opaque
def _coefficients(recipe: str, t: Tensor) -> Tensor:
    return _steps.stacked_coefficients(chain_of(recipe), t)


def normal(shape: Sequence[int], generator: Any, dtype: Any, device: Any) -> Any:
    return _normal(shape, _key(generator, None, torch.empty(0, device=device)), dtype, device)


_normal, from_scalars = _opaque(_dispatch.normal), _opaque(_dispatch.from_scalars)
