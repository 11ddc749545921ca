"""Owns a C schedule, and knows how to make it again."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from ctypes import byref, c_int64, c_void_p, sizeof
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import numpy
from numpy.typing import NDArray

from . import _abi
from ._abi import Error, check, library
from ._arrays import Array
from ._options import signed
from ._pytorch import constant


class Coefficients(NamedTuple):
    """The numbers of a step, or arrays of them. The posterior mean is mean_x0 * x0 + mean_x * x."""

    beta: float | Array
    alpha_bar: float | Array
    alpha_bar_prev: float | Array
    beta_tilde: float | Array
    mean_x0: float | Array
    mean_x: float | Array
    min_log_variance: float | Array
    gap: float | Array


_STEP_SIZE = sizeof(_abi.lipv_coefficients)
_read_step = attrgetter(*Coefficients._fields)


class _Handle(c_void_p):
    def __del__(self, free: Any = library.lipv_schedule_free) -> None:
        free(self)


def _create(function: str, *arguments: object) -> _Handle:
    handle = _Handle()
    check(getattr(library, f"lipv_schedule_{function}")(*arguments, byref(handle)))
    return handle


def _encode(array: Array, dtype: str) -> str:
    return b64encode(array.astype(dtype).tobytes()).decode()


def _decode(text: str, dtype: str) -> Array:
    return numpy.frombuffer(b64decode(text), dtype)


class Chain:
    """It never changes.

    Its recipe names the constructors that make it, with their arguments, as in
    "cosine 1000;with_zero_terminal_snr;keep AAAAAOcDAAA=". Pickles and exported PyTorch programs
    store that text, so `from_recipe` must always read what any release wrote.
    """

    to_tensor: ClassVar[Callable[[Array], Array] | None] = None
    """Set once torch.compile has needed a table. It can only take one that exists as an input."""

    def __init__(self, handle: _Handle, recipe: str, training_steps: int) -> None:
        self.handle, self.recipe, self.training_steps = handle, recipe, training_steps
        self.length: int = library.lipv_schedule_length(handle)
        self.has_fit = ";fit " in recipe.rpartition(";with_zero_terminal_snr")[2]
        self.tensor = Chain.to_tensor(self.table) if Chain.to_tensor else None
        self.cache: dict[object, Any] = {}
        """The plain formulas keep their steps here, and their table for each device."""

    @staticmethod
    def named(kind: str, steps: int, *ends: float) -> "Chain":
        return Chain(_create(kind, steps, *ends), " ".join(map(str, (kind, steps, *ends))), steps)

    @staticmethod
    def from_betas(betas: Array) -> "Chain":
        handle = _create("from_betas", betas.astype(numpy.float64).tobytes(), len(betas))
        return Chain(handle, f"from_betas {_encode(betas, '<f8')}", len(betas))

    def with_zero_terminal_snr(self) -> "Chain":
        function = "with_zero_terminal_snr"
        return Chain(
            _create(function, self.handle), f"{self.recipe};{function}", self.training_steps
        )

    def keep(self, timesteps: Array) -> "Chain":
        return self.respaced("keep", timesteps.astype(numpy.int64).tobytes(), len(timesteps))

    def respaced(self, function: str, *arguments: object) -> "Chain":
        """Each respacing chooses among all the training steps, so only the last is recorded."""
        handle = _create(function, self.handle, *arguments)
        return self._replacing(handle, "keep", _encode(_timesteps(handle), "<u4"))

    def fit(self, timesteps: Array, errors: Array) -> "Chain":
        if len(timesteps) != len(errors):
            raise Error(f"there are {len(timesteps)} timesteps, but {len(errors)} errors")
        arrays = timesteps.astype(numpy.int64).tobytes(), errors.astype(numpy.float64).tobytes()
        handle = _create("fit", self.handle, *arrays, len(errors))
        texts = _encode(timesteps, "<u4"), _encode(errors, "<f8")
        return self._replacing(handle, "fit", *texts)

    def _replacing(self, handle: _Handle, kind: str, *arguments: str) -> "Chain":
        parts = [part for part in self.recipe.split(";") if not part.startswith(f"{kind} ")]
        return Chain(handle, ";".join([*parts, " ".join((kind, *arguments))]), self.training_steps)

    def timesteps(self) -> NDArray[numpy.int64]:
        return _timesteps(self.handle)

    @constant
    def from_timestep(self, start: object) -> list[int]:
        """The timesteps from `start` down, or all of them for None."""
        if start is None:
            return self.kept[:]
        self.at(first := signed("start", start))
        return self.kept[self.kept.index(first) :]

    def at(self, t: int) -> Coefficients:
        step = _abi.lipv_coefficients(_STEP_SIZE)
        check(library.lipv_schedule_at(self.handle, t, byref(step)))
        return Coefficients._make(_read_step(step))

    @cached_property
    def kept(self) -> list[int]:
        return list(self.timesteps().tolist())

    @cached_property
    def above(self) -> dict[int, int]:
        """The next higher timestep of each but the highest."""
        return dict(zip(self.kept[1:], self.kept, strict=False))

    @cached_property
    def least_signal(self) -> float:
        return float(self.at(self.kept[0]).alpha_bar ** 0.5)

    @cached_property
    def table(self) -> NDArray[numpy.float64]:
        """The columns of lipv_schedule_table and then the next higher timestep, indexed by t.

        Timesteps outside the chain have NaN, and so has one more place at the end.
        """
        kept, rows = self.timesteps(), numpy.empty((self.length, _abi.TABLE_COLUMNS))
        check(library.lipv_schedule_table(self.handle, rows.ctypes.data, self.length))
        table = numpy.full((_abi.TABLE_COLUMNS + 1, self.training_steps + 1), numpy.nan)
        table[:-1, kept], table[-1, kept[1:]] = rows.T, kept[:-1]
        return table

    def rows(self, t: Array) -> Array:
        """The table at these timesteps, which must all be in the chain."""
        for outside in set(t.ravel().tolist()).difference(self.above):
            self.at(outside)
        return self.table.take(t, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_recipe, (self.recipe,)

    def __deepcopy__(self, memo: object) -> "Chain":
        return self


def _timesteps(handle: _Handle) -> NDArray[numpy.int64]:
    kept = (c_int64 * library.lipv_schedule_length(handle))()
    check(library.lipv_schedule_timesteps(handle, kept, len(kept)))
    return numpy.frombuffer(kept, numpy.int64)


def from_recipe(recipe: str) -> Chain:
    chain = None
    for part in recipe.split(";"):
        match part.split(), chain:
            case ["from_betas", betas], None:
                chain = Chain.from_betas(_decode(betas, "<f8"))
            case ["cosine", steps], None:
                chain = Chain.named("cosine", int(steps))
            case ["linear", steps, start, end], None:
                scale, ends = 1000 / int(steps), (float(start), float(end))
                # Stored recipes may leave one end to its default without the other.
                if any(ends):
                    ends = ends[0] or 1e-4 * scale, ends[1] or 0.02 * scale
                chain = Chain.named("linear", int(steps), *ends)
            case ["scaled_linear" | "sigmoid" as kind, steps, start, end], None:
                chain = Chain.named(kind, int(steps), float(start), float(end))
            case ["with_zero_terminal_snr"], Chain() as earlier:
                chain = earlier.with_zero_terminal_snr()
            case ["keep", timesteps], Chain() as earlier:
                chain = earlier.keep(_decode(timesteps, "<u4"))
            case ["fit", timesteps, errors], Chain() as earlier:
                chain = earlier.fit(_decode(timesteps, "<u4"), _decode(errors, "<f8"))
            case _:
                raise Error(f"this version of lipv cannot make a schedule from {part[:40]!r}")
    assert chain is not None
    return chain
