"""Fills in the option struct of a call over a batch."""

import math
from ctypes import Structure, sizeof
from typing import Any

import numpy

from . import _abi, _options
from ._abi import BF16, F16, F32, F64, Error
from ._arrays import NUMPY, Array, NumPy, is_tensor


def common_type(first: int, second: int) -> int:
    return first if first == second else F64 if F64 in (first, second) else F32


class Batch:
    """A struct, and the arrays that it points to, which must outlive the call."""

    __slots__ = ("args", "code", "held", "kind", "shape")

    def __init__(self, struct: type[Structure], kind: NumPy, shape: Any, code: int) -> None:
        self.kind, self.shape, self.code = kind, shape, code
        self.held: list[Array] = []
        batch = shape[0] if shape else 1
        size = math.prod(shape) // batch if batch else 0
        self.args: Any = struct(sizeof(struct), batch, size, code, kind.device, kind.stream)

    def address(self, array: Array, code: int) -> int:
        """Of an adopted array's elements, in a copy if they need one."""
        array = self.kind.dense(array, code)
        self.held.append(array)
        return self.kind.address(array)

    def read(self, name: str, value: Any, like: str, shape: Any = None, code: int = 0) -> int:
        """The address of an input with the shape of the one called `like`."""
        array, shape = self.kind.adopt(name, value), shape or self.shape
        if array.shape != shape:
            raise Error(f"{name} has shape {tuple(array.shape)}, but {like} has {tuple(shape)}")
        return self.address(array, code or self.code)

    def write(self, field: str, shape: Any = None, code: int = 0) -> Array:
        array = self.kind.empty(shape or self.shape, code or self.code)
        setattr(self.args, field, self.kind.address(array))
        return array

    @property
    def per_sample_code(self) -> int:
        return F64 if self.code == F64 else F32

    def write_per_sample(self, field: str) -> Array:
        if self.args.batch and not self.args.sample_size:
            raise Error(f"samples of shape {tuple(self.shape[1:])} have no elements to average")
        return self.write(field, (self.args.batch,), self.per_sample_code)

    def at(self, t: Any) -> None:
        """One timestep, or one for each sample."""
        if isinstance(t, (int, numpy.integer)):
            self.args.t = _options.signed("t", t)
            return
        batch, kind = self.args.batch, self.kind
        stays_on_gpu = kind.device and is_tensor(t) and t.is_cuda and not t.is_floating_point()
        t = (kind if stays_on_gpu else NUMPY).adopt("t", t)
        count = math.prod(t.shape)
        if count != 1 and not (count == batch and t.shape[0] == batch):
            raise Error(
                f"t has shape {tuple(t.shape)}, but the samples have shape {tuple(self.shape)}: "
                "give one timestep, or one for each sample"
            )
        if stays_on_gpu:
            # Reading it here would wait for the GPU.
            t = (t if count == batch else t.reshape(1).expand(batch)).long().contiguous()
        elif count == 1:
            self.args.t = _options.signed("t", t.item())
            return
        else:
            t, kind = timesteps("t", t), NUMPY
        self.held.append(t)
        self.args.t_per_sample = kind.address(t)


def timesteps(name: str, array: Array) -> Array:
    """A copy of a NumPy array, as dense 64-bit integers."""
    if array.dtype.kind == "f" and not numpy.all((array == array.round()) & numpy.isfinite(array)):
        raise Error(f"{name} must hold whole numbers")
    return array.astype(numpy.int64, order="C")


def network_batch(
    struct: type[Structure],
    kind: NumPy,
    model_output: Any,
    name: str,
    samples: Any,
    prediction: str,
    variance: str,
    clip: float | None,
    channels_last: bool,
) -> tuple[Batch, Any]:
    """Starts a call on a network's output for `samples`, and returns that output's shape too."""
    model, samples = kind.adopt("model_output", model_output), kind.adopt(name, samples)
    model_code = kind.code(model)
    code = common_type(kind.code(samples), model_code)
    if not (code == F32 and model_code in (F16, BF16)):
        model_code = code
    shape, model_shape = samples.shape, model.shape
    batch = Batch(struct, kind, shape, code)
    args = batch.args
    args.prediction = _options.choice("prediction", prediction, _abi.PREDICTION)
    args.variance = _options.choice("variance", variance, _abi.VARIANCE)
    if clip is not None:
        args.clip = _options.positive_or_none("clip", clip)

    if len(shape) < 2:
        raise Error(
            f"{name} has shape {tuple(shape)} and model_output {tuple(model_shape)}, but both "
            "need a batch axis and a channel axis"
        )
    doubled = list(shape)
    doubled[-1 if channels_last else 1] *= 2
    if model_shape != (shape if args.variance else tuple(doubled)):
        raise Error(_wrong_shape(name, tuple(shape), tuple(doubled), tuple(model_shape), args))
    if channels_last:
        args.layout, args.channels = _abi.CHANNELS_LAST, shape[-1]
    args.model_output, args.model_dtype = batch.address(model, model_code), model_code
    setattr(args, name, batch.address(samples, code))
    return batch, model_shape


def _wrong_shape(name: str, shape: Any, doubled: Any, found: Any, args: Any) -> str:
    needed = shape if args.variance else doubled
    message = f"model_output has shape {found}, but {name} has {shape} and so it needs {needed}"
    if found == shape:
        return message + ': it has no v channels, so use variance="fixed_small" or "fixed_large"'
    if found == doubled:
        return message + ": it has v channels, which a fixed variance does not take"
    return message
