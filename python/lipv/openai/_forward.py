"""The forward process q, which depends on the betas alone, and its tables."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .. import Error, Generator, Schedule, normal
from ..torch._tensors import is_plain

Table = NDArray[numpy.float64]
Indices = Tensor | Sequence[int] | int


def widened(x: Tensor) -> Tensor:
    """The originals' f32 tables promote half types, so a chain never accumulates in them."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def noise_like(x: Tensor, generator: Generator | None) -> Tensor:
    if generator is None:
        return torch.randn_like(x)
    # lipv.normal would take a seed too, and give every step the same noise.
    if not isinstance(generator, Generator):
        raise Error(f"generator is {generator!r}, but must be a lipv.Generator or None")
    noise: Tensor = normal(x.shape, generator, x.dtype, device=x.device)
    return noise


def _tables(schedule: Schedule) -> dict[str, Table]:
    step = schedule.at(numpy.arange(len(schedule)))
    kept: Table = numpy.asarray(step.alpha_bar)
    # Near the lowest timestep, 1 - alpha_bar would lose digits.
    lost = numpy.cumsum(step.alpha_bar_prev * step.beta)
    with numpy.errstate(divide="ignore"):
        tables = {
            "betas": step.beta,
            "alphas_cumprod": kept,
            "alphas_cumprod_prev": step.alpha_bar_prev,
            "alphas_cumprod_next": numpy.append(kept[1:], 0),
            "sqrt_alphas_cumprod": kept**0.5,
            "sqrt_one_minus_alphas_cumprod": lost**0.5,
            "log_one_minus_alphas_cumprod": numpy.log(lost),
            "sqrt_recip_alphas_cumprod": kept**-0.5,
            "sqrt_recipm1_alphas_cumprod": (lost / kept) ** 0.5,
            "posterior_variance": step.beta_tilde,
            "posterior_log_variance_clipped": step.min_log_variance,
            "posterior_mean_coef1": step.mean_x0,
            "posterior_mean_coef2": step.mean_x,
        }
    return {name: numpy.array(table) for name, table in tables.items()}


