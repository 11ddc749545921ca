"""The calls that need no schedule."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy
from numpy import ndarray

from ._abi import F32, F64, Error, check, library
from ._arrays import CODES, NUMPY, TYPES, Array, Form, Memory, as_given, buffer_of
from ._call import NORMAL
from ._generator import Generator, Key, is_generator
from ._options import integer, number
from ._pytorch import constant, is_compiling, is_tensor, tensor_side, uncompiled
from ._run import remember, run

SCALARS = "beta_t", "alpha_bar_t", "alpha_bar_prev"

# Up to this size, copying an array takes less time than finding out whether C can read it.
_SMALL = 4096
_EXACT = {TYPES[F32]: library.lipv_variance_f32, TYPES[F64]: library.lipv_variance_f64}
_ROUNDED = {TYPES[F64]: library.lipv_learned_variance}


def learned_variance(v: Array, beta_t: float, alpha_bar_t: float, alpha_bar_prev: float) -> Array:
    """The variance in doubles, rounded to 6 decimal places exactly as `round` would do it."""
    return _from_scalars(v, beta_t, alpha_bar_t, alpha_bar_prev, True, None)


def variance(
    v: Array, beta_t: float, alpha_bar_t: float, alpha_bar_prev: float, out: Array | None = None
) -> Array:
    """The variance at full precision, in the type of `v`. `out` may be `v`."""
    return _from_scalars(v, beta_t, alpha_bar_t, alpha_bar_prev, False, out)


def _from_scalars(
    v: Array, beta_t: float, a: float, p: float, rounded: bool, out: Array | None
) -> Array:
    if (
        type(v) is ndarray
        and out is None
        and not is_compiling()
        and (count := v.size) <= _SMALL
        and (function := (_ROUNDED if rounded else _EXACT).get(v.dtype))
        and isinstance(beta_t, float)
        and isinstance(a, float)
        and isinstance(p, float)
    ):
        result = v.copy()
        pointer = buffer_of(result)
        if status := function(pointer, count, beta_t, a, p, pointer):
            check(status)
        return result

    if is_tensor(v) or (out is not None and is_tensor(out)):
        return tensor_side().from_scalars(v, (beta_t, a, p), rounded, out)
    result = run_scalars(NUMPY, v, (beta_t, a, p), rounded, out)
    return result if out is not None else as_given(result, v)


class _Plan:
    def __init__(self, memory: Memory, v: Array, rounded: bool) -> None:
        inmost = memory.has_channels_inmost(v)
        code = F64 if rounded else memory.code(v)
        self.form = Form(tuple(v.shape), F64 if code == F64 else F32, inmost)
        self.count, self.fits = prod(v.shape), memory.fits(v, self.form)
        self.make = memory.maker(self.form)
        self.make_like = memory.maker(self.form, self.form)
        self.make_half = None if code in (F32, F64) else memory.maker(self.form._replace(code=code))
        exact = library.lipv_variance_f64 if code == F64 else library.lipv_variance_f32
        self.function = library.lipv_learned_variance if rounded else exact


_PLANS: dict[Hashable, _Plan] = {}


def run_scalars(
    memory: Memory, v: Array, scalars: Sequence[Any], rounded: bool, out: Array | None = None
) -> Array:
    """Makes a C call that takes three scalars in place of a schedule. It runs on the CPU alone."""
    # As in `run`, Dynamo would free the buffers before C reads them.
    if is_compiling():
        return _uncompiled(memory, v, scalars, rounded, out)

    beta_t, a, p = scalars
    if not (isinstance(beta_t, float) and isinstance(a, float) and isinstance(p, float)):
        beta_t, a, p = map(number, SCALARS, scalars)
    v = memory.adopt("v", v)
    key = rounded, *memory.describe((v,))
    plan = _PLANS.get(key) or remember(_PLANS, key, _Plan(memory, v, rounded))

    source = v if plan.fits else memory.copy(plan.make(None), v)
    if out is None:
        result = plan.make_like(v) if plan.fits else source
    else:
        result = memory.writable(out) if out is source else memory.target_for(out, plan.form)
    target = result
    if memory.on_gpu:
        source = target = source.cpu()
    if status := plan.function(
        memory.address(source), plan.count, beta_t, a, p, memory.address(target)
    ):
        check(status)

    if out is not None:
        return memory.fill(out, target)
    if plan.make_half:
        result = plan.make_half(None)
    return result if result is target else memory.copy(result, target)


_uncompiled = uncompiled(run_scalars)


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
    sizes = [integer("a length in shape", length, 0, 2**63 - 1) for length in shape]
    if type(seed) is int or not (isinstance(seed, Generator) or is_generator(seed)):
        seed = Key(integer("seed", seed), 0, integer("first_sample", first_sample))
    elif integer("first_sample", first_sample):
        raise Error("first_sample goes with a seed: give it to lipv.Generator(seed, first_sample)")

    name = _type_name(dtype)
    if name.startswith("torch.") or device is not None:
        return tensor_side().normal(sizes, seed, name.removeprefix("torch."), device)
    try:
        result = numpy.empty(sizes, name)
    except ValueError as error:
        raise Error(f"shape is {sizes}: {error}") from None
    run(NUMPY, NORMAL, None, None, 0, (result,), seed)
    return result


@constant
def _type_name(dtype: Any) -> str:
    if hasattr(dtype, "is_floating_point"):
        return str(dtype)
    try:
        if (known := numpy.dtype(dtype)) in CODES:
            return f"float{8 * known.itemsize}"
    except TypeError:
        pass
    raise Error(f"dtype is {dtype}, but must be float16, float32, float64 or torch.bfloat16")


def set_num_threads(n: int) -> None:
    """Sets the most threads that a call may use. 0 restores the default."""
    check(library.lipv_set_num_threads(integer("n", n, 0, 2**31 - 1)))


def num_threads() -> int:
    """The most threads that a call may use."""
    return int(library.lipv_num_threads())
