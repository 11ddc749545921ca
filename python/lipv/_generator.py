"""lipv's own generator, and the key that any generator gives a call."""

import os
from itertools import count
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ._abi import Error
from ._options import integer
from ._pytorch import imported, tensor_side, uncompiled

NO_NOISE = Ellipsis
"""In place of a generator, where None would mean the default one."""

GENERATORS: "WeakValueDictionary[int, Generator]" = WeakValueDictionary()
"""By their numbers, which are all that compiled code can hold of them."""

# The compiler would treat 0 and 1 as special cases.
_numbers = count(2)
_counting = Lock()


def _forget_the_parent_s_threads() -> None:
    global _counting
    _counting = Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent_s_threads)


class Key(NamedTuple):
    """A lipv_generator: the three numbers that settle one call's noise."""

    seed: int
    draws: int = 0
    first_sample: int = 0


class Generator:
    """A source of noise that gives the same values on every device.

    Each call that draws from it gets fresh noise. A copy or a pickle goes on from the same place.
    A shard of a batch gets the noise of the whole if `first_sample` is its place on x's first axis.
    """

    @uncompiled
    def __init__(self, seed: int, first_sample: int = 0) -> None:
        self._start(integer("seed", seed), 0, integer("first_sample", first_sample))

    def _start(self, seed: int, draws: int, first_sample: int) -> None:
        self._key, self._number = (seed, draws, first_sample), next(_numbers)
        GENERATORS[self._number] = self

    def _draw(self) -> tuple[int, int, int]:
        with _counting:
            seed, draws, first_sample = key = self._key
            self._key = seed, (draws + 1) % 2**64, first_sample
        return key

    def _put_back(self, key: tuple[int, int, int]) -> None:
        """Undoes the draw of a refused call, unless another thread has drawn since."""
        with _counting:
            if self._key[1] == key[1] + 1:
                self._key = key

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_number"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(*state["_key"])

    def __repr__(self) -> str:
        seed, draws, first_sample = self._key
        return f"<lipv.Generator of seed {seed} from sample {first_sample}, after {draws} draws>"


def draw(generator: Any) -> tuple[int, int, int]:
    """The key for one call. With no generator it is a fresh one."""
    if isinstance(generator, Generator):
        return generator._draw()
    if generator is None:
        return Key(int.from_bytes(os.urandom(8), "little"))
    if not is_generator(generator):
        raise Error(
            f"generator is {generator!r}, but must be one generator of lipv, NumPy or PyTorch. "
            "For a seed, make lipv.Generator(seed) once, before the loop."
        )
    if hasattr(generator, "bytes"):
        return Key(int.from_bytes(generator.bytes(8), "little"))
    key: Key = tensor_side().key_from(generator)
    return key


def is_generator(value: object) -> bool:
    # NumPy loads its random module when it is first named, and a call must not set off an import.
    random, torch = imported("numpy.random"), imported("torch")
    return bool(
        isinstance(value, Generator)
        or (torch and isinstance(value, torch.Generator))
        or (random and isinstance(value, (random.Generator, random.RandomState)))
    )
