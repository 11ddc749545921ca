"""The functions that forks import from gaussian_diffusion.py and the files beside it."""

from collections.abc import Sequence

import numpy
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..torch._formulas import pixel_nats


def _extract_into_tensor(
    arr: ArrayLike, timesteps: Tensor, broadcast_shape: Sequence[int]
) -> Tensor:
    """A table's entries in f32, each repeated over its sample."""
    entries = torch.from_numpy(numpy.array(arr, numpy.float32)).to(timesteps.device)[timesteps]
    axes = [1] * (len(broadcast_shape) - entries.ndim)
    return entries.view(*entries.shape, *axes).expand(broadcast_shape).contiguous()


def mean_flat(tensor: Tensor) -> Tensor:
    """Each sample's mean."""
    return tensor.mean(list(range(1, tensor.ndim)))


def normal_kl(
    mean1: Tensor | float, logvar1: Tensor | float, mean2: Tensor | float, logvar2: Tensor | float
) -> Tensor:
    """The divergence of the first Gaussian from the second, in nats for each element."""
    gap, precision = torch.as_tensor(logvar2 - logvar1), torch.as_tensor(-logvar2).exp()
    return (gap + torch.expm1(-gap) + (mean1 - mean2) ** 2 * precision) / 2


def discretized_gaussian_log_likelihood(x: Tensor, *, means: Tensor, log_scales: Tensor) -> Tensor:
    """The log-probability of the bin of each 8-bit pixel in [-1, 1]."""
    return -pixel_nats(x, means - x, torch.exp(-log_scales))
