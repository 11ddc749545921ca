"""Keeps generated noise fresh where PyTorch traces, compiles or captures a call."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ._abi import Error
from ._checkpoint import repeatable
from ._generator import Generator, key_of
from ._key import FixedKey, Key
from ._tensors import TensorMemory
from ._torch_key import SEEDS, key_from


def global_key(memory: TensorMemory) -> Key:
    return key_from(torch.cuda.default_generators[memory.device.index] if memory.on_gpu else None)


def is_captured(generator: object, device: torch.device) -> bool:
    """Whether a CUDA graph is being captured that needs `gpu_noise` in place of a key."""
    if isinstance(generator, FixedKey) or not torch.cuda.is_current_stream_capturing():
        return False
    if not draws_on_gpu(generator, device):
        raise refuse_replay("a CUDA graph")
    return True


def draws_on_gpu(generator: object, device: torch.device) -> bool:
    """If so, a recorded call must use PyTorch's noise: only that is fresh at each replay."""
    if generator is None:
        return device.type == "cuda"
    return isinstance(generator, torch.Generator) and generator.device.type == "cuda"


def gpu_noise(generator: torch.Generator | None, like: Tensor) -> Tensor:
    if generator is None:
        return torch.randn_like(like, dtype=torch.float32)
    noise = torch.randn(like.shape, generator=generator, device=generator.device)
    return noise.to(like.device)


def refuse_replay(what: str) -> Error:
    return Error(
        f"{what} would repeat this generator's noise at every run: pass noise, or use PyTorch's "
        "generator on the tensors' device"
    )


def as_tensor(words: tuple[int, ...]) -> Tensor:
    signed = [word - 2**64 if word >= 2**63 else word for word in words]
    return torch.tensor(signed, dtype=torch.int64, device="cpu")


def as_words(key: Tensor) -> FixedKey:
    return FixedKey(*(word % 2**64 for word in key.tolist()))


def traced_key(generator: object, is_recorded: bool) -> Tensor:
    """A key for an operator. `is_recorded` says that the graph will run without this Python."""
    if generator is None or (isinstance(generator, torch.Generator) and not is_dynamo_compiling()):
        chosen = {} if generator is None else {"generator": generator}
        seed = torch.randint(SEEDS, (1,), device="cpu", **chosen)  # type: ignore[call-overload]
        return torch.nn.functional.pad(seed, (0, 2))
    if isinstance(generator, FixedKey):
        return as_tensor(generator)
    if is_recorded:
        raise refuse_replay("a traced or exported program")
    if isinstance(generator, Generator) and is_dynamo_compiling():
        # A compiled checkpoint would recompute the key from the advanced state. Dynamo leaves one
        # that assigns an attribute uncompiled, so that `repeatable` sees it.
        generator._is_compiled = True
        state = torch.from_numpy(generator._state)
        key: Tensor = torch.ops.lipv.copy_key(state)
        state[1:2].add_(1)
        return key
    drawn: Tensor = torch.compiler.disable(_draw)(generator)  # type: ignore[no-untyped-call]
    return drawn


def _draw(generator: object) -> Tensor:
    return as_tensor(key_of(repeatable(generator)).draw())
