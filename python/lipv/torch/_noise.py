"""Noise for the calls that a kernel cannot make whole."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy
import torch
from torch import Tensor
from torch._guards import detect_fake_mode
from torch.compiler import is_dynamo_compiling

from .._call import NORMAL, STEP
from .._chain import Chain
from .._generator import GENERATORS, Generator, Key
from .._options import StepOptions
from .._pytorch import (
    CUDA_GRAPH,
    RECORDING,
    constant,
    is_recording,
    refuse_generator,
    rerun,
    uncompiled,
)
from .._run import run
from ._tensors import TensorMemory, has_kernels, is_plain, memory_on

_ONLY_NOISE = StepOptions("sample", "fixed_large", sampler="ddim", eta=1.0)
# Each draw is said to change this, so that a compiler neither merges nor reorders them.
with torch.inference_mode(False):
    _ORDER = torch.zeros(1, device="cpu")


def unless_global(generator: Any, device: torch.device) -> Any:
    """None in place of the device's global generator."""
    if not isinstance(generator, torch.Generator):
        return generator
    if device.type == "cuda":
        is_global = any(generator is each for each in torch.cuda.default_generators)
    else:
        is_global = device.type == "cpu" and generator is torch.default_generator
    return None if is_global else generator


def generated(generator: Any, like: Tensor, t: Any = None, steps: int = 0) -> Tensor:
    """The noise of a step, or with no `t` that of `lipv.normal`. `generator` may be a `key_tensor`.

    It is the kernel's wherever it can be, since a checkpoint's passes may take different paths.
    """
    if generator is None and _needs_randn(like):
        return torch.randn_like(like, dtype=torch.promote_types(like.dtype, torch.float32))
    if like.is_cuda and not isinstance(generator, (Tensor, Key)) and rerun() == CUDA_GRAPH:
        if not (isinstance(generator, torch.Generator) and generator.device.type == "cuda"):
            raise refuse_generator(CUDA_GRAPH)
        return torch.randn(like.shape, generator=generator, device=like.device)
    if not isinstance(generator, Tensor) and is_plain(like, t):
        return _from_zero(generator, like.shape, like.device, t, steps)

    key = generator if isinstance(generator, Tensor) else key_tensor(generator, like.device)
    if t is not None:
        # The formulas give NaN at a timestep outside the chain, whatever its noise.
        t = t if isinstance(t, Tensor) else torch.tensor(t, device="cpu")
        t = t.long().clamp(0, steps - 1)
    noise: Tensor = torch.ops.lipv.noise(key, t, steps, like.shape, like.device)
    return noise


def _needs_randn(like: Tensor) -> bool:
    """Only PyTorch's own noise can be recorded, compiled, mapped or sharded."""
    return bool(
        rerun() < 0
        or _vmap()
        or detect_fake_mode(like)
        or hasattr(like, "device_mesh")
        or not has_kernels(like.device, like.dtype)
    )


def _memory(device: torch.device) -> TensorMemory:
    return memory_on(device if has_kernels(device, torch.float32) else torch.device("cpu"))


@lru_cache(4)
def _pure_noise(steps: int) -> Chain:
    return Chain.from_betas(numpy.full(steps, 1 - 2**-53))


def _from_zero(
    generator: object, shape: Sequence[int], device: torch.device, t: Any, steps: int
) -> Tensor:
    """A step's noise is all that is left of it where beta is 1 and x is 0."""
    memory = _memory(device)
    zeros = torch.zeros(shape, dtype=torch.float32, device=memory.device)
    if t is None:
        run(memory, NORMAL, None, None, 0, (zeros,), generator)
    else:
        inputs = zeros, zeros, None, None, None, None
        run(memory, STEP, _pure_noise(steps), _ONLY_NOISE, t, inputs, generator, zeros)
    return zeros.to(device)


def key_tensor(generator: Any, device: torch.device) -> Tensor:
    """One draw, in the form that a graph can hold."""
    if isinstance(generator, Key):
        return _as_tensor(generator)
    if place := RECORDING if is_recording() else _vmap():
        raise refuse_generator(place)
    if not (is_dynamo_compiling() and isinstance(generator, Generator)):
        return _drawn(generator, device)
    # This assignment keeps the generator alive while the graph runs. It also makes Dynamo leave a
    # checkpoint around this call uncompiled, so that its second pass is refused.
    generator._number = generator._number
    key: Tensor = torch.ops.lipv.draw(_ORDER, generator._number)
    return key


@constant
def _vmap() -> str | None:
    functorch: Any = torch._C._functorch
    for level in functorch.get_interpreter_stack() or ():
        if level.key() == functorch.TransformType.Vmap:
            if functorch.CVmapInterpreterPtr(level).randomness() != functorch.RandomnessType.Same:
                return "vmap, where each item would get the same"
    return None


@uncompiled
def _drawn(generator: object, device: torch.device) -> Tensor:
    if (place := rerun()) < 0:
        raise refuse_generator(place)
    memory = _memory(device if generator is None else torch.device("cpu"))
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        key = memory.key(generator)
    return _as_tensor(key)


def _as_tensor(key: Sequence[int]) -> Tensor:
    signed = [word - 2**64 if word >= 2**63 else word for word in key]
    return torch.tensor(signed, dtype=torch.int64, device="cpu")


def draw_by_number(order: Tensor, number: int) -> Tensor:
    if (generator := GENERATORS.get(number)) is None:
        raise refuse_generator(RECORDING)
    return _drawn(generator, order.device)


def from_key(
    key: Tensor, t: Tensor | None, steps: int, size: Sequence[int], device: torch.device
) -> Tensor:
    return _from_zero(Key(*(word % 2**64 for word in key.tolist())), size, device, t, steps)
