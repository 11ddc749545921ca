"""Times the Python package beside NumPy, JAX, torch.compile and diffusers.

Usage: python.py [cuda]. The peers get fused, compiled code with their tables on the device.
"""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import lipv
import lipv.torch
import numpy
import torch

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cpu"
SHAPES = [(1, 4, 32, 32), (4, 3, 128, 128), (16, 3, 256, 256)]
SCHEDULE = lipv.Schedule.linear(1000)
TABLE = numpy.array([SCHEDULE.at(t) for t in range(1000)], numpy.float32)
Job = Callable[[], Any]


def microseconds(job: Job) -> float:
    """The median of 7 rounds. On a GPU, a round queues its calls and then waits for them."""

    def run(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = job()
            if DEVICE == "cpu" and getattr(job, "is_jax", False):
                jax.block_until_ready(result)
        if DEVICE == "cuda":
            jax.block_until_ready(result) if getattr(
                job, "is_jax", False
            ) else torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    # The last library's threads spin for a while before they sleep.
    time.sleep(0.25)
    run(3)
    calls = max(3, int(0.02 / run(5)))
    return statistics.median(run(calls) for _ in range(7)) * 1e6


def in_jax(job: Job) -> Job:
    job.is_jax = True  # type: ignore[attr-defined]
    return job


def report(label: str, shape: tuple[int, ...], ours: Job, target: str, **peers: Job) -> None:
    own, times = microseconds(ours), {name: microseconds(job) for name, job in peers.items()}
    fastest = min(time for name, time in times.items() if name != "copy")
    others = ", ".join(f"{name} {time:.1f}" for name, time in times.items())
    size = "x".join(map(str, shape))
    print(
        f"{label:28} {size:14} {own:9.1f} {fastest / own:6.1f}x {target:>6}   {others}", flush=True
    )


def columns(table: Any, t: Any) -> Any:
    return [table[t, column].reshape(-1, 1, 1, 1) for column in range(TABLE.shape[1])]


def peer_step(xp: Any, table: Any, output: Any, x: Any, t: Any, noise: Any) -> Any:
    _, alpha_bar, _, _, mean_x0, mean_x, low, gap = columns(table, t)
    epsilon, v = output[:, : x.shape[1]], output[:, x.shape[1] :]
    x0 = (x - xp.sqrt(1 - alpha_bar) * epsilon) * (1 / xp.sqrt(alpha_bar))
    deviation = xp.exp(0.5 * (low + (v + 1) / 2 * gap)) * (t > 0).reshape(-1, 1, 1, 1)
    return mean_x0 * x0 + mean_x * x + deviation * noise


def peer_loss(xp: Any, stop: Any, table: Any, output: Any, x0: Any, noise: Any, t: Any) -> Any:
    _, alpha_bar, _, _, mean_x0, _, low, gap = columns(table, t)
    epsilon, v = output[:, : x0.shape[1]], output[:, x0.shape[1] :]
    error = xp.sqrt((1 - alpha_bar) / alpha_bar) * (noise - stop(epsilon))
    u = (v + 1) / 2 * gap
    scale = xp.exp(-0.5 * (low + u))
    kl = 0.5 * (u - 1 + xp.exp(-u) + (mean_x0 * error * scale) ** 2)

    def cdf(z: Any) -> Any:
        return 0.5 * (1 + xp.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))

    top = xp.where(x0 > 0.999, 1.0, cdf((1 / 255 - error) * scale))
    bottom = xp.where(x0 < -0.999, 0.0, cdf((-1 / 255 - error) * scale))
    nll = -xp.log(xp.clip(top - bottom, 1e-12, None))
    vb = xp.where((t == 0).reshape(-1, 1, 1, 1), nll, kl) / math.log(2)
    return ((epsilon - noise) ** 2 + vb).mean((1, 2, 3)).sum()


