"""The loss for training in PyTorch. Importing this module also registers `torch.ops.lipv`."""

from typing import Any, NamedTuple

import torch

from ._arrays import NUMPY
from ._calls import LOSS, LOSSES
from ._dispatch import apply
from ._generator import NO_NOISE
from ._options import LossOptions
from ._schedule import Schedule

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
    inputs = _tensor(model_output), x0, noise, mask
    return apply(LOSS, schedule._chain, options, t, inputs, NO_NOISE, None)[0]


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
    inputs = _tensor(model_output), x0, noise, mask
    return Losses(*apply(LOSSES, schedule._chain, options, t, inputs, NO_NOISE, None))


def _tensor(model_output: Any) -> torch.Tensor:
    if isinstance(model_output, torch.Tensor):
        return model_output
    return torch.tensor(NUMPY.adopt("model_output", model_output).copy())
