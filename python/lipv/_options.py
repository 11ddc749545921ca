"""Checks the options that are not arrays, for the kernel and the plain formulas alike."""

import operator
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from . import _abi
from ._abi import Error

_LARGEST = 3.4028234e38


class StepOptions(NamedTuple):
    prediction: str = "epsilon"
    variance: str = "learned_range"
    clip: float | None = None
    channels_last: bool = False
    threshold: tuple[float, float] | None = None
    guidance_scale: float = 1.0
    temperature: float = 1.0
    sampler: str = "ddpm"
    eta: float = 0.0

    def checked(self) -> "StepOptions":
        """The same options, each in its one spelling and plain type."""
        checked = StepOptions(
            *_checked_network(self),
            None if self.threshold is None else _threshold(self.threshold),
            _finite("guidance_scale", self.guidance_scale, -_LARGEST),
            _finite("temperature", self.temperature),
            choice("sampler", self.sampler, _abi.SAMPLER),
            _finite("eta", self.eta),
        )
        if checked.clip and checked.threshold:
            raise Error("both clip and a threshold are set: choose one")
        if checked.eta and checked.sampler == "ddpm":
            raise Error('eta is set, but the paper\'s sampler has none: use "ddim" or "multistep"')
        return checked

    def adds_noise(self) -> bool:
        """Before the options are checked, this is False only if it is sure."""
        if isinstance(self.temperature, (float, int)) and self.temperature == 0:
            return False
        return self.sampler == "ddpm" or not isinstance(self.eta, (float, int)) or self.eta != 0


class LossOptions(NamedTuple):
    prediction: str
    variance: str
    clip: float | None
    channels_last: bool
    data: str
    objective: str
    vb_weight: float | None

    def checked(self) -> "LossOptions":
        """The same options, each in its one spelling and plain type."""
        checked = LossOptions(
            *_checked_network(self),
            choice("data", self.data, _abi.DATA),
            choice("objective", self.objective, _abi.OBJECTIVE),
            None if self.vb_weight is None else _finite("vb_weight", self.vb_weight),
        )
        if checked.vb_weight is not None and checked.objective != "hybrid":
            raise Error("vb_weight is set, but only the hybrid objective has one")
        return checked


Options: TypeAlias = StepOptions | LossOptions


def _checked_network(options: Options) -> tuple[str, str, float | None, bool]:
    if options.channels_last not in (False, True, None):
        raise Error(f"channels_last is {options.channels_last!r}, but must be True or False")
    return (
        choice("prediction", options.prediction, _abi.PREDICTION),
        choice("variance", options.variance, _abi.VARIANCE),
        positive_or_none("clip", options.clip),
        bool(options.channels_last),
    )


def _threshold(value: Any) -> tuple[float, float]:
    try:
        quantile, most = value
    except (TypeError, ValueError):
        raise Error(f"threshold is {value!r}, but must be (quantile, max)") from None
    quantile = number("the threshold's quantile", quantile)
    if not 0 < quantile <= 1:
        raise Error(f"the threshold's quantile is {quantile}, but must be in (0, 1]")
    most = number("the threshold's max", most)
    if not most >= 1:
        raise Error(f"the threshold's max is {most}, but must be at least 1")
    return quantile, most


def _finite(name: str, value: Any, least: float = 0.0) -> float:
    result = number(name, value)
    if not least <= result <= _LARGEST:
        sign = "" if least else ", and not negative"
        raise Error(f"{name} is {result}, but must be finite as a float{sign}")
    return result


def integer(name: str, value: Any, low: int = 0, high: int = 2**64 - 1) -> int:
    try:
        whole = value if type(value) is int else operator.index(_unmasked(name, value))
    except TypeError:
        if not number(name, value).is_integer():
            raise Error(f"{name} is {value!r}, but must be an integer") from None
        # A float would lose the last digits of a large number.
        text = value.decode() if isinstance(value, bytes) else value
        whole = int(Decimal(text) if isinstance(text, str) else text)
    if not low <= whole <= high:
        raise Error(f"{name} is {whole}, but must be from {low} to {high}")
    return whole


def signed(name: str, value: Any) -> int:
    return integer(name, value, -(2**63), 2**63 - 1)


def number(name: str, value: Any) -> float:
    if type(value) is float or (type(value) is int and abs(value) < 2**53):
        return float(value)
    if getattr(value, "requires_grad", False):
        raise Error(f"{name} requires a gradient, which this call would cut: detach it")
    value = _unmasked(name, value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise Error(f"{name} is {value!r}, but must be a number") from None


def _unmasked(name: str, value: Any) -> Any:
    if getattr(value, "mask", None) is not None and getattr(value, "ndim", 1) == 0 and value.mask:
        raise Error(f"{name} is masked, but must be a number")
    return value


def positive_or_none(name: str, value: Any) -> float | None:
    if value is None or value is False:
        return None
    if not (result := number(name, value)) > 0:
        raise Error(f"{name} is {value!r}, but must be positive or None")
    return result


def choice(name: str, value: Any, constants: Mapping[str, object]) -> str:
    """The key of `constants` that `value` spells."""
    if type(value) is str and value in constants:
        return value
    key = str(value).strip().lower().replace("-", "_").replace(" ", "_")
    if key not in constants:
        raise Error(f"{name} is {value!r}, but must be one of {', '.join(map(repr, constants))}")
    return key
