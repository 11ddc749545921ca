"""Draws the timesteps of a training batch, uniformly or by the importance sampling of the paper."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy
import torch
import torch.distributed
from torch import Tensor

from .. import Error
from ._forward import Table
from ._settings import meaning


class HasTimesteps(Protocol):
    @property
    def num_timesteps(self) -> int: ...


class ScheduleSampler(ABC):
    """Importance sampling of timesteps, which leaves the loss's expectation as it is."""

    @abstractmethod
    def weights(self) -> Table:
        """A positive number for each timestep, in proportion to its probability."""

    def sample(self, batch_size: int, device: torch.device | str | int) -> tuple[Tensor, Tensor]:
        """Timesteps from NumPy's global generator, and the factor for the loss of each."""
        weights = self.weights()
        probabilities = weights / numpy.sum(weights)
        t = numpy.random.choice(len(probabilities), batch_size, p=probabilities)
        factors = 1 / (len(probabilities) * probabilities[t])
        return (
            torch.from_numpy(t).to(device, torch.int64, non_blocking=True),
            torch.from_numpy(factors).to(device, torch.float32, non_blocking=True),
        )


class UniformSampler(ScheduleSampler):
    def __init__(self, diffusion: HasTimesteps) -> None:
        self.diffusion = diffusion
        self._weights = numpy.ones(diffusion.num_timesteps)

    def weights(self) -> Table:
        return self._weights


class LossAwareSampler(ScheduleSampler):
    """A sampler that learns from the losses, and stays the same on every rank."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        """A script that imports this class must still feed a codebase's own sampler."""
        is_fed = cls is LossAwareSampler and hasattr(other, "update_with_local_losses")
        return is_fed or NotImplemented

    def update_with_local_losses(self, local_ts: Tensor, local_losses: Tensor) -> None:
        """Records this rank's losses and those of the others. Every rank must call it."""
        t, losses = torch.as_tensor(local_ts), torch.as_tensor(local_losses).detach()
        if t.ndim != 1 or t.shape != losses.shape:
            raise Error(
                f"the timesteps have shape {tuple(t.shape)} and the losses {tuple(losses.shape)}, "
                "but both must hold one number for each sample"
            )
        pairs = torch.stack([t.to(losses.device, torch.float64), losses.double()], dim=1)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            pairs = _of_every_rank(pairs)
        pairs = pairs.cpu()
        self.update_with_all_losses(pairs[:, 0].long().tolist(), pairs[:, 1].tolist())

    @abstractmethod
    def update_with_all_losses(self, ts: Sequence[int], losses: Sequence[float]) -> None:
        """Records losses without communication. Every rank gets the same arguments."""


def _of_every_rank(pairs: Tensor) -> Tensor:
    """The ranks' rows in order. Their counts may differ, which all_gather alone does not allow."""
    ranks = range(torch.distributed.get_world_size())
    count = torch.full((1,), len(pairs), device=pairs.device)
    gathered = [torch.empty_like(count) for _ in ranks]
    torch.distributed.all_gather(gathered, count)
    counts = torch.cat(gathered).tolist()
    padded = torch.cat([pairs, pairs.new_zeros(max(counts) - len(pairs), 2)])
    gathered = [torch.empty_like(padded) for _ in ranks]
    torch.distributed.all_gather(gathered, padded)
    return torch.cat([gathered[rank][: counts[rank]] for rank in ranks])


class LossSecondMomentResampler(LossAwareSampler):
    """Draws each timestep in proportion to the root mean square of its latest losses.

    It is uniform until every timestep has `history_per_term` losses, and `uniform_prob` of its
    draws stay so.
    """

    _draws_without_losses = 0

    def __init__(
        self, diffusion: HasTimesteps, history_per_term: int = 10, uniform_prob: float = 0.001
    ) -> None:
        if history_per_term < 1:
            raise Error(f"history_per_term is {history_per_term}, but must be at least 1")
        if not 0 <= uniform_prob <= 1:
            raise Error(f"uniform_prob is {uniform_prob}, but must be from 0 to 1")
        self.diffusion = diffusion
        self.history_per_term, self.uniform_prob = history_per_term, uniform_prob
        # Each row is a ring, in which a new loss replaces the oldest.
        self._latest = numpy.zeros((diffusion.num_timesteps, history_per_term))
        self._seen = numpy.zeros(diffusion.num_timesteps, numpy.int64)

    def weights(self) -> Table:
        self._draws_without_losses = 0 if self._seen.any() else self._draws_without_losses + 1
        # This leaves room for a script that gathers the losses of many small batches first.
        if self._draws_without_losses > 500:
            raise Error(
                "the sampler has drawn 500 batches without getting a finite loss, so it is still "
                "uniform: where train_util.py tests isinstance(sampler, LossAwareSampler), it "
                "needs `from lipv.openai import LossAwareSampler`"
            )
        sizes: Table = numpy.linalg.norm(self._latest, axis=1)
        if self._seen.min() < self.history_per_term or not sizes.any():
            return numpy.ones_like(sizes)
        share = (1 - self.uniform_prob) / float(sizes.sum())
        return sizes * share + self.uniform_prob / len(sizes)

    def update_with_all_losses(self, ts: Sequence[int], losses: Sequence[float]) -> None:
        if len(ts) != len(losses):
            raise Error(f"there are {len(ts)} timesteps, but {len(losses)} losses")
        for t in ts:
            if not 0 <= t < len(self._seen):
                raise Error(f"a timestep is {t}, but must be from 0 to {len(self._seen) - 1}")
        for t, loss in zip(ts, losses, strict=True):
            # Training in f16 skips a step that overflows. Its loss would spoil every probability.
            if math.isfinite(loss):
                self._latest[t, self._seen[t] % self.history_per_term] = loss
                self._seen[t] += 1


def create_named_schedule_sampler(name: str, diffusion: HasTimesteps) -> ScheduleSampler:
    """The "uniform" or the "loss-second-moment" sampler."""
    samplers: dict[str, Callable[[HasTimesteps], ScheduleSampler]] = {
        "uniform": UniformSampler,
        "loss_second_moment": LossSecondMomentResampler,
    }
    return meaning("the schedule sampler", name, samplers)(diffusion)
