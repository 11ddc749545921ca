"""Which tensors the kernels can take, and how to get at their memory."""

import threading
from array import array
from collections.abc import Callable, Hashable, Sequence
from ctypes import CDLL, c_void_p, cast
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter
from torch.utils._device import DeviceContext

from .._abi import BF16, DEVICE_CUDA, F16, F32, F64, Error, lipv_batch
from .._arrays import NUMPY, Array, Form, Memory
from .._generator import Key, draw
from .._pytorch import SECOND_PASS, constant, refuse_generator

TYPES = {F32: torch.float32, F64: torch.float64, F16: torch.float16, BF16: torch.bfloat16}
CODES = {dtype: code for code, dtype in TYPES.items()}
_INTEGERS = {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}

# No tensor has this many bytes, so a higher address is not an offset from NULL.
_LARGEST_OFFSET = 2**44

# PyTorch has no public way to ask what is watching its operations.
_core: Any = torch._C
_dispatch_modes, _function_modes = _core._len_torch_dispatch_stack, _core._len_torch_function_stack
_jit_tracer, _has_transforms = _core._get_tracing_state, _core._are_functorch_transforms_active
_unpack_dual: Any = forward_ad.unpack_dual


KERNEL, GRADIENT, OTHER = "plain", "plain, and recording a gradient", "not plain"
ORDINARY = Tensor, Parameter


def survey(values: Sequence[Any]) -> str:
    """The one test that picks a call's path.

    A plain call has ordinary tensors on a device that the kernels support, and no tracer, transform
    or mode that must see each operation. A default device is the only mode that need not.
    """
    if (
        is_dynamo_compiling()
        or _dispatch_modes()
        or _jit_tracer()
        or _has_transforms()
        or forward_ad._current_level >= 0
        or (_function_modes() and not _has_only_a_default_device())
    ):
        return OTHER
    needs_gradient = False
    for value in values:
        if value is None:
            continue
        kind = type(value)
        if kind is Tensor or kind is Parameter:
            if not (value.is_cpu or has_kernels(value.device, value.dtype)):
                return OTHER
            needs_gradient = needs_gradient or value.requires_grad
        elif kind is not int and isinstance(value, Tensor):
            return OTHER
    return GRADIENT if needs_gradient and is_grad_enabled() else KERNEL


def is_plain(*values: object) -> bool:
    return survey(values) is not OTHER


def is_transformed() -> bool:
    return bool(_has_transforms() or forward_ad._current_level >= 0)


def _has_only_a_default_device() -> bool:
    modes = map(_core._get_function_stack_at, range(_function_modes()))
    return all(type(mode) is DeviceContext for mode in modes)


@constant
def has_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cuda" or torch.version.hip:
        return device.type == "cpu"
    return _capability(device) >= (8 if dtype is torch.bfloat16 else 7)


@cache
def _capability(device: torch.device) -> int:
    return torch.cuda.get_device_capability(device)[0]


