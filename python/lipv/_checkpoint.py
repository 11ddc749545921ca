"""Refuses noise that would change when a checkpoint recomputes it, and so spoil the gradient.

A checkpoint runs a forward pass again inside the backward one. It rewinds PyTorch's
global generators first, but no others.
"""

from collections import deque

import torch
from torch import Tensor
from torch.utils.module_tracker import ModuleTracker

from ._abi import Error
from ._key import FixedKey
from ._torch_key import key_from

_TRACKER = ModuleTracker()

# The keys of the latest forward draws. No backward pass reaches over anything like this many steps.
_DRAWN: deque[bytes] = deque(maxlen=2**16)


def _refusal() -> Error:
    return Error(
        "this generator is drawn from in a backward pass, where checkpointing would get other "
        "noise than the forward pass had: draw with lipv.normal beforehand, and pass that as noise"
    )


def repeatable(generator: object) -> object:
    """What a call should draw from, in place of a generator that the caller gave."""
    is_recomputing = _TRACKER.is_bw
    if not isinstance(generator, torch.Generator):
        if is_recomputing and not isinstance(generator, FixedKey):
            raise _refusal()
        return generator

    # The caller may have rewound it, as torch.randn needs too. It then gives an earlier key again.
    key = key_from(generator)
    if not is_recomputing:
        _DRAWN.append(key.tobytes())
    elif key.tobytes() not in reversed(_DRAWN):
        raise _refusal()
    return key


def copy_key(state: Tensor) -> Tensor:
    """Reads a lipv.Generator for compiled code, which runs without `repeatable`."""
    if _TRACKER.is_bw:
        raise _refusal()
    return state.clone()
