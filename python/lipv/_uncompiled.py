"""Keeps torch.compile out of code that it would rewrite in its own version of NumPy."""

from collections.abc import Callable
from functools import wraps
from sys import modules
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """torch.compiler.disable, without importing PyTorch."""
    disabled: list[Function] = []

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in modules:
            return function(*args, **kwargs)
        if not disabled:
            disabled.append(modules["torch"].compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return cast(Function, wrapper)
