"""Reads, at each call, what the step of diffusers would read from its scheduler."""

from typing import Any

import torch
from torch import Tensor

from ..torch._tensors import is_plain

_STOCK_MODULES = "diffusers.schedulers.scheduling_ddpm", "diffusers.utils.torch_utils"

WEAKEST_ALPHA_BAR = 1e-58
"""Below this, an x0 that is predicted from epsilon comes close to overflowing in f32."""


def is_stock(function: Any) -> bool:
    """Whether this is diffusers' own function, and not an override or a patch."""
    return getattr(function, "__globals__", {}).get("__name__") in _STOCK_MODULES


def has_stock(scheduler: Any, method: str) -> bool:
    return method not in vars(scheduler) and is_stock(getattr(type(scheduler), method))


def has_timesteps(scheduler: Any) -> bool:
    """Otherwise each step goes down by one."""
    return bool(scheduler.custom_timesteps or scheduler.num_inference_steps)


def table_of(scheduler: Any, timestep: Any) -> Tensor:
    """alphas_cumprod, on the host unless that would be the call's only wait for a GPU."""
    table: Tensor = scheduler.alphas_cumprod
    if table.is_cpu:
        return table
    if table.is_cuda or table.is_meta:
        read = timestep, scheduler.timesteps if has_timesteps(scheduler) else None
        if not any(getattr(value, "is_cuda", False) for value in read):
            return table
    return table.cpu()


def is_readable(tensor: Tensor) -> bool:
    """Whether looking at its values neither waits for a device nor escapes a tracer."""
    return tensor.is_cpu and is_plain(tensor)


def betas_of(scheduler: Any, table: Tensor) -> Tensor | None:
    """None unless the table could be theirs. The original's step does not read them."""
    betas = getattr(scheduler, "betas", None)
    if not isinstance(betas, Tensor) or table.requires_grad:
        return None
    is_alike = (betas.shape, betas.dtype, betas.device) == (table.shape, table.dtype, table.device)
    return betas if is_alike else None


def in_doubles(table: Tensor, betas: Tensor | None) -> Tensor:
    """In f32, 1 - alpha_bar has as few as three digits, so use the betas if the table is theirs."""
    if betas is None:
        return table.double()
    betas = betas.detach()
    is_theirs = ((1 - betas).cumprod(0) == table).all()
    return torch.where(is_theirs, (1 - betas.double()).cumprod(0), table)
