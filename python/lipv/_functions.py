"""The calls that need no schedule."""

from collections.abc import Sequence
from sys import modules
from typing import Any

import numpy

from ._abi import Error, check, library
from ._arrays import CODES, NUMPY, as_given, is_tensor
from ._calls import NORMAL
from ._generator import FixedKey, is_generator
from ._memory import Array
from ._options import integer
from ._route import pytorch, route
from ._scalars import run_scalars


def learned_variance(v: Array, beta_t: float, alpha_bar_t: float, alpha_bar_prev: float) -> Array:
    """The variance in doubles, rounded to 6 decimals with the bits that `round` would give."""
    return _from_scalars(v, (beta_t, alpha_bar_t, alpha_bar_prev), True, None)


def variance(
    v: Array, beta_t: float, alpha_bar_t: float, alpha_bar_prev: float, out: Array | None = None
) -> Array:
    """The variance at full precision, in the type of `v`. `out` may be `v`."""
    return _from_scalars(v, (beta_t, alpha_bar_t, alpha_bar_prev), False, out)


def _from_scalars(v: Array, scalars: Sequence[float], rounded: bool, out: Array | None) -> Array:
    if is_tensor(v) or is_tensor(out):
        return pytorch().from_scalars(v, scalars, rounded, out)
    result = run_scalars(NUMPY, v, scalars, rounded, out)
    return result if out is not None else as_given(result, v)


def normal(
    shape: int | Sequence[int],
    seed: object,
    dtype: Any = numpy.float32,
    first_sample: int = 0,
    *,
    device: Any = None,
) -> Array:
    """Standard normal noise for x_T, from an integer or a generator of lipv, NumPy or PyTorch.

    The first axis counts samples, from `first_sample` on. A PyTorch `dtype` or a `device` gives a
    tensor. One seed gives one noise on every device.
    """
    if not isinstance(shape, (tuple, list)):
        shape = [shape] if type(shape) is int else NUMPY.adopt("shape", shape).ravel().tolist()
    sizes = tuple([integer("a length in shape", length, 0, 2**63 - 1) for length in shape])
    first_sample = integer("first_sample", first_sample)
    if type(seed) is int or not is_generator(seed):
        seed = FixedKey(integer("seed", seed), 0, first_sample)
    elif first_sample:
        raise Error("first_sample goes with a seed: give it to lipv.Generator(seed, first_sample)")

    torch = modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        like = pytorch().empty(sizes, dtype, device)
    elif device is not None:
        like = pytorch().empty(sizes, _float_type(dtype).name, device)
    else:
        like = _empty(sizes, _float_type(dtype))
    return route(NORMAL, None, None, 0, (like,), seed, like)[0]


def _float_type(dtype: Any) -> Any:
    try:
        if (known := numpy.dtype(dtype)) in CODES:
            return known
    except TypeError:
        pass
    raise Error(f"dtype is {dtype}, but must be float16, float32, float64 or torch.bfloat16")


def _empty(shape: tuple[int, ...], dtype: Any) -> Array:
    try:
        return numpy.empty(shape, dtype)
    except ValueError as error:
        raise Error(f"shape is {shape}: {error}") from None


def set_num_threads(n: int) -> None:
    """Sets the most threads that a call may use. 0 restores the default."""
    check(library.lipv_set_num_threads(integer("n", n, 0, 2**31 - 1)))


def num_threads() -> int:
    """The most threads that a call may use."""
    return int(library.lipv_num_threads())
