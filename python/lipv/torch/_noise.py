"""Noise for the plain formulas. Only PyTorch's global generator can be traced or transformed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._call import NORMAL, STEP
from .._chain import Chain
from .._generator import GENERATORS, Generator, Key, draw
from .._options import StepOptions
from .._pytorch import RECORDING, constant, refuse_generator, rerun, uncompiled
from .._run import run
from ._library import define
from ._tensors import has_kernels, memory_on

_ONLY_NOISE = StepOptions("sample", "fixed_large", sampler="ddim", eta=1.0)
# Each draw is said to change this, so that a compiler neither merges nor reorders them.
with torch.inference_mode(False):
    _ORDER = torch.zeros(1, device="cpu")


@lru_cache(4)
def _pure_noise(steps: int) -> Chain:
    return Chain.from_betas(numpy.full(steps, 1 - 2**-53))


def from_kernel(generator: object, like: Tensor, t: Any, steps: int) -> Tensor:
    """The noise of a step at `t`, where the call is plain but goes through the formulas."""
    if like.is_cuda and torch.cuda.is_current_stream_capturing():
        return captured(generator, like)
    return _from_zero(generator, like.shape, like.device, t, steps)


def captured(generator: object, like: Tensor) -> Tensor:
    """Only PyTorch's own noise is fresh at each replay of a CUDA graph."""
    if generator is None or (
        isinstance(generator, torch.Generator) and generator.device.type == "cuda"
    ):
        return torch.randn(like.shape, generator=generator, device=like.device)
    raise refuse_generator("a CUDA graph, which would repeat it at every replay")


def _from_zero(
    generator: object, shape: Sequence[int], device: torch.device, t: Any, steps: int
) -> Tensor:
    """A step's noise is all that is left of it where beta is 1 and x is 0."""
    memory = memory_on(device if has_kernels(device, torch.float32) else torch.device("cpu"))
    zeros = torch.zeros(shape, dtype=torch.float32, device=memory.device)
    if t is None:
        run(memory, NORMAL, None, None, 0, (zeros,), generator)
    else:
        inputs = zeros, zeros, None, None, None, None
        run(memory, STEP, _pure_noise(steps), _ONLY_NOISE, t, inputs, generator, zeros)
    return zeros.to(device)


def generated(generator: Any, like: Tensor, t: Any = None, steps: int = 0) -> Tensor:
    """The noise of a step, or with no `t` that of `lipv.normal`, where the call is not plain."""
    if generator is None:
        return torch.randn_like(like, dtype=torch.promote_types(like.dtype, torch.float32))
    key = generator if isinstance(generator, Tensor) else key_tensor(generator)
    if t is not None:
        # The formulas give NaN at a timestep outside the chain, whatever its noise.
        t = t if isinstance(t, Tensor) else torch.tensor(t, device="cpu")
        t = t.long().clamp(0, steps - 1)
    noise: Tensor = torch.ops.lipv.noise(key, t, steps, like.shape, like.device)
    return noise


def key_tensor(generator: Any) -> Tensor:
    if isinstance(generator, Key):
        return _as_tensor(generator)
    if place := rerun() or _vmap():
        raise refuse_generator(place)
    if not (is_dynamo_compiling() and isinstance(generator, Generator)):
        return _drawn(generator)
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
def _drawn(generator: object) -> Tensor:
    cuda: Any = torch.cuda
    is_captured = cuda.is_initialized() and cuda.is_current_stream_capturing()
    if place := RECORDING if is_captured else rerun():
        raise refuse_generator(place)
    with torch._C._DisableFuncTorch(), torch._C._DisableTorchDispatch():
        key = draw(generator)
    return _as_tensor(key)


def _as_tensor(key: Sequence[int]) -> Tensor:
    signed = [word - 2**64 if word >= 2**63 else word for word in key]
    return torch.tensor(signed, dtype=torch.int64, device="cpu")


def _draw(order: Tensor, number: int) -> Tensor:
    if (generator := GENERATORS.get(number)) is None:
        raise refuse_generator(RECORDING)
    return _drawn(generator)


def _noise(
    key: Tensor, t: Tensor | None, steps: int, size: Sequence[int], device: torch.device
) -> Tensor:
    return _from_zero(Key(*(word % 2**64 for word in key.tolist())), size, device, t, steps)


define(
    "draw",
    "(Tensor(a!) order, SymInt generator) -> Tensor",
    _draw,
    lambda order, number: order.new_empty(3, dtype=torch.int64),
    on_host=True,
)
define(
    "noise",
    "(Tensor key, Tensor? t, SymInt steps, SymInt[] size, Device device) -> Tensor",
    _noise,
    lambda key, t, steps, size, device: torch.empty(size, dtype=torch.float32, device=device),
    on_host=True,
)
