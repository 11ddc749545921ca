"""The inputs of python.py, and lipv's jobs as their users would otherwise write them.

Each formula is written once for NumPy, PyTorch and JAX, and is given a finished table.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import lipv
import lipv.torch
import numpy
import torch
from timing import Job

SCHEDULE = lipv.Schedule.linear(1000)
STEP_T = 500


def _table() -> Any:
    at = SCHEDULE.at(numpy.arange(1000))
    x0_from_x, x0_from_epsilon = at.alpha_bar**-0.5, (1 / at.alpha_bar - 1) ** 0.5
    columns = x0_from_x, x0_from_epsilon, at.mean_x0, at.mean_x, at.min_log_variance, at.gap
    return numpy.stack(columns, 1).astype(numpy.float32)


TABLE = _table()


def _columns(table: Any, t: Any, like: Any) -> list[Any]:
    """The table's columns at `t`, and then `t`, shaped to broadcast over the samples."""
    columns = [table[t, column] for column in range(table.shape[1])]
    return [column.reshape(-1, *[1] * (like.ndim - 1)) for column in [*columns, t]]


def step(xp: Any, output: Any, x: Any, noise: Any, t: Any, table: Any) -> Any:
    x0_from_x, x0_from_epsilon, mean_x0, mean_x, low, gap, t = _columns(table, t, x)
    epsilon, v = output[:, : x.shape[1]], output[:, x.shape[1] :]
    x0 = x0_from_x * x - x0_from_epsilon * epsilon
    deviation = xp.exp(0.5 * (low + (v + 1) / 2 * gap)) * (t > 0)
    return mean_x0 * x0 + mean_x * x + deviation * noise


def loss(xp: Any, data: str, output: Any, x0: Any, noise: Any, t: Any, table: Any) -> Any:
    """The batch's mean hybrid loss."""
    _, x0_from_epsilon, mean_x0, _, low, gap, t = _columns(table, t, x0)
    epsilon, v = output[:, : x0.shape[1]], output[:, x0.shape[1] :]
    stop = {torch: torch.detach, jnp: jax.lax.stop_gradient, numpy: numpy.asarray}[xp]
    error, rise = x0_from_epsilon * (noise - stop(epsilon)), (v + 1) / 2 * gap
    shrink = xp.exp(-rise)
    squared = (mean_x0 * error) ** 2 * xp.exp(-low) * shrink
    if data == "continuous":
        vb = 0.5 * (rise + squared + xp.where(t == 0, math.log(2 * math.pi) + low, shrink - 1))
    else:
        likelihood = _bin(xp, x0, error, xp.sqrt(xp.exp(-low) * shrink))
        vb = xp.where(t == 0, -xp.log(likelihood), 0.5 * (rise + squared + shrink - 1))
    return ((epsilon - noise) ** 2 + vb / math.log(2)).mean()


def _bin(xp: Any, x0: Any, error: Any, scale: Any) -> Any:
    def cdf(z: Any) -> Any:
        return 0.5 * (1 + xp.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))

    top = xp.where(x0 > 0.999, 1.0, cdf((1 / 255 - error) * scale))
    bottom = xp.where(x0 < -0.999, 0.0, cdf((-1 / 255 - error) * scale))
    return xp.clip(top - bottom, 1e-12, None)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, fullgraph=True)


def assert_agree(ours: torch.Tensor, theirs: Any) -> None:
    """A peer that computed something else would not be one."""
    theirs = theirs if isinstance(theirs, torch.Tensor) else torch.tensor(numpy.asarray(theirs))
    assert (ours - theirs.to(ours.device)).abs().mean() <= 1e-3 * ours.abs().mean()


