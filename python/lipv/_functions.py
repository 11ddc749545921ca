"""The calls that need no schedule."""

import math
import sys
from collections.abc import Sequence
from ctypes import byref
from typing import Any

import numpy

from . import _abi
from ._abi import F32, F64, Error, check, library
from ._arrays import NUMPY, Array, NumPy, as_given, kind_of, output, pytorch_on
from ._batch import Batch
from ._options import integer, number


def learned_variance(v: Array, beta_t: float, alpha_bar_t: float, alpha_bar_prev: float) -> Array:
    """The variance in doubles, rounded to 6 decimals with the bits that `round` would give."""
    return _from_scalars(v, beta_t, alpha_bar_t, alpha_bar_prev, None, rounded=True)


def variance(
    v: Array, beta_t: float, alpha_bar_t: float, alpha_bar_prev: float, out: Array | None = None
) -> Array:
    """The variance at full precision, in the type of `v`. `out` may be `v`."""
    return _from_scalars(v, beta_t, alpha_bar_t, alpha_bar_prev, out, rounded=False)


def _from_scalars(
    v: Array,
    beta_t: float,
    alpha_bar_t: float,
    alpha_bar_prev: float,
    out: Array | None,
    rounded: bool,
) -> Array:
    kind = kind_of(v, out)
    array = kind.adopt("v", v)
    code = F64 if rounded else kind.code(array)
    working = F64 if code == F64 else F32
    result = output(kind, out, array.shape, working)
    # These calls run on the CPU alone.
    source = kind.dense(array.cpu() if kind.device else array, working)
    target = result.cpu() if kind.device else result

    function = library.lipv_variance_f64 if working == F64 else library.lipv_variance_f32
    status = (library.lipv_learned_variance if rounded else function)(
        kind.address(source),
        math.prod(array.shape),
        number("beta_t", beta_t),
        number("alpha_bar_t", alpha_bar_t),
        number("alpha_bar_prev", alpha_bar_prev),
        kind.address(target),
    )
    check(status)
    if target is not result:
        result.copy_(target)
    if out is None:
        return as_given(result if code == working else kind.dense(result, code), v)
    kind.fill(out, result)
    return out


def normal(
    shape: int | Sequence[int],
    seed: int,
    dtype: Any = numpy.float32,
    first_sample: int = 0,
    *,
    device: Any = None,
) -> Array:
    """Standard normal noise for x_T. The first axis counts samples, from `first_sample` on.

    A PyTorch `dtype` or a `device` gives a tensor. One seed gives one noise on every device.
    """
    lengths = NUMPY.adopt("shape", shape).ravel().tolist()
    sizes = tuple(integer("a length in shape", length) for length in lengths)
    is_torch_type = isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ()))
    kind: NumPy = NUMPY
    if is_torch_type or device is not None:
        import torch

        kind = pytorch_on(torch.empty(0, device=device).device)
    code = kind.codes.get(dtype) if is_torch_type else NUMPY.codes.get(numpy.dtype(dtype))
    if code is None:
        raise Error(f"dtype is {dtype}, but must be float16, bfloat16, float32 or float64")

    batch = Batch(_abi.lipv_normal_args, kind, sizes, code)
    batch.args.seed = integer("seed", seed)
    batch.args.first_sample = integer("first_sample", first_sample)
    result = batch.write("out")
    check(library.lipv_normal(byref(batch.args)))
    return result


def set_num_threads(n: int) -> None:
    """Sets the most threads that a call may use. 0 restores the default."""
    check(library.lipv_set_num_threads(integer("n", n, 0, 2**31 - 1)))


def num_threads() -> int:
    """The most threads that a call may use."""
    return int(library.lipv_num_threads())
