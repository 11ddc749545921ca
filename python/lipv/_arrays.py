"""Gets at the memory of NumPy arrays and PyTorch tensors, and makes new ones."""

import functools
import sys
from ctypes import addressof, c_char
from typing import Any, TypeAlias

import numpy

from ._abi import BF16, DEVICE_CUDA, F16, F32, F64, Error

Array: TypeAlias = Any
"""A NumPy array or a PyTorch tensor. An input may also be anything that NumPy can convert."""


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_bytes(value: Any) -> bool:
    uint8 = sys.modules["torch"].uint8 if is_tensor(value) else numpy.uint8
    return bool(getattr(value, "dtype", None) == uint8)


def _refuse_gradient(name: str, tensor: Array) -> None:
    torch = sys.modules["torch"]
    forward = torch.autograd.forward_ad
    has_tangent = forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise Error(
            f"{name} has a gradient, which this call would cut: use torch.no_grad() or detach(), "
            "or train through lipv.torch.loss"
        )


class NumPy:
    """`adopt` makes any input into an array of this kind, and `dense` lays that out for C."""

    device = stream = 0
    types: dict[int, Any] = {F32: numpy.dtype("f4"), F64: numpy.dtype("f8"), F16: numpy.dtype("f2")}
    codes: dict[Any, int] = {dtype: code for code, dtype in types.items()}

    def adopt(self, name: str, value: Any) -> Array:
        if type(value) is numpy.ndarray and value.dtype in self.codes:
            return value
        if is_tensor(value):
            _refuse_gradient(name, value)
            value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy(force=True)
        try:
            array = numpy.asarray(value)
        except (TypeError, ValueError) as error:
            raise Error(f"{name} is not an array: {error}") from None
        if array.dtype.kind not in "biuf":
            if array.dtype.name == "bfloat16":
                return array.astype(numpy.float32)
            raise Error(f"{name} must hold real numbers, but its type is {array.dtype}")
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def code(self, array: Array) -> int:
        """Integers count as doubles."""
        return self.codes.get(array.dtype, F64)

    def dense(self, array: Array, code: int) -> Array:
        flags = array.flags
        if flags.c_contiguous and flags.aligned and array.dtype == self.types[code]:
            return array
        return array.astype(self.types[code], order="C")

    def address(self, array: Array) -> int:
        try:
            # Three times as fast as the next line, but only for a writable array with elements.
            return addressof(c_char.from_buffer(array))
        except (TypeError, ValueError):
            return int(array.ctypes.data)

    def empty(self, shape: tuple[int, ...], code: int) -> Array:
        return numpy.empty(shape, self.types[code])

    def check_output(self, out: Array) -> None:
        if not (isinstance(out, numpy.ndarray) and out.flags.writeable and out.dtype.kind == "f"):
            raise Error(
                "out must be a writable NumPy array of floats, since the inputs are NumPy's"
            )

    def fill(self, out: Array, result: Array) -> None:
        if result is not out:
            out[...] = result


class PyTorch(NumPy):
    """The same for tensors on one device."""

    def __init__(self, place: Any) -> None:
        import torch

        if place.type not in ("cpu", "cuda"):
            raise Error(f"lipv works on CPU and CUDA tensors, but this one is on {place}")
        self.torch, self.place = torch, place
        # TorchScript is being removed.
        self.is_jit_tracing = getattr(torch._C, "_is_tracing", bool)
        self.device = DEVICE_CUDA if place.type == "cuda" else 0
        self.types = {F32: torch.float32, F64: torch.float64, F16: torch.float16}
        self.types[BF16] = torch.bfloat16
        self.codes = {dtype: code for code, dtype in self.types.items()}

    @property
    def stream(self) -> int:  # type: ignore[override]
        # What torch.cuda.current_stream does, less the microseconds that its objects take.
        return self.device and self.torch._C._cuda_getCurrentRawStream(self.place.index)

    def adopt(self, name: str, value: Any) -> Array:
        if not isinstance(value, self.torch.Tensor):
            return self.torch.from_numpy(NUMPY.adopt(name, value).copy()).to(self.place)
        _refuse_gradient(name, value)
        if value.device != self.place:
            raise Error(f"{name} is on {value.device}, but the call's tensors are on {self.place}")
        if value.layout is not self.torch.strided or value.dtype.is_complex or value.is_nested:
            raise Error(f"{name} must be a dense tensor of real numbers")
        return value

    def dense(self, array: Array, code: int) -> Array:
        if array.dtype is self.types[code] and array.is_contiguous() and not array.is_neg():
            return array
        return array.to(self.types[code]).resolve_neg().contiguous()

    def address(self, array: Array) -> int:
        address: int = array.data_ptr()
        return address

    def empty(self, shape: tuple[int, ...], code: int) -> Array:
        return self.torch.empty(size=shape, dtype=self.types[code], device=self.place)

    def check_output(self, out: Array) -> None:
        if not (is_tensor(out) and self.adopt("out", out).is_floating_point()):
            raise Error("out must be a tensor of floats, since the inputs are tensors")

    def fill(self, out: Array, result: Array) -> None:
        if result is not out:
            out.copy_(result)
        elif not out.is_inference():
            # Autograd has to know that what it may have saved has changed.
            self.torch.autograd.graph.increment_version(out)


NUMPY = NumPy()
_pytorch_on = functools.cache(PyTorch)


def pytorch_on(place: Any) -> PyTorch:
    kind = _pytorch_on(place)
    torch = kind.torch
    # A trace would record the empty result, and nothing that fills it.
    in_a_mode = torch._C._len_torch_dispatch_stack()
    if kind.is_jit_tracing() or (in_a_mode and torch.fx.experimental.proxy_tensor.get_proxy_mode()):
        raise Error("lipv cannot be traced: call it outside the traced code, or use torch.compile")
    return kind


def kind_of(first: Any, second: Any = None) -> NumPy:
    if is_tensor(first):
        return pytorch_on(first.device)
    return pytorch_on(second.device) if is_tensor(second) else NUMPY


def output(kind: NumPy, out: Array | None, shape: tuple[int, ...], code: int) -> Array:
    """What to compute into: `out` itself if its layout allows. `kind.fill` then completes it."""
    if out is None:
        return kind.empty(shape, code)
    kind.check_output(out)
    if out.shape != shape:
        raise Error(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(shape)}")
    return kind.dense(out, code)


def as_given(result: Array, given: Any) -> Array:
    """A list gives a list, and a number a number."""
    return result.tolist() if isinstance(given, (list, tuple, float, int)) else result