class _PublicTable:
    """Reads one table. lipv's calls use the schedule's own copy, so a change must not pass."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, process: "ForwardProcess | None", owner: type) -> Table:
        if process is None:
            raise AttributeError(self.name)
        table = process._tables[self.name].view()
        table.flags.writeable = False
        return table

    def __set__(self, process: "ForwardProcess", value: object) -> None:
        raise Error(f"{self.name} cannot be changed: make another diffusion from the new betas")


class ForwardProcess:
    """`schedule` is made of the chain's own betas, so an index is also its training timestep."""

    betas = _PublicTable()
    alphas_cumprod = _PublicTable()
    alphas_cumprod_prev = _PublicTable()
    alphas_cumprod_next = _PublicTable()
    sqrt_alphas_cumprod = _PublicTable()
    sqrt_one_minus_alphas_cumprod = _PublicTable()
    log_one_minus_alphas_cumprod = _PublicTable()
    sqrt_recip_alphas_cumprod = _PublicTable()
    sqrt_recipm1_alphas_cumprod = _PublicTable()
    posterior_variance = _PublicTable()
    posterior_log_variance_clipped = _PublicTable()
    posterior_mean_coef1 = _PublicTable()
    posterior_mean_coef2 = _PublicTable()

    def __init__(self, betas: ArrayLike) -> None:
        self.schedule = Schedule(betas)
        self.num_timesteps = len(self.schedule)
        self._tables = _tables(self.schedule)
        self._uploaded: dict[tuple[str, torch.dtype, torch.device], Tensor] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must open on a machine without this one's devices."""
        return {**self.__dict__, "_uploaded": {}}

    def _indices(self, t: Indices, x: Tensor) -> Tensor:
        """One index for each sample of x, on its device."""
        if type(t) is int and 0 <= t < len(self.schedule):
            return torch.full(x.shape[:1], t, device=x.device)
        if not isinstance(t, Tensor):
            t = torch.as_tensor(t, device="cpu")
        if t.dtype not in (torch.int64, torch.int32):
            raise Error(f"t has type {t.dtype}, but must hold int64 or int32 indices")
        # On a GPU this would be a wait. There a look-up asserts, and a kernel gives NaN.
        if t.is_cpu and is_plain(t) and t.numel():
            for index in map(int, torch.aminmax(t)):
                if not 0 <= index < len(self.schedule):
                    raise Error(
                        f"t holds {index}, but must be an index into the chain, from 0 to "
                        f"{len(self.schedule) - 1}, and not a training timestep"
                    )
        if t.shape != x.shape[:1]:
            if t.numel() != 1:
                raise Error(
                    f"t has shape {tuple(t.shape)}, but the samples have shape {tuple(x.shape)}: "
                    "give one index, or one for each sample"
                )
            t = t.reshape(1).repeat(len(x))
        return t if t.device == x.device else t.to(x.device)

    def _look_up(self, name: str, table: ArrayLike, t: Tensor, dtype: torch.dtype) -> Tensor:
        """Uploads a table once, since that waits for a GPU. A tracer's tensors must not be kept."""
        uploaded, key = self._uploaded if is_plain(t) else {}, (name, dtype, t.device)
        if key not in uploaded:
            uploaded[key] = torch.as_tensor(table, dtype=dtype, device=t.device)
        return uploaded[key].index_select(0, t) if t.ndim == 1 else uploaded[key][t]

    def _factor(self, name: str, t: Indices, x: Tensor) -> Tensor:
        """A table at t, in the type that x is computed in and shaped to broadcast with it."""
        dtype = torch.promote_types(x.dtype, torch.float32)
        entries = self._look_up(name, self._tables[name], self._indices(t, x), dtype)
        return entries.view(len(x), *[1] * (x.ndim - 1))

    def q_sample(
        self,
        x_start: Tensor,
        t: Indices,
        noise: Tensor | None = None,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Forward noising: a draw of x_t given x0."""
        t = self._indices(t, x_start)
        noise = noise_like(x_start, generator) if noise is None else noise
        x_t: Tensor = self.schedule.add_noise(widened(x_start), noise, t)
        return x_t

    def q_mean_variance(self, x_start: Tensor, t: Indices) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, variance and log-variance of x_t given x0."""
        mean = self._factor("sqrt_alphas_cumprod", t, x_start) * x_start
        log_variance = self._factor("log_one_minus_alphas_cumprod", t, x_start)
        return mean, log_variance.exp().expand_as(mean), log_variance.expand_as(mean)

    def q_posterior_mean_variance(
        self, x_start: Tensor, x_t: Tensor, t: Indices
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, variance and clipped log-variance of the previous x, given x0 and x_t."""
        # Schedule.posterior would save x_t for its gradient, and a model may yet edit it.
        mean = self._factor("posterior_mean_coef1", t, x_t) * x_start
        mean = mean + self._factor("posterior_mean_coef2", t, x_t) * x_t
        variance = self._factor("posterior_variance", t, mean)
        log_variance = self._factor("posterior_log_variance_clipped", t, mean)
        return mean, variance.expand_as(mean), log_variance.expand_as(mean)

    def _posterior(
        self, x_t: Tensor, t: Indices, y: Tensor, prediction: str, variance: str = "fixed_small"
    ) -> tuple[Tensor, Tensor, Tensor]:
        t = self._indices(t, x_t)
        return self.schedule.posterior(y, widened(x_t), t, prediction=prediction, variance=variance)

    def _predict_xstart_from_eps(self, x_t: Tensor, t: Indices, eps: Tensor) -> Tensor:
        return self._posterior(x_t, t, eps, "epsilon")[2]

    def _predict_xstart_from_v(self, x_t: Tensor, t: Indices, v: Tensor) -> Tensor:
        return self._posterior(x_t, t, v, "v_prediction")[2]

    def _predict_xstart_from_xprev(self, x_t: Tensor, t: Indices, xprev: Tensor) -> Tensor:
        from_x_t = self._factor("posterior_mean_coef2", t, x_t) * x_t
        return (xprev - from_x_t) / self._factor("posterior_mean_coef1", t, x_t)

    def _predict_eps_from_xstart(self, x_t: Tensor, t: Indices, pred_xstart: Tensor) -> Tensor:
        return self._noise_in(x_t, t, pred_xstart)

    def _noise_in(self, x_t: Tensor, t: Indices, x0: Tensor) -> Tensor:
        signal = self._factor("sqrt_alphas_cumprod", t, x_t) * x0
        return (x_t - signal) / self._factor("sqrt_one_minus_alphas_cumprod", t, x_t)

    def _velocity_from_xstart_and_noise(self, x_start: Tensor, t: Indices, noise: Tensor) -> Tensor:
        t = self._indices(t, x_start)
        velocity: Tensor = self.schedule.add_noise(widened(noise), -x_start, t)
        return velocity
