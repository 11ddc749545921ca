"""Makes sure that a tensor's buffer holds its values, before C is given the address."""

from typing import TypeGuard

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ._abi import Error
from ._memory import Array


def is_wrapper(tensor: Tensor) -> bool:
    """Whether a subclass, not the tensor's buffer, says what it holds."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def refuse_tangent(name: str, tensor: Tensor) -> None:
    if unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
        raise Error(f"{name} has a forward-mode gradient, but lipv has only the backward mode")


def refuse_wrapper(name: str, tensor: Tensor) -> Error:
    return Error(
        f"{name} is a {type(tensor).__name__}, which has no buffer of its own: pass the plain "
        "tensor that it stands for"
    )


def lacks_storage(tensor: Tensor) -> bool:
    """Its address would be NULL, which C reads as an absent input, or an offset from NULL."""
    return tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize and tensor.numel() > 0


def is_plain(tensor: object) -> TypeGuard[Tensor]:
    """Whether it is an ordinary tensor with memory of its own."""
    try:
        return type(tensor) is Tensor and not lacks_storage(tensor)
    except RuntimeError:
        return False


def with_buffer(name: str, tensor: Tensor) -> Tensor:
    if is_wrapper(tensor) and is_wrapper(tensor := tensor.clone()):
        raise refuse_wrapper(name, tensor)
    if tensor.layout is not torch.strided or tensor.is_nested:
        found = "nested" if tensor.is_nested else tensor.layout
        raise Error(f"{name} must be a dense tensor, but is {found}")
    if tensor.is_quantized or tensor.is_complex():
        raise Error(f"{name} must hold real numbers, but its type is {tensor.dtype}")
    try:
        if not lacks_storage(tensor):
            return tensor
        # Autograd's zero tensors claim a size. Copying from freed storage would crash.
        if tensor.untyped_storage().nbytes() and not lacks_storage(copy := tensor.clone()):
            return copy
    except RuntimeError:
        pass
    raise Error(
        f"{name} has no storage: it was freed, is on the meta device, or belongs to a transform "
        "of torch.func, such as vmap or grad"
    )


def to_numpy(name: str, tensor: Tensor) -> Array:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error(f"{name} requires a gradient, which this call would cut: detach it")
    tensor = with_buffer(name, tensor)
    refuse_tangent(name, tensor)
    is_foreign = tensor.is_floating_point() and tensor.itemsize < 4
    return (tensor.float() if is_foreign else tensor).numpy(force=True)
