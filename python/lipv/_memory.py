"""What a call needs from an array library."""

from collections.abc import Callable, Hashable, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple, Protocol, TypeAlias

from ._abi import lipv_batch

Array: TypeAlias = Any
"""A NumPy array or a PyTorch tensor. An input may also be anything that NumPy can convert."""

Shape: TypeAlias = tuple[int, ...]


class Form(NamedTuple):
    """How C reads or writes one buffer."""

    shape: Shape
    code: int
    """The element type: F32, F64, F16 or BF16."""
    channels_inmost: bool = False
    """Whether axis 1 varies fastest in memory, as in PyTorch's channels-last memory formats."""


class Times(NamedTuple):
    """Timesteps as 64-bit integers."""

    shape: Shape
    pointer: bytes | c_void_p
    owner: Array = None


class Memory(Protocol):
    """The arrays of one library on one device."""

    on_gpu: bool

    def adopt(self, name: str, value: Any) -> Array:
        """Any input as an array of this library whose buffer holds its meaning, or a refusal."""

    def describe(self, names: Sequence[str], arrays: list[Array]) -> list[Hashable]:
        """Adopts `arrays` in place. Equal descriptions get equal answers from the next five."""

    def code(self, array: Array) -> int:
        """The element type in which to compute. Integers count as doubles."""

    def has_channels_inmost(self, array: Array) -> bool: ...

    def fits(self, array: Array, form: Form) -> bool: ...

    def maker(self, form: Form) -> Callable[[], Array]:
        """A function that makes empty arrays."""

    def place(self, batch: lipv_batch) -> None:
        """Says on which device, stream and threads a call runs."""

    def address(self, array: Array) -> int: ...

    def copy(self, target: Array, source: Array) -> Array:
        """Fills and returns `target`, with conversion and broadcasting."""

    def times(self, t: Any) -> Times: ...

    def writable(self, out: Any) -> Array:
        """Adopts the caller's `out`."""

    def mark_written(self, out: Array) -> None: ...
