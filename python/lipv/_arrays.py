"""Gets at the memory of NumPy arrays, and makes new ones."""

from collections.abc import Callable, Sequence
from ctypes import addressof, c_char, c_void_p
from typing import Any, NamedTuple, TypeAlias

import numpy
from numpy import ndarray

from ._abi import F16, F32, F64, Error, lipv_batch
from ._generator import draw
from ._pytorch import is_tensor, refuse_generator, rerun, tensor_side

Array: TypeAlias = Any
"""A NumPy array or a PyTorch tensor. An input may also be anything that NumPy can convert."""

Shape: TypeAlias = tuple[int, ...]

TYPES: dict[int, Any] = {F32: numpy.dtype("f4"), F64: numpy.dtype("f8"), F16: numpy.dtype("f2")}
CODES: dict[Any, int] = {dtype: code for code, dtype in TYPES.items()}
_INT64 = numpy.dtype(numpy.int64)

buffer_of: Any = (c_char * 0).from_buffer
"""A pointer to a writable array, in a fifth of the time that `array.ctypes` takes."""


class Form(NamedTuple):
    """How C reads or writes one buffer."""

    shape: Shape
    code: int
    """The element type: F32, F64, F16 or BF16."""
    channels_inmost: bool = False
    """Whether axis 1 varies fastest in memory, as in PyTorch's channels-last memory formats."""


class Memory:
    """What a call needs from an array library on one device. This is NumPy's."""

    on_gpu = False

    def adopt(self, name: str, value: Any) -> Array:
        """Any input as an array of this library whose buffer holds its meaning, or a refusal."""
        if type(value) is ndarray and value.dtype in CODES:
            return value
        if is_tensor(value):
            value = tensor_side().to_numpy(name, value)
        try:
            array = numpy.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"{name} is not an array: {error}") from None
        if array is not value and _hides_elements(value, array.ndim):
            raise Error(
                f"{name} is a masked array, and its masked elements would count: fill them in. "
                "The loss takes a mask of its own."
            )
        if array.dtype.kind not in "biuf":
            if array.dtype.name == "bfloat16":
                return array.astype(numpy.float32)
            found = f"{type(value).__name__} of {array.dtype}"
            raise Error(f"{name} must be a dense array of real numbers, but is a {found}")
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def adopt_each(self, names: Sequence[str], values: Sequence[Any]) -> list[Array]:
        return [x if x is None else self.adopt(names[i], x) for i, x in enumerate(values)]

    def describe(self, arrays: Sequence[Array]) -> Sequence[Any]:
        """Equal descriptions get equal answers from `adopt` and the next five.

        For a value that has yet to be adopted, it may raise any error.
        """
        return [a if a is None else (type(a), a.shape, a.dtype, a.flags.num) for a in arrays]

    def code(self, array: Array, /) -> int:
        """The element type in which to compute. Integers count as doubles."""
        return CODES.get(array.dtype, F64)

    def has_channels_inmost(self, array: Array, /) -> bool:
        return False

    def fits(self, array: Array, form: Form) -> bool:
        is_dense = array.flags.c_contiguous and array.flags.aligned
        return bool(is_dense and array.shape == form.shape and array.dtype == TYPES[form.code])

    def maker(self, form: Form, like: Form | None = None) -> Callable[[Array], Array]:
        """A function that makes empty arrays. It is given one that fits `like`, if that is set."""
        shape, dtype, empty = form.shape, TYPES[form.code], numpy.empty
        return lambda _: empty(shape, dtype)

    def place(self, batch: lipv_batch) -> None:
        """Says on which device, stream and threads a call runs. Here the defaults stand."""

    def address(self, array: Array, /) -> int:
        try:
            return addressof(buffer_of(array))
        except TypeError:
            return int(array.ctypes.data)

    def copy(self, target: Array, source: Array, /) -> Array:
        """Fills and returns `target`, with conversion and broadcasting."""
        target[...] = source
        return target

    def times(self, t: Any) -> tuple[Array, bytes | c_void_p]:
        """Timesteps as 64-bit integers, and a pointer to them."""
        array = whole_numbers("t", t)
        return array, array.tobytes()

    def key(self, generator: object) -> tuple[int, int, int]:
        """Draws from the caller's generator, or from the default one for None."""
        if place := rerun():
            raise refuse_generator(place)
        return draw(generator)

    def writable(self, out: Any) -> Array:
        """Adopts the caller's `out`."""
        if not (isinstance(out, ndarray) and out.flags.writeable and out.dtype.kind == "f"):
            raise Error(
                "out must be a writable NumPy array of floats, since the inputs are NumPy's"
            )
        return out if type(out) is ndarray else self.adopt("out", out)

    def mark_written(self, out: Array) -> None:
        """NumPy keeps no record of writes."""

    def target_for(self, out: Array, form: Form) -> Array:
        """What to compute into: `out` itself if its form allows. `fill` then completes it."""
        target = self.writable(out)
        if target.shape != form.shape:
            raise Error(f"out has shape {tuple(out.shape)}, but the result has shape {form.shape}")
        return target if self.fits(target, form) else self.maker(form)(None)

    def fill(self, out: Array, result: Array) -> Array:
        if result is out:
            self.mark_written(out)
        else:
            self.copy(out, result)
        return out


NUMPY = Memory()


def _hides_elements(value: Any, axes: int) -> bool:
    if isinstance(value, list | tuple):
        return axes > 1 and any(_hides_elements(part, axes - 1) for part in value)
    return isinstance(value, ndarray) and hasattr(value, "mask") and bool(numpy.any(value.mask))


def whole_numbers(name: str, value: Any) -> Array:
    """A NumPy array of 64-bit integers."""
    if type(value) is ndarray and value.dtype == _INT64:
        return value
    array = NUMPY.adopt(name, value)
    if array.dtype.kind in "uf":
        doubles = array.astype(numpy.float64)
        if not numpy.all((doubles == doubles.round()) & (abs(doubles) < 2**63)):
            raise Error(f"{name} must hold whole numbers of at most 63 bits")
    return array.astype(_INT64, copy=False)


def copy_of_times(t: Any) -> Any:
    """An int or a NumPy array, which the caller cannot change."""
    array = whole_numbers("t", t)
    return array.copy() if array.ndim else array.item()


def as_given(result: Array, given: Any) -> Array:
    """A list gives a list, and a number a number."""
    is_plain = type(given) is not type(result) and isinstance(given, (list, tuple, float, int))
    return result.tolist() if is_plain else result


def vector(name: str, values: Any) -> Array:
    array = NUMPY.adopt(name, values)
    if array.ndim != 1:
        raise Error(f"{name} has shape {array.shape}, but must have one axis")
    return array