def checked(name: str, tensor: Tensor, device: torch.device) -> Tensor:
    """Refuses what neither path can use."""
    if tensor.device != device:
        raise Error(f"{name} is on {tensor.device}, but the call's tensors are on {device}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        found = "nested" if tensor.is_nested else tensor.layout
        raise Error(f"{name} must be a dense tensor, but is {found}")
    if tensor.is_quantized or tensor.dtype.is_complex:
        raise Error(f"{name} must hold real numbers, but its type is {tensor.dtype}")
    return tensor


def _has_buffer(tensor: Tensor) -> bool:
    """Without one its address would be NULL, which C reads as an absent input, or near NULL."""
    return tensor.data_ptr() != tensor.storage_offset() * tensor.itemsize


def _with_buffer(name: str, tensor: Tensor) -> Tensor:
    try:
        if _has_buffer(tensor) or not tensor.numel():
            return tensor
        if tensor._is_zerotensor():
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    except RuntimeError:
        pass
    raise Error(f"{name} has no storage: it was freed, or has escaped from a transform")


def to_numpy(name: str, tensor: Tensor) -> Array:
    """For a call whose result is not a tensor, and so would hide this one from PyTorch."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error(f"{name} requires a gradient, which this call would cut: detach it")
    if _jit_tracer() or _unpack_dual(tensor).tangent is not None:
        raise Error(f"{name} is traced or has a tangent, which this call would cut: pass an array")
    try:
        tensor = checked(name, tensor, tensor.device)
        tensor = _with_buffer(name, tensor) if type(tensor) is Tensor else tensor
        is_foreign = tensor.is_floating_point() and tensor.itemsize < 4
        return (tensor.float() if is_foreign else tensor).numpy(force=True)
    except (RuntimeError, TypeError) as error:
        raise Error(f"{name} is a {type(tensor).__name__} that cannot be read: {error}") from None


class _Seed(threading.local):
    """Drawing into a tensor that exists, and reading it, takes a third of randint's time."""

    def __init__(self) -> None:
        self.word = array("Q", [0])
        with torch.inference_mode(False):
            self.tensor = torch.frombuffer(self.word, dtype=torch.int64)


_seed = _Seed()


def key_from(generator: torch.Generator | None) -> Key:
    """None is the CPU's global generator."""
    if generator is None or generator.device.type == "cpu":
        _seed.tensor.random_(generator=generator)
        return Key(_seed.word[0] % 2**62)
    if generator.device.type != "cuda":
        return Key(int(torch.randint(2**62, (), generator=generator, device=generator.device)))
    # Drawing a number would wait for the GPU, but the host knows the generator's place.
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    # The top bit keeps this noise apart from that of lipv.Generator with the same seed.
    return Key(generator.initial_seed(), offset | 2**63)


def _openmp_team() -> int | None:
    """GOMP_parallel of the runtime that PyTorch is linked to, whose threads are awake."""
    for path in Path(torch.__file__).parent.glob("lib/libtorch_cpu.*"):
        return cast(getattr(CDLL(str(path)), "GOMP_parallel", c_void_p()), c_void_p).value
    return None


_PARALLEL = _openmp_team()


def has_channels_inmost(tensor: Tensor, /) -> bool:
    """Whether it is in a channels-last memory format, or is a slice of such a tensor."""
    if tensor.ndim not in (4, 5) or tensor.shape[1] < 2:
        return False
    strides = [tensor.stride(axis) for axis in range(2, tensor.ndim) if tensor.shape[axis] > 1]
    return len(strides) > 0 and all(0 < tensor.stride(1) < stride for stride in strides)


def memory_format(form: Form) -> torch.memory_format:
    if not form.channels_inmost:
        return torch.contiguous_format
    return torch.channels_last if len(form.shape) == 4 else torch.channels_last_3d


def code_of(tensor: Tensor, /) -> int:
    return CODES.get(tensor.dtype, F64)


class TensorMemory(Memory):
    """PyTorch's plain tensors on one device."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.on_gpu = device, device.type == "cuda"
        self._stream_or_threads = self._stream if self.on_gpu else torch.get_num_threads

    def _stream(self) -> int:
        stream: int = torch.cuda.current_stream(self.device.index).cuda_stream
        return stream

    def adopt(self, name: str, value: Any) -> Array:
        if isinstance(value, Tensor):
            return _with_buffer(name, checked(name, value, self.device))
        return as_tensor(name, value, self.device)

    def describe(self, arrays: Sequence[Array]) -> list[Hashable]:
        description: list[Hashable] = [self, self._stream_or_threads()]
        for x in arrays:
            if x is not None:
                has_buffer = x.data_ptr() > _LARGEST_OFFSET or _has_buffer(x)
                order = x.is_contiguous() or x.stride()
                x = x.shape, x.dtype, x.is_cpu or x.device, order, x.is_neg(), has_buffer
            description.append(x)
        return description

    code = staticmethod(code_of)
    has_channels_inmost = staticmethod(has_channels_inmost)
    address = staticmethod(Tensor.data_ptr)
    copy = staticmethod(Tensor.copy_)

    def fits(self, array: Array, form: Form) -> bool:
        is_dense = array.is_contiguous(memory_format=memory_format(form)) and not array.is_neg()
        return bool(is_dense and array.shape == form.shape and array.dtype is TYPES[form.code])

    def maker(self, form: Form, like: Form | None = None) -> Callable[[Array], Array]:
        if form == like:
            return torch.empty_like
        shape, dtype, device, order = form.shape, TYPES[form.code], self.device, memory_format(form)
        if form.channels_inmost:
            return lambda _: torch.empty(
                size=shape, dtype=dtype, device=device, memory_format=order
            )
        return lambda _: torch.empty(size=shape, dtype=dtype, device=device)

    def place(self, batch: lipv_batch) -> None:
        if self.on_gpu:
            batch.device, batch.stream = DEVICE_CUDA, self._stream_or_threads()
        else:
            batch.parallel, batch.threads = _PARALLEL, self._stream_or_threads()

    def times(self, t: Any) -> tuple[Array, bytes | c_void_p]:
        # Reading a GPU's timesteps here would wait for it.
        if not (isinstance(t, Tensor) and t.device == self.device and t.dtype in _INTEGERS):
            return NUMPY.times(t)
        t = _with_buffer("t", t)
        if t.dtype is not torch.int64 or not t.is_contiguous() or t.is_neg():
            t = t.long().resolve_neg().contiguous()
        return t, c_void_p(t.data_ptr())

    def key(self, generator: object) -> tuple[int, int, int]:
        if generator is None:
            index = self.device.index
            return key_from(torch.cuda.default_generators[index] if self.on_gpu else None)
        # A checkpoint rewinds the CPU's global generator, whatever the device of its tensors.
        if _core._current_graph_task_id() >= 0 and generator is not torch.default_generator:
            raise refuse_generator(SECOND_PASS)
        return draw(generator)

    def writable(self, out: Any) -> Array:
        if not (isinstance(out, Tensor) and out.is_floating_point()):
            raise Error("out must be a tensor of floats, since the inputs are tensors")
        self.adopt("out", out)
        return out

    def mark_written(self, out: Array) -> None:
        # Autograd has to know that what it may have saved has changed.
        if not out.is_inference():
            torch.autograd.graph.increment_version(out)


memory_on = cache(TensorMemory)


def as_tensor(name: str, value: Any, device: torch.device) -> Any:
    if value is None or isinstance(value, Tensor):
        return value if value is None else checked(name, value, device)
    found = NUMPY.adopt(name, value)
    # Apple's GPUs have no doubles.
    widest = "f4" if device.type == "mps" else "f8"
    is_wide = found.dtype.kind == "f" and found.itemsize >= 8
    return torch.tensor(found.astype(widest if is_wide else found.dtype, order="C"), device=device)


def alike(tensors: Sequence[Any]) -> Sequence[Any]:
    """A DTensor meets only other DTensors, so beside one all the rest are replicated."""
    for leader in tensors:
        if leader is not None and type(leader) not in ORDINARY and hasattr(leader, "device_mesh"):
            lift, mesh = leader.from_local, leader.device_mesh
            return [lift(each, mesh) if type(each) in ORDINARY else each for each in tensors]
    return tensors
