"""Gets at the memory of PyTorch tensors, and makes new ones."""

from collections.abc import Callable, Hashable, Sequence
from ctypes import CDLL, c_void_p, cast
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ._abi import BF16, DEVICE_CUDA, F16, F32, F64, Error, lipv_batch
from ._arrays import NUMPY
from ._memory import Array, Form, Times
from ._storage import is_plain, lacks_storage, refuse_wrapper, with_buffer

TYPES = {F32: torch.float32, F64: torch.float64, F16: torch.float16, BF16: torch.bfloat16}
CODES = {dtype: code for code, dtype in TYPES.items()}
_INTEGERS = {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}

# No tensor has this many bytes, so a higher address is not an offset from NULL.
_LARGEST_OFFSET = 2**44


def _openmp_team() -> int | None:
    """GOMP_parallel of the runtime that PyTorch is linked to, whose threads are awake."""
    for path in Path(torch.__file__).parent.glob("lib/libtorch_cpu.*"):
        return cast(getattr(CDLL(str(path)), "GOMP_parallel", c_void_p()), c_void_p).value
    return None


_PARALLEL = _openmp_team()


def has_channels_inmost(tensor: Tensor) -> bool:
    """Whether it is in a channels-last memory format, or is a slice of such a tensor."""
    if tensor.ndim not in (4, 5) or tensor.shape[1] < 2:
        return False
    strides = [tensor.stride(axis) for axis in range(2, tensor.ndim) if tensor.shape[axis] > 1]
    return len(strides) > 0 and all(0 < tensor.stride(1) < stride for stride in strides)


def memory_format(form: Form) -> torch.memory_format:
    if not form.channels_inmost:
        return torch.contiguous_format
    return torch.channels_last if len(form.shape) == 4 else torch.channels_last_3d


class TensorMemory:
    """The `Memory` of PyTorch on one device."""

    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise Error(f"lipv works on CPU and CUDA tensors, but this one is on {device}")
        self.device, self.on_gpu = device, device.type == "cuda"
        self._stream_or_threads = self._stream if self.on_gpu else torch.get_num_threads

    def _stream(self) -> int:
        stream: int = torch.cuda.current_stream(self.device.index).cuda_stream
        return stream

    def adopt(self, name: str, value: Any) -> Array:
        if not isinstance(value, Tensor):
            array = NUMPY.adopt(name, value)
            array = array.astype("f8" if array.itemsize > 8 else array.dtype, order="C")
            return torch.from_numpy(array).to(self.device)
        if value.device != self.device:
            raise Error(f"{name} is on {value.device}, but the call's tensors are on {self.device}")
        return with_buffer(name, value)

    def describe(self, names: Sequence[str], arrays: list[Array]) -> list[Hashable]:
        description: list[Hashable] = []
        for tensor in arrays:
            if tensor is None:
                description.append(None)
                continue
            # This only skips `adopt` for a tensor that would pass it.
            try:
                passes = (
                    type(tensor) is Tensor
                    and (dtype := tensor.dtype) in CODES
                    and (tensor.data_ptr() > _LARGEST_OFFSET or not lacks_storage(tensor))
                    and (tensor.device == self.device if self.on_gpu else tensor.is_cpu)
                )
                shape = tensor.shape if passes else None
            except RuntimeError:
                shape = None
            if shape is None:
                index = len(description)
                tensor = arrays[index] = self.adopt(names[index], tensor)
                shape, dtype = tensor.shape, tensor.dtype
            order = tensor.is_contiguous() or tensor.stride()
            description.append((shape, dtype, order, tensor.is_neg()))
        description.append((self, self._stream_or_threads()))
        return description

    def code(self, array: Array) -> int:
        return CODES.get(array.dtype, F64)

    has_channels_inmost = staticmethod(has_channels_inmost)

    def fits(self, array: Array, form: Form) -> bool:
        is_dense = array.is_contiguous(memory_format=memory_format(form)) and not array.is_neg()
        return bool(is_dense and array.shape == form.shape and array.dtype is TYPES[form.code])

    def maker(self, form: Form) -> Callable[[], Array]:
        shape, dtype, device = form.shape, TYPES[form.code], self.device
        if form.channels_inmost:
            order = memory_format(form)
            return lambda: torch.empty(size=shape, dtype=dtype, device=device, memory_format=order)
        return lambda: torch.empty(size=shape, dtype=dtype, device=device)

    def place(self, batch: lipv_batch) -> None:
        if self.on_gpu:
            batch.device, batch.stream = DEVICE_CUDA, self._stream_or_threads()
        else:
            batch.parallel, batch.threads = _PARALLEL, self._stream_or_threads()

    address = staticmethod(Tensor.data_ptr)
    copy = staticmethod(Tensor.copy_)

    def times(self, t: Any) -> Times:
        # Reading a GPU's timesteps here would wait for it.
        if isinstance(t, Tensor) and t.device == self.device and t.dtype in _INTEGERS:
            if not is_plain(t) or t.is_nested:
                t = with_buffer("t", t)
            if t.dtype is not torch.int64 or not t.is_contiguous() or t.is_neg():
                t = t.long().resolve_neg().contiguous()
            return Times(t.shape, c_void_p(t.data_ptr()), t)
        return NUMPY.times(t)

    def writable(self, out: Any) -> Array:
        if not (isinstance(out, Tensor) and out.is_floating_point()):
            raise Error("out must be a tensor of floats, since the inputs are tensors")
        if self.adopt("out", out) is not out:
            raise refuse_wrapper("out", out)
        return out

    def mark_written(self, out: Array) -> None:
        # Autograd has to know that what it may have saved has changed.
        if not out.is_inference():
            torch.autograd.graph.increment_version(out)


memory_on = cache(TensorMemory)
