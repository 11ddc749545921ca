"""Refuses noise that would change when a checkpoint recomputes it, and so spoil the gradient.

A checkpoint runs a forward pass again inside the backward one, with gradients on. It rewinds
PyTorch's global generators first, but no others.
"""

from collections import deque

import torch
from torch import Tensor, is_grad_enabled
from torch.utils.module_tracker import ModuleTracker

from ._abi import Error
from ._key import FixedKey
from ._torch_key import key_from

_TRACKER = ModuleTracker()

# The keys of the latest forward draws. No backward pass reaches over anything like this many steps.
_DRAWN: deque[int] = deque(maxlen=2**16)


def _refusal() -> Error:
    return Error(
        "checkpointing would draw other noise from this generator when it recomputes: "
        "draw with lipv.normal outside the checkpoint, and pass that as noise"
    )


def repeatable(generator: object) -> object:
    """What a call should draw from, in place of a generator that the caller gave."""
    is_recomputing = is_grad_enabled() and _TRACKER.is_bw
    if not isinstance(generator, torch.Generator):
        if is_recomputing and not isinstance(generator, FixedKey):
            raise _refusal()
        return generator

    # The caller may have rewound it, as torch.randn needs too. It then gives an earlier key again.
    key = key_from(generator)
    if not is_recomputing:
        _DRAWN.append(key[0] ^ key[1])
    elif key[0] ^ key[1] not in reversed(_DRAWN):
        raise _refusal()
    return key


def copy_key(state: Tensor) -> Tensor:
    """Reads a lipv.Generator from compiled code, where gradients are always off."""
    if _TRACKER.is_bw:
        raise _refusal()
    return state.clone()
