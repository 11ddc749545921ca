"""Turns a call into an operator's, whose arguments are all tensors or constants."""

from collections.abc import Callable, Sequence
from sys import modules
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _torch_noise as noise
from ._abi import Error
from ._arrays import NUMPY, whole_numbers
from ._calls import NORMAL, Call
from ._chain import Chain
from ._key import NO_NOISE
from ._operators import call_operator
from ._options import Options, number
from ._scalars import NAMES
from ._tensors import has_channels_inmost

# PyTorch's later versions have no TorchScript tracer.
_jit: Any = torch.jit
is_jit_tracing: Callable[[], bool] = _jit.is_tracing if hasattr(_jit, "trace") else bool
_unpack_dual: Any = forward_ad.unpack_dual
_ANY_TENSOR = torch.frombuffer(bytearray(4), dtype=torch.float32)


def in_forward_mode() -> bool:
    """Outside it, a tensor is its own primal."""
    return _unpack_dual(_ANY_TENSOR)[0] is not _ANY_TENSOR


def is_recorded() -> bool:
    """Whether a tracer other than Dynamo is running. It would see an empty result, and no call."""
    # Loading this module is slow, and until then none of its tracers can run.
    tracers = modules.get("torch.fx.experimental.proxy_tensor")
    return bool(is_jit_tracing() or (tracers is not None and tracers.get_proxy_mode()))


def apply(
    device: torch.device,
    call: Call,
    chain: Chain | None,
    options: Options | None,
    t: Any,
    inputs: Sequence[Any],
    generator: Any,
    out: Tensor | None,
) -> Sequence[Tensor]:
    tensors = [_tensor(call.inputs[i], value, device) for i, value in enumerate(inputs)]
    key = None
    if generator is not NO_NOISE and noise.draws_on_gpu(generator, device):
        drawn = noise.gpu_noise(generator, tensors[call.samples])
        if call is NORMAL:
            return [drawn.to(tensors[0].dtype)]
        tensors[call.inputs.index("noise")] = drawn
    elif generator is not NO_NOISE:
        key = noise.traced_key(generator, not is_dynamo_compiling() and is_recorded())
    options = None if options is None else options.checked()
    results = call_operator(chain, call, options, _timesteps(t, device), tensors, key)
    return results if out is None else [_copy_out(out, results[0])]


def from_scalars(
    device: torch.device, v: Any, scalars: Sequence[Any], rounded: bool, out: Tensor | None
) -> Tensor:
    v = _tensor("v", v, device)
    numbers = [_number(NAMES[i], scalar) for i, scalar in enumerate(scalars)]
    result: Tensor = torch.ops.lipv.variance(v, *numbers, rounded, has_channels_inmost(v))
    return result if out is None else _copy_out(out, result)


def _tensor(name: str, value: Any, device: torch.device) -> Any:
    if value is None or isinstance(value, Tensor):
        return value
    if is_dynamo_compiling() and type(value) is numpy.ndarray:
        return torch.as_tensor(value, device=device)
    if is_dynamo_compiling() and isinstance(value, (list, tuple, float, int)):
        return torch.tensor(value, dtype=torch.float64, device=device)
    return torch.tensor(NUMPY.adopt(name, value).copy(), device=device)


def _timesteps(t: Any, device: torch.device) -> Tensor:
    """On the call's device, where a CUDA graph reads them afresh at each replay."""
    if isinstance(t, (int, torch.SymInt)):
        return torch.full((), t, dtype=torch.int64, device=device)
    if not isinstance(t, Tensor):
        t = torch.as_tensor(t if is_dynamo_compiling() else whole_numbers("t", t).copy())
    moved: Tensor = t.to(device)
    return moved


def _number(name: str, value: Any) -> Tensor:
    if is_dynamo_compiling() and isinstance(value, numpy.ndarray):
        value = torch.as_tensor(value)
    if not isinstance(value, Tensor):
        # A product, unlike torch.tensor, lets the compiler keep a changing number as a variable.
        return torch.ones((), dtype=torch.float64, device="cpu") * number(name, value)
    if value.numel() != 1:
        raise Error(f"{name} has shape {tuple(value.shape)}, but must be a number")
    return value.reshape(()).to("cpu", torch.float64)


def _copy_out(out: Any, result: Tensor) -> Tensor:
    if not (isinstance(out, Tensor) and out.is_floating_point() and out.shape == result.shape):
        raise Error(f"out must be a tensor of floats with the shape {tuple(result.shape)}")
    return out.copy_(result)