class Case:
    """A batch, a small network, and each library's jobs on that network's output."""

    def __init__(
        self,
        shape: tuple[int, ...],
        device: str = "cpu",
        memory_format: torch.memory_format = torch.contiguous_format,
    ) -> None:
        # Compiled code would otherwise check each earlier shape before it found this one.
        torch.compiler.reset()
        torch.manual_seed(0)
        channels = shape[1]
        if len(shape) == 2:
            self.layer: torch.nn.Module = torch.nn.Linear(channels, 2 * channels, device=device)
        else:
            self.layer = torch.nn.Conv2d(channels, 2 * channels, 1, device=device)
        self.layer.requires_grad_(False)
        pixels = torch.randint(256, shape, device=device) / 127.5 - 1
        self.x, self.noise, self.x0 = (
            tensor.contiguous(memory_format=memory_format)
            for tensor in (*torch.randn(2, *shape, device=device), pixels)
        )
        self.t = torch.linspace(150, 850, shape[0], device=device).long()
        self.one_t = torch.tensor([STEP_T], device=device)
        self.table = torch.tensor(TABLE, device=device)
        self.generator = lipv.Generator(0)
        assert self.network().is_contiguous(memory_format=memory_format)

    def network(self) -> torch.Tensor:
        return self.layer(self.x)

    def network_for_training(self) -> torch.Tensor:
        """The backward pass ends at this output, so the network's own is not timed."""
        return self.network().requires_grad_()

    def copy(self, tensors: int) -> Job:
        """Moves as many bytes as a job that reads or writes this many tensors the size of x."""
        source, target = (self.x.new_ones(tensors * self.x.numel() // 2) for _ in range(2))
        return lambda _: target.copy_(source)

    def given(self, output: torch.Tensor) -> Any:
        return SCHEDULE.step(output, self.x, STEP_T, noise=self.noise)

    def generated(self, output: torch.Tensor) -> Any:
        return SCHEDULE.step(output, self.x, STEP_T, generator=self.generator)

    def trained(self, data: str) -> Job:
        def job(output: torch.Tensor) -> Any:
            losses = lipv.torch.loss(SCHEDULE, output, self.x0, self.noise, self.t, data=data)
            return torch.autograd.grad(losses.mean(), output)[0]

        return job

    def torch_steps(self) -> tuple[Job, Job, Job]:
        """With given noise, with noise from the compiled code, and with noise from torch.randn."""
        x, noise, t, table = self.x, self.noise, self.one_t, self.table
        given = compiled(lambda output, noise: step(torch, output, x, noise, t, table))
        fused = compiled(lambda output: step(torch, output, x, torch.randn_like(x), t, table))
        assert_agree(self.given(self.network()), given(self.network(), noise))
        return lambda output: given(output, noise), fused, lambda y: given(y, torch.randn_like(x))

    def torch_trained(self, data: str) -> Job:
        mean = compiled(lambda y: loss(torch, data, y, self.x0, self.noise, self.t, self.table))

        def job(output: torch.Tensor) -> Any:
            return torch.autograd.grad(mean(output), output)[0]

        assert_agree(*(each(self.network_for_training()) for each in (self.trained(data), job)))
        return job

    def jax_steps(self) -> tuple[Job, Job]:
        """With given noise and with JAX's own. JAX reads its own copy of the network's output."""
        arrays = self._in_jax(self.x, self.noise, self.one_t)
        key = jax.random.key(0)
        given = jax.jit(lambda *arrays: step(jnp, *arrays))
        own = jax.jit(
            lambda key, y, x, _, *rest: given(y, x, jax.random.normal(key, x.shape), *rest)
        )
        assert_agree(self.given(self.network()), given(*arrays))
        return self._waiting(lambda: given(*arrays)), self._waiting(lambda: own(key, *arrays))

    def jax_trained(self, data: str) -> Job:
        arrays = self._in_jax(self.x0, self.noise, self.t)
        both = jax.jit(jax.value_and_grad(lambda *arrays: loss(jnp, data, *arrays)))
        assert_agree(self.trained(data)(self.network_for_training()), both(*arrays)[1])
        return self._waiting(lambda: both(*arrays)[1])

    def _in_jax(self, *tensors: torch.Tensor) -> list[Any]:
        return [jnp.asarray(each.cpu().numpy()) for each in (self.network(), *tensors, self.table)]

    def _waiting(self, call: Callable[[], Any]) -> Job:
        """JAX returns before its work is done. On a GPU, so does everything else."""
        return (lambda _: call().block_until_ready()) if self.x.is_cpu else lambda _: call()
