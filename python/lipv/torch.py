"""The loss as a differentiable PyTorch function."""

from typing import Any

import torch

from ._arrays import kind_of
from ._schedule import Schedule

__all__ = ["loss"]


class _Loss(torch.autograd.Function):
    """The backward pass computes the gradient afresh, with the incoming one as its weights.

    That moves no more memory than scaling a saved one would. It also applies a loss scale before
    the rounding to f16, where an unscaled gradient would underflow.
    """

    @staticmethod
    def forward(ctx: Any, schedule: Schedule, options: Any, *tensors: torch.Tensor) -> Any:
        ctx.schedule, ctx.options = schedule, options
        ctx.save_for_backward(*tensors)
        model_output, x0, noise, t = tensors
        return schedule._loss(("loss",), model_output, x0, noise, t, options)[0]

    @staticmethod
    def backward(ctx: Any, weights: torch.Tensor) -> Any:
        # With create_graph, gradients are enabled here, and the call refuses to cut the second one.
        (grad,) = ctx.schedule._loss(("grad",), *ctx.saved_tensors, ctx.options, weights)
        return None, None, grad, None, None, None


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
    channels_last: bool = False,
) -> torch.Tensor:
    """Each sample's loss, differentiable once by `model_output`. Options are `Schedule.loss`'s."""
    options = (data, objective, vb_weight), (prediction, variance, clip, channels_last)
    if not isinstance(model_output, torch.Tensor):
        model_output = torch.as_tensor(model_output)
    kind = kind_of(model_output)
    if not isinstance(t, torch.Tensor):
        t = torch.tensor(kind_of(t).adopt("t", t).copy())
    tensors = model_output, kind.adopt("x0", x0), kind.adopt("noise", noise), t
    result: torch.Tensor = _Loss.apply(schedule, options, *tensors)
    return result
