"""Checks the options that are not arrays. ctypes itself would wrap a number that is too large."""

import operator
from typing import Any

from ._abi import ZERO, Error


def integer(name: str, value: Any, low: int = 0, high: int = 2**64 - 1) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        if not number(name, value).is_integer():
            raise Error(f"{name} is {value!r}, but must be an integer") from None
        whole = int(float(value))
    if not low <= whole <= high:
        raise Error(f"{name} is {whole}, but must be from {low} to {high}")
    return whole


def signed(name: str, value: Any) -> int:
    return integer(name, value, -(2**63), 2**63 - 1)


def number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if getattr(value, "requires_grad", False):
        raise Error(f"{name} requires a gradient, which this call would cut: detach it")
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise Error(f"{name} is {value!r}, but must be a number") from None


def explicit(name: str, value: Any) -> float:
    """A number for a field in which 0 would mean the default."""
    return number(name, value) or ZERO


def positive_or_none(name: str, value: Any) -> float:
    """A number for a field in which 0 means that there is none."""
    if value is None or value is False:
        return 0.0
    if not (result := number(name, value)) > 0:
        raise Error(f"{name} is {value!r}, but must be positive or None")
    return result


def choice(name: str, value: Any, constants: dict[str, int]) -> int:
    if type(value) is str and value in constants:
        return constants[value]
    constant = constants.get(str(value).strip().lower().replace("-", "_").replace(" ", "_"))
    if constant is None:
        raise Error(f"{name} is {value!r}, but must be one of {', '.join(map(repr, constants))}")
    return constant
