"""The three numbers that settle a call's generated noise."""

from array import array as Words
from contextlib import nullcontext
from threading import RLock
from typing import NamedTuple

NO_NOISE = Ellipsis
"""In place of a generator, where None would mean the default one."""


class FixedKey(NamedTuple):
    """The state of a generator, for noise that is meant to come out the same each time."""

    seed: int
    draws: int
    first_sample: int


class Key(Words):  # type: ignore[type-arg]
    """A lipv_generator, as Key("Q", (seed, draws, first_sample))."""

    lock: "RLock | None" = None
    """A call holds it if the key is shared, so that two threads never get the same draw."""

    def draw(self) -> FixedKey:
        """Advances, and returns the state from before."""
        with self.lock or nullcontext():
            state = FixedKey(*self)
            self[1] += 1
        return state
