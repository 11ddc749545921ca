"""lipv's own generator, and the key that any generator gives a call."""

import os
from collections.abc import Iterable
from sys import modules
from threading import RLock
from typing import Any

import numpy

from ._abi import Error
from ._key import NO_NOISE, FixedKey, Key
from ._options import integer
from ._uncompiled import uncompiled

_AT_START = bytes(16)


class Generator:
    """A source of noise that gives the same values on every device.

    Each call that draws from it gets fresh noise. A copy or a pickle goes on from the same place.
    A shard of a batch gets the noise of the whole if `first_sample` is its first sample's number.
    """

    _is_compiled = False

    @uncompiled
    def __init__(self, seed: int, first_sample: int = 0) -> None:
        self._start((integer("seed", seed), 0, integer("first_sample", first_sample)))

    def _start(self, words: Iterable[int]) -> None:
        self._key = Key("Q", words)
        self._key.lock = RLock()
        # The same memory, in a form that compiled code can read and advance.
        self._state = numpy.frombuffer(self._key, numpy.int64)

    def __getstate__(self) -> dict[str, Any]:
        others = {name: value for name, value in vars(self).items() if name != "_state"}
        return {**others, "_key": tuple(self._key)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(state["_key"])

    def __repr__(self) -> str:
        seed, draws, first_sample = self._key
        return f"<lipv.Generator of seed {seed} from sample {first_sample}, after {draws} draws>"


def key_of(generator: object) -> Key:
    """The key for one call. With no generator it is a fresh one."""
    if isinstance(generator, Key):
        return generator
    if isinstance(generator, FixedKey):
        return Key("Q", generator)
    if generator is None:
        return Key("Q", os.urandom(8) + _AT_START)
    if isinstance(generator, Generator):
        return generator._key
    if isinstance(generator, numpy.random.Generator | numpy.random.RandomState):
        return Key("Q", generator.bytes(8) + _AT_START)
    if is_generator(generator):
        from ._torch_key import key_from

        return key_from(generator)  # type: ignore[arg-type]
    raise Error(
        f"generator is {generator!r}, but must be one generator of lipv, NumPy or PyTorch. "
        "For a seed, make lipv.Generator(seed) once, before the loop."
    )


def is_generator(value: object) -> bool:
    torch = modules.get("torch")
    if isinstance(value, Generator) or (torch is not None and isinstance(value, torch.Generator)):
        return True
    return isinstance(value, (numpy.random.Generator, numpy.random.RandomState))


def step_generator(generator: object, noise: object, temperature: object) -> object:
    """What a step draws from."""
    if generator is None:
        is_cold = type(temperature) in (int, float) and temperature == 0
        return NO_NOISE if noise is not None or is_cold else None
    if noise is not None:
        raise Error("both noise and generator are set: choose one")
    return generator
