"""Gets at the memory of NumPy arrays, and makes new ones."""

from collections.abc import Callable, Hashable, Sequence
from ctypes import POINTER, c_uint64, cast
from functools import partial
from sys import modules
from typing import Any

import numpy
from numpy import ndarray

from ._abi import F16, F32, F64, Error, lipv_batch
from ._memory import Array, Form, Times

TYPES: dict[int, Any] = {F32: numpy.dtype("f4"), F64: numpy.dtype("f8"), F16: numpy.dtype("f2")}
CODES: dict[Any, int] = {dtype: code for code, dtype in TYPES.items()}

# NumPy's C ABI puts an array's address straight after its object header, where PyArray_DATA reads
# it. Indexed by an object's place in 8-byte words, this gives the same as array.ctypes.data in a
# tenth of the time.
_DATA_FIELDS = cast(object.__basicsize__, POINTER(c_uint64))


def is_tensor(value: object) -> bool:
    torch = modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


class NumPyMemory:
    """The `Memory` of NumPy."""

    on_gpu = False

    def adopt(self, name: str, value: Any) -> Array:
        if type(value) is ndarray and value.dtype in CODES:
            return value
        if is_tensor(value):
            from ._storage import to_numpy

            value = to_numpy(name, value)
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

    def describe(self, names: Sequence[str], arrays: list[Array]) -> list[Hashable]:
        description: list[Hashable] = []
        for array in arrays:
            if array is None:
                description.append(None)
                continue
            if type(array) is not ndarray or (dtype := array.dtype) not in CODES:
                index = len(description)
                array = arrays[index] = self.adopt(names[index], array)
                dtype = array.dtype
            description.append((array.shape, dtype, array.flags.num))
        return description

    def code(self, array: Array) -> int:
        return CODES.get(array.dtype, F64)

    def has_channels_inmost(self, array: Array) -> bool:
        return False

    def fits(self, array: Array, form: Form) -> bool:
        is_dense = array.flags.c_contiguous and array.flags.aligned
        return bool(is_dense and array.shape == form.shape and array.dtype == TYPES[form.code])

    def maker(self, form: Form) -> Callable[[], Array]:
        return partial(numpy.empty, form.shape, TYPES[form.code])

    def place(self, batch: lipv_batch) -> None:
        """The defaults stand: the CPU, and lipv's own threads."""

    def address(self, array: Array) -> int:
        return _DATA_FIELDS[id(array) >> 3]  # type: ignore[no-any-return]

    def copy(self, target: Array, source: Array) -> Array:
        target[...] = source
        return target

    def times(self, t: Any) -> Times:
        array = whole_numbers("t", t)
        return Times(array.shape, array.tobytes())

    def writable(self, out: Any) -> Array:
        if not (isinstance(out, ndarray) and out.flags.writeable and out.dtype.kind == "f"):
            raise Error(
                "out must be a writable NumPy array of floats, since the inputs are NumPy's"
            )
        return out if type(out) is ndarray else self.adopt("out", out)

    def mark_written(self, out: Array) -> None:
        """NumPy keeps no record of writes."""


NUMPY = NumPyMemory()
_INT64 = numpy.dtype(numpy.int64)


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


def as_given(result: Array, given: Any) -> Array:
    """A list gives a list, and a number a number."""
    is_plain = type(given) is not type(result) and isinstance(given, (list, tuple, float, int))
    return result.tolist() if is_plain else result


def vector(name: str, values: Any) -> Array:
    array = NUMPY.adopt(name, values)
    if array.ndim != 1:
        raise Error(f"{name} has shape {array.shape}, but must have one axis")
    return array
