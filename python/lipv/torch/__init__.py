"""The loss for training in PyTorch. Importing this module also registers `torch.ops.lipv`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._abi import Error
from .._call import LOSS, LOSSES, Call
from .._chain import from_recipe
from .._generator import NO_NOISE, Generator
from .._options import LossOptions
from .._pytorch import tensor_side
from .._schedule import Schedule
from . import _stored as _stored
from ._tensors import as_tensor

# These hold nothing but numbers and text, so a default torch.load may open them.
torch.serialization.add_safe_globals([Generator, Schedule, from_recipe])

__all__ = ["Losses", "loss", "losses"]


class Losses(NamedTuple):
    """Each sample's objective, mean squared error, and term of the bound in bits per dimension."""

    loss: torch.Tensor
    mse: torch.Tensor
    vb: torch.Tensor


def loss(
    schedule: Schedule,
    model_output: torch.Tensor,
    x0: torch.Tensor,
    noise: torch.Tensor,
    t: Any,
    *,
    data: str,
    objective: str = "hybrid",
    prediction: str = "epsilon",
    variance: str = "learned_range",
    vb_weight: float | None = None,
    clip: float | None = None,
    mask: torch.Tensor | None = None,
    channels_last: bool = False,
) -> torch.Tensor:
    """Each sample's loss, differentiable by `model_output`, `x0` and `noise`.

    The options are those of `Schedule.loss`.
    """
    options = LossOptions(prediction, variance, clip, channels_last, data, objective, vb_weight)
    return _apply(LOSS, schedule, options, t, (model_output, x0, noise, mask))[0]


def losses(
    schedule: Schedule,
    model_output: torch.Tensor,
    x0: torch.Tensor,
    noise: torch.Tensor,
    t: Any,
    *,
    data: str,
    objective: str = "hybrid",
    prediction: str = "epsilon",
    variance: str = "learned_range",
    vb_weight: float | None = None,
    clip: float | None = None,
    mask: torch.Tensor | None = None,
    channels_last: bool = False,
) -> Losses:
    """`loss` and its two terms, from one pass and each differentiable.

    Under the hybrid objective, vb's gradient by `model_output` reaches the v channels only.
    """
    options = LossOptions(prediction, variance, clip, channels_last, data, objective, vb_weight)
    return Losses(*_apply(LOSSES, schedule, options, t, (model_output, x0, noise, mask)))


def _apply(
    call: Call, schedule: Schedule, options: LossOptions, t: Any, inputs: tuple[Any, ...]
) -> Sequence[torch.Tensor]:
    if not isinstance(schedule, Schedule):
        raise Error(f"schedule is a {type(schedule).__name__}, but must be a lipv.Schedule")
    if not isinstance(inputs[0], torch.Tensor):
        inputs = as_tensor("model_output", inputs[0], torch.device("cpu")), *inputs[1:]
    results: Sequence[torch.Tensor] = tensor_side().apply(
        call, schedule._chain, options, t, inputs, NO_NOISE, None
    )
    return results
