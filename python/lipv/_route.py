"""Sends a call to NumPy's side or PyTorch's. Only a caller's tensor makes lipv load the latter."""

from collections.abc import Sequence
from functools import cache
from sys import modules
from types import ModuleType
from typing import Any

from numpy import ndarray

from ._arrays import NUMPY
from ._calls import Call
from ._chain import Chain
from ._key import NO_NOISE
from ._memory import Array
from ._options import Options
from ._run import run


def route(
    call: Call,
    chain: Chain | None,
    options: Options | None,
    t: Any,
    inputs: Sequence[Array],
    generator: object = NO_NOISE,
    out: Array | None = None,
) -> Sequence[Array]:
    first = inputs[0]
    second = inputs[1] if call.required > 1 else first
    if type(first) is not ndarray or type(second) is not ndarray:
        torch = modules.get("torch")
        if torch and (isinstance(first, torch.Tensor) or isinstance(second, torch.Tensor)):
            side = _load() if torch.compiler.is_dynamo_compiling() else _load_once()
            results: Sequence[Array] = side.apply(call, chain, options, t, inputs, generator, out)
            return results
    return run(NUMPY, call, chain, options, t, inputs, generator, out)


def pytorch() -> ModuleType:
    """Dynamo executes an import that it traces, so this registers the operators in time."""
    torch = modules.get("torch")
    return _load() if torch is None or torch.compiler.is_dynamo_compiling() else _load_once()


def _load() -> ModuleType:
    from . import _dispatch

    return _dispatch


_load_once = cache(_load)
