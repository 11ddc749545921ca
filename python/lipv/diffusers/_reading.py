"""Reads, at each call, what the step of diffusers would read from its scheduler."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import torch

from .. import Error
from ..torch._dispatch import is_plain

_STOCK_MODULES = "diffusers.schedulers.scheduling_ddpm", "diffusers.utils.torch_utils"
_INDEX_TYPES = torch.int64, torch.int32


class Step(NamedTuple):
    """Where a step starts and ends. `previous` is negative at the last step."""

    # As the caller gave it, but on the host if it has no axes.
    timestep: Any
    t: int
    previous: int
    # The entries of alphas_cumprod at `t` and `previous`, or None if they cannot be read.
    alpha_bars: tuple[float, float] | None


def is_stock(function: Any) -> bool:
    """Whether this is diffusers' own function, and not an override or a patch."""
    return getattr(function, "__globals__", {}).get("__name__") in _STOCK_MODULES


def has_stock(scheduler: Any, method: str) -> bool:
    return method not in vars(scheduler) and is_stock(getattr(type(scheduler), method))


def is_traced() -> bool:
    """Whether PyTorch is recording or transforming operations, so that it must see each one."""
    return not is_plain()


def read_step(scheduler: Any, timestep: Any) -> Step | None:
    """None if the timestep is not an integer."""
    has_waited = False
    if isinstance(timestep, torch.Tensor) and timestep.dtype in _INDEX_TYPES:
        if timestep.numel() != 1:
            raise Error(
                f"timestep has shape {tuple(timestep.shape)}, but DDPMScheduler takes one timestep "
                "for the whole batch: lipv.Schedule.step takes one for each sample"
            )
        has_waited, on_host = not timestep.is_cpu, timestep.cpu()
        t, timestep = int(on_host.item()), timestep if timestep.dim() else on_host
    elif isinstance(timestep, Integral):
        t = int(timestep)
    else:
        return None

    found = _previous(scheduler, timestep, t)
    if found is None:
        return None
    previous, was_on_a_device = found
    alpha_bars = _alpha_bars(scheduler, t, previous, may_wait=has_waited or was_on_a_device)
    return Step(timestep, t, previous, alpha_bars)


def _previous(scheduler: Any, timestep: Any, t: int) -> tuple[int, bool] | None:
    """What previous_timestep gives, and whether finding it meant waiting for a device."""
    timesteps = scheduler.timesteps
    if (
        (scheduler.custom_timesteps or scheduler.num_inference_steps)
        and has_stock(scheduler, "previous_timestep")
        and _is_vector(timesteps)
        and timesteps.dtype in _INDEX_TYPES
    ):
        # The method itself would wait three times, and take as long as the rest of a small step.
        listed = timesteps.cpu().numpy()
        (matches,) = (listed == t).nonzero()
        if not len(matches):
            raise Error(
                f"timestep is {t}, which is not among the scheduler's {len(listed)} timesteps: "
                "pass an element of scheduler.timesteps, not an index into it"
            )
        following = int(matches[0]) + 1
        return int(listed[following]) if following < len(listed) else -1, not timesteps.is_cpu

    previous = scheduler.previous_timestep(timestep)
    if isinstance(previous, torch.Tensor) and previous.dtype in _INDEX_TYPES:
        return int(previous.item()), not previous.is_cpu
    return (int(previous), False) if isinstance(previous, Integral) else None


def _alpha_bars(
    scheduler: Any, t: int, previous: int, may_wait: bool
) -> tuple[float, float] | None:
    table = scheduler.alphas_cumprod
    if not _is_vector(table):
        return None
    length = table.shape[0]
    if t < -length or max(t, previous) >= length:
        raise Error(
            f"the step from timestep {t} to {previous} lies outside the {length} entries of "
            "alphas_cumprod: check steps_offset, and that trained_betas has num_train_timesteps "
            "entries"
        )
    if not (table.is_cpu or may_wait) or not table.is_floating_point():
        return None
    table = table.cpu()
    before = table[previous] if previous >= 0 else scheduler.one
    if type(before) is torch.Tensor and not before.dim() and (before.is_cpu or may_wait):
        before = before.item()
    return (table[t].item(), float(before)) if isinstance(before, Real) else None


def _is_vector(value: Any) -> bool:
    return type(value) is torch.Tensor and value.dim() == 1
