"""Making schedules, and reading their tables."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import byref, c_void_p, sizeof
from typing import Any, NamedTuple, TypeVar

import numpy
from numpy.typing import NDArray

from . import _abi
from ._abi import F64, Error, check, library
from ._arrays import NUMPY, Array
from ._batch import timesteps as as_timesteps
from ._options import choice, integer, number, positive_or_none, signed

Self = TypeVar("Self", bound="Chain")


class Coefficients(NamedTuple):
    """The numbers of one step. The posterior mean is mean_x0 * x0 + mean_x * x."""

    beta: float
    alpha_bar: float
    alpha_bar_prev: float
    beta_tilde: float
    mean_x0: float
    mean_x: float
    min_log_variance: float
    gap: float


class _Handle(c_void_p):
    def __del__(self, free: Any = library.lipv_schedule_free) -> None:
        free(self)


def _vector(name: str, values: Array) -> Array:
    array = NUMPY.adopt(name, values)
    if array.ndim != 1:
        raise Error(f"{name} has shape {array.shape}, but must have one axis")
    return array


class Chain:
    """The part of `Schedule` that owns the C handle. It never changes."""

    def __init__(self, betas: Array) -> None:
        """The caller's betas, each in (0, 1]. Only the last may be 1."""
        array = numpy.array(NUMPY.dense(_vector("betas", betas), F64))
        self._create((type(self), array), "from_betas", NUMPY.address(array), len(array))

    def _create(self: Self, recipe: tuple[Any, ...], function: str, *arguments: Any) -> Self:
        handle = _Handle()
        check(getattr(library, f"lipv_schedule_{function}")(*arguments, byref(handle)))
        self._handle, self._recipe = handle, recipe
        return self

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """A copy or a pickle repeats the public call that made this one."""
        return self._recipe[0], self._recipe[1:]

    @classmethod
    def _named(cls: type[Self], kind: str, *arguments: float) -> Self:
        recipe = getattr(cls, kind), *(argument or None for argument in arguments)
        return cls.__new__(cls)._create(recipe, kind, *arguments)

    def _derived(self: Self, recipe: tuple[Any, ...], function: str, *arguments: Any) -> Self:
        return self.__new__(type(self))._create(recipe, function, self._handle, *arguments)

    @classmethod
    def linear(
        cls: type[Self], T: int, beta_start: float | None = None, beta_end: float | None = None
    ) -> Self:
        """Evenly spaced betas. The ends default to 1e-4 and 0.02, each times 1000 / T."""
        start, end = map(positive_or_none, ("beta_start", "beta_end"), (beta_start, beta_end))
        return cls._named("linear", integer("T", T), start, end)

    @classmethod
    def scaled_linear(cls: type[Self], T: int, beta_start: float, beta_end: float) -> Self:
        """Betas whose square roots are evenly spaced."""
        start, end = number("beta_start", beta_start), number("beta_end", beta_end)
        return cls._named("scaled_linear", integer("T", T), start, end)

    @classmethod
    def sigmoid(cls: type[Self], T: int, beta_start: float, beta_end: float) -> Self:
        """Betas that follow a sigmoid over [-6, 6]."""
        start, end = number("beta_start", beta_start), number("beta_end", beta_end)
        return cls._named("sigmoid", integer("T", T), start, end)

    @classmethod
    def cosine(cls: type[Self], T: int) -> Self:
        """The cosine schedule of Improved DDPM."""
        return cls._named("cosine", integer("T", T))

    def with_zero_terminal_snr(self: Self) -> Self:
        """The same timesteps, rescaled so that the last training step has no signal."""
        return self._derived((self.with_zero_terminal_snr,), "with_zero_terminal_snr")

    def respace(
        self: Self, steps: int | str | Array, spacing: str = "openai", offset: int = 0
    ) -> Self:
        """A shorter chain through the same training steps.

        `steps` is a count, or OpenAI's notation: "ddim25", or a count for each section as in
        "10,15,20" or [10, 15, 20]. A single count may take a `spacing` of "ddim", "leading" (with
        an `offset`), "trailing" or "linspace".
        """
        constant, offset = choice("spacing", spacing, _abi.SPACING), signed("offset", offset)
        if not isinstance(steps, str):
            counts = NUMPY.adopt("steps", steps).ravel().tolist()
            steps = ",".join(str(integer("steps", count)) for count in counts)
        recipe = self.respace, steps, spacing, offset
        if constant or offset:
            return self._derived(recipe, "respace_n", integer("steps", steps), constant, offset)
        return self._derived(recipe, "respace", steps.replace("\0", "\\0").encode(errors="replace"))

    def keep(self: Self, timesteps: Array) -> Self:
        """A chain of these training timesteps, in any order."""
        listed = sorted(timesteps) if isinstance(timesteps, set | frozenset) else timesteps
        kept = as_timesteps("timesteps", _vector("timesteps", listed))
        return self._derived((self.keep, kept), "keep", NUMPY.address(kept), len(kept))

    def __len__(self) -> int:
        return int(library.lipv_schedule_length(self._handle))

    @property
    def timesteps(self) -> NDArray[numpy.int64]:
        """The training timesteps that the chain keeps, in sampling order: from high to low."""
        result = numpy.empty(len(self), numpy.int64)
        check(library.lipv_schedule_timesteps(self._handle, NUMPY.address(result), len(result)))
        return result

    def at(self, t: int) -> Coefficients:
        step = _abi.lipv_coefficients(sizeof(_abi.lipv_coefficients))
        check(library.lipv_schedule_at(self._handle, signed("t", t), byref(step)))
        return Coefficients(*(getattr(step, name) for name in Coefficients._fields))

    def __repr__(self) -> str:
        kept = self.timesteps
        return f"<lipv.Schedule of {len(kept)} steps, from t = {kept[0]} to {kept[-1]}>"