def copy_of(elements: int) -> Job:
    """Moves as many bytes as a job that reads and writes this many floats in all."""
    source, target = (torch.ones(elements // 2, device=DEVICE) for _ in range(2))
    return lambda: target.copy_(source)


class Tensors:
    """The same inputs for each library. lipv takes NumPy's on the CPU, and PyTorch's on a GPU."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        doubled = (shape[0], 2 * shape[1], *shape[2:])
        arrays = [lipv.normal(size, seed) for seed, size in enumerate([doubled, shape, shape])]
        arrays[0] *= 0.5
        arrays += [numpy.linspace(150, 850, shape[0]).astype(numpy.int64), TABLE]
        self.torch = [torch.from_numpy(array).to(DEVICE) for array in arrays]
        self.jax = [jnp.asarray(array) for array in arrays]
        self.ours = arrays if DEVICE == "cpu" else self.torch
        torch._dynamo.reset()


def steps(shape: tuple[int, ...]) -> None:
    tensors, size = Tensors(shape), math.prod(shape)
    output, x, noise, t, _ = tensors.ours
    key = jax.random.key(0)
    jax_given = jax.jit(lambda o, x, z, t, table: peer_step(jnp, table, o, x, t, z))
    jax_own = jax.jit(
        lambda k, o, x, _, t, table: jax_given(o, x, jax.random.normal(k, shape), t, table)
    )
    given = torch.compile(lambda o, x, z, t, table: peer_step(torch, table, o, x, t, z))
    own = torch.compile(
        lambda o, x, _, t, table: peer_step(torch, table, o, x, t, torch.randn_like(x))
    )
    expected = SCHEDULE.step(output, x, t, noise=noise)
    numpy.testing.assert_allclose(
        jax_given(*tensors.jax), torch.as_tensor(expected).cpu(), atol=1e-3
    )

    report(
        "step, given noise",
        shape,
        lambda: SCHEDULE.step(output, x, 500, noise=noise),
        "2x",
        jax=in_jax(lambda: jax_given(*tensors.jax)),
        compile=lambda: given(*tensors.torch),
        copy=copy_of(5 * size),
    )
    report(
        "step, own noise",
        shape,
        lambda: SCHEDULE.step(output, x, 500, seed=1),
        "4x" if DEVICE == "cpu" else "2x",
        jax=in_jax(lambda: jax_own(key, *tensors.jax)),
        compile=lambda: own(*tensors.torch),
        copy=copy_of(4 * size),
    )


def losses(shape: tuple[int, ...]) -> None:
    tensors = Tensors(shape)
    output, x0, noise, t, _ = tensors.ours
    jax_loss = jax.jit(
        jax.value_and_grad(
            lambda o, x, z, t, table: peer_loss(jnp, jax.lax.stop_gradient, table, o, x, z, t)
        )
    )
    compiled = torch.compile(
        lambda o, x, z, t, table: peer_loss(torch, torch.detach, table, o, x, z, t)
    )
    leaf, *rest = tensors.torch
    leaf = leaf.clone().requires_grad_()
    expected = torch.as_tensor(SCHEDULE.loss(output, x0, noise, t, data="pixels").grad).cpu()
    numpy.testing.assert_allclose(
        jax_loss(*tensors.jax)[1], expected, atol=1e-3 * float(expected.abs().max())
    )

    peers = {
        "jax": in_jax(lambda: jax_loss(*tensors.jax)),
        "compile": lambda: torch.autograd.grad(compiled(leaf, *rest), leaf),
    }
    target = "6x" if DEVICE == "cpu" else "2.5x" if shape[0] > 16 else "2x"
    report(
        "loss and gradient",
        shape,
        lambda: SCHEDULE.loss(output, x0, noise, t, data="pixels"),
        target,
        **peers,
        copy=copy_of(6 * math.prod(shape)),
    )
    report(
        "  all at the first step",
        shape,
        lambda: SCHEDULE.loss(output, x0, noise, 0, data="pixels"),
        "1x",
        **peers,
    )
    report(
        "  through autograd",
        shape,
        lambda: torch.autograd.grad(
            lipv.torch.loss(SCHEDULE, leaf, *rest[:3], data="pixels").sum(), leaf
        ),
        "",
        compile=peers["compile"],
    )


def variances(size: int, dtype: Any) -> None:
    v, (beta, alpha_bar, previous, beta_tilde) = lipv.normal(size, 0, dtype), SCHEDULE.at(500)[:4]

    def plain() -> Any:
        f = (v + 1) / 2
        return numpy.exp(f * math.log(beta) + (1 - f) * math.log(beta_tilde))

    target = "5x" if size == 196608 else ""
    report(
        f"variance, {v.dtype}",
        v.shape,
        lambda: lipv.variance(v, beta, alpha_bar, previous),
        target,
        numpy=plain,
        copy=v.copy,
    )
    if dtype == numpy.float64:
        report(
            "learned_variance",
            v.shape,
            lambda: lipv.learned_variance(v, beta, alpha_bar, previous),
            target,
            numpy=lambda: plain().round(6),
        )


def beside_diffusers(shape: tuple[int, ...]) -> None:
    import diffusers
    from lipv.diffusers import DDPMScheduler

    output, x = Tensors(shape).torch[:2]
    generator = torch.Generator(DEVICE)

    def step_of(kind: Any, **options: Any) -> Job:
        scheduler = kind(variance_type="learned_range", sample_max_value=1.5, **options)
        scheduler.set_timesteps(100)
        t = scheduler.timesteps[50]
        return lambda: scheduler.step(output, t, x, generator=generator)

    theirs, thresholded = (
        step_of(diffusers.DDPMScheduler),
        step_of(diffusers.DDPMScheduler, thresholding=True),
    )
    report(
        "step on tensors, own noise",
        shape,
        lambda: SCHEDULE.step(output, x, 500, seed=1, clip=1),
        "10x",
        diffusers=theirs,
    )
    report(
        "  thresholded",
        shape,
        lambda: SCHEDULE.step(output, x, 500, seed=1, threshold=(0.995, 1.5)),
        "5x",
        diffusers=thresholded,
    )
    report("drop-in scheduler", shape, step_of(DDPMScheduler), "2x", diffusers=theirs)
    report(
        "  thresholded", shape, step_of(DDPMScheduler, thresholding=True), "", diffusers=thresholded
    )


def main() -> None:
    where = torch.cuda.get_device_name() if DEVICE == "cuda" else f"{lipv.num_threads()} threads"
    print(f"{where}; NumPy {numpy.__version__}, JAX {jax.__version__}, PyTorch {torch.__version__}")
    print(f"{'job':28} {'shape':14} {'lipv, us':>9} {'ratio':>7} target   peers, us")
    shapes = SHAPES + [(7, 3, 37, 101)] if DEVICE == "cpu" else SHAPES[:2] + [(256, 3, 256, 256)]
    for job in (steps, losses, beside_diffusers) if DEVICE == "cpu" else (steps, losses):
        for shape in shapes:
            job(shape)
    for size in (16, 4096, 196608, 32_000_000) if DEVICE == "cpu" else ():
        variances(size, numpy.float32)
        variances(size, numpy.float64)


if __name__ == "__main__":
    main()
