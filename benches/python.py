"""Times the Python package beside torch.compile, JAX, NumPy and diffusers.

Usage: python.py [SECTION ...]. With none, it runs every section but `cuda`.

On the CPU each call is timed alone, straight after the small PyTorch layer that makes its input,
since that is where programs make it. Types are f32 unless a row says otherwise.
"""

import math
import os
import sys
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Compiling in other processes would take the cores from the calls that are being timed.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import jax
import lipv
import numpy
import peers
import torch
from peers import SCHEDULE, STEP_T, Case
from python_cuda import cuda
from python_features import features
from python_formulas import compiled, gradients, multistep
from timing import Job, Row, after, back_to_back, heading

SMALL, MIDDLE, LARGE = (1, 4, 32, 32), (4, 3, 128, 128), (16, 3, 256, 256)
SHAPES = SMALL, (32, 4, 32, 32), MIDDLE, LARGE
TOKENS = 2048, 16
ODD_SHAPES = (7, 3, 37, 101), (3, 5, 211, 67), (24, 4, 32, 32), (6, 3, 112, 112)


def is_large(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) >= 90_000


def given(shapes: Any = SHAPES) -> None:
    for shape in shapes:
        case = Case(shape)
        jobs = {"lipv": case.given, "torch.compile": case.torch_steps()[0], "copy": case.copy(5)}
        jobs["JAX"] = case.jax_steps()[0]
        row = Row("step, given noise", shape, after(case.network, jobs))
        row.faster_than("torch.compile", target="1.3x, or" if is_large(shape) else "")
        row.time_over("copy", target="1.15x" if is_large(shape) else "")
        row.faster_than("JAX")


def generated() -> None:
    for shape in SHAPES:
        case = Case(shape)
        _, fused, drawn = case.torch_steps()
        others = {"torch.compile": fused, "randn, then compiled": drawn}
        times = after(case.network, {"lipv": case.generated, **others})
        times |= back_to_back(case.network(), {"lipv back to back": case.generated})
        row = Row("step, generated noise", shape, times)
        row.faster_than(*others)
        row.time_over("lipv back to back", target="1.2x")


def continuous(shapes: Any = (*SHAPES, TOKENS)) -> None:
    for shape in shapes:
        case = Case(shape)
        jobs = {
            "lipv": case.trained("continuous"),
            "torch.compile": case.torch_trained("continuous"),
        }
        jobs["JAX"] = case.jax_trained("continuous")
        row = Row("loss and backward, continuous", shape, after(case.network_for_training, jobs))
        row.faster_than("torch.compile", target="1.5x" if is_large(shape) else "1.2x")
        row.faster_than("JAX")


def pixels() -> None:
    for shape, is_lowest in (SMALL, False), (MIDDLE, False), (LARGE, False), (MIDDLE, True):
        case = Case(shape)
        if is_lowest:
            case.t.zero_()
        others = {"torch.compile": case.torch_trained("pixels"), "JAX": case.jax_trained("pixels")}
        times = after(case.network_for_training, {"lipv": case.trained("pixels"), **others})
        label = "  with every sample at t = 0" if is_lowest else "loss and backward, pixels"
        Row(label, shape, times).faster_than(*others)


def channels_last() -> None:
    for shape in SHAPES[1:]:
        cases = Case(shape, memory_format=torch.channels_last), Case(shape)
        for label, target, job, network in [
            ("step, given", "1.3x", lambda case: case.given, Case.network),
            ("step, generated", "2x", lambda case: case.generated, Case.network),
            ("loss", "1.3x", lambda case: case.trained("continuous"), Case.network_for_training),
        ]:
            jobs = dict(zip(("lipv", "lipv, plain format"), map(job, cases), strict=True))
            networks = {name: network.__get__(case) for name, case in zip(jobs, cases, strict=True)}
            row = Row(f"channels-last {label}", shape, after(networks, jobs))
            row.time_over("lipv, plain format", target=target)


def odd() -> None:
    given(ODD_SHAPES)
    continuous(ODD_SHAPES)


def variance_jobs(xp: Any) -> tuple[Job, Job, Job]:
    """lipv's call, its rounded call, and one `exp` with the coefficients worked out beforehand."""
    at = SCHEDULE.at(STEP_T)
    beta, alpha_bar, alpha_bar_prev = at.beta, at.alpha_bar, at.alpha_bar_prev
    a, b = at.gap / 2, at.min_log_variance + at.gap / 2
    return (
        lambda v: lipv.variance(v, beta, alpha_bar, alpha_bar_prev),
        lambda v: lipv.learned_variance(v, beta, alpha_bar, alpha_bar_prev),
        lambda v: xp.exp(a * v + b),
    )


def network_of(size: int, dtype: torch.dtype) -> Any:
    """Gives a vector of this many elements."""
    case = Case((1, 2, size // 16, 4))
    layer, x = case.layer.to(dtype), case.x.to(dtype)
    return lambda: layer(x).flatten()


def small() -> None:
    """Calls on NumPy arrays that are too small for their arithmetic to matter."""
    full, _, one_exp = variance_jobs(numpy)
    vector, case = network_of(16, torch.float64), Case((1, 4, 2, 2))
    x, noise, t = case.x.numpy(), case.noise.numpy(), case.one_t.numpy()
    steps = {
        "lipv": lambda output: SCHEDULE.step(output, x, STEP_T, noise=noise),
        "NumPy": lambda output: peers.step(numpy, output, x, noise, t, peers.TABLE),
    }
    variances = {"lipv": full, "NumPy's one exp": one_exp}

    times = after(lambda: vector().numpy(), variances)
    Row("variance on an array, f64", (16,), times).time_over("NumPy's one exp", target="1.5x")
    times = back_to_back(vector().numpy(), variances)
    Row("  back to back", (16,), times).time_over("NumPy's one exp", target="1.5x")
    times = after(lambda: case.network().numpy(), steps)
    Row("step on arrays", x.shape, times).faster_than("NumPy")
    times = back_to_back(case.network().numpy(), steps)
    Row("  back to back", x.shape, times).faster_than("NumPy")


def variance() -> None:
    full, rounded, one_exp = variance_jobs(numpy)
    for size in map(math.prod, (SMALL, MIDDLE, LARGE)):
        for label, dtype, job, peer in [
            ("variance on an array, f32", torch.float32, full, one_exp),
            ("variance on an array, f64", torch.float64, full, one_exp),
            ("learned_variance, f64", torch.float64, rounded, lambda v: one_exp(v).round(6)),
        ]:
            vector = network_of(size, dtype)
            jobs = {"lipv": job, "NumPy's one exp": peer, "copy": numpy.ndarray.copy}
            row = Row(label, (size,), after(lambda vector=vector: vector().numpy(), jobs))
            row.faster_than("NumPy's one exp")
            row.time_over("copy")
        vector, fused = network_of(size, torch.float32), peers.compiled(variance_jobs(torch)[2])
        jobs = {"lipv": full, "torch.compile": fused, "copy": torch.clone}
        row = Row("variance on a tensor, f32", (size,), after(vector, jobs))
        row.faster_than("torch.compile")
        row.time_over("copy")


def diffusers() -> None:
    from diffusers import DDPMScheduler as Original
    from lipv.diffusers import DDPMScheduler

    def step_of(kind: Any, x: torch.Tensor, thresholding: bool) -> Job:
        scheduler = kind(
            variance_type="learned_range", thresholding=thresholding, sample_max_value=1.5
        )
        scheduler.set_timesteps(100)
        t, generator = scheduler.timesteps[50], torch.Generator()
        return lambda output: scheduler.step(output, t, x, generator)

    for shape in SMALL, MIDDLE, LARGE:
        case = Case(shape)
        for suffix, limit in ("", {"clip": 1}), (", thresholded", {"threshold": (0.995, 1.5)}):
            options = {"generator": case.generator, **limit}
            jobs = {
                "lipv": step_of(DDPMScheduler, case.x, "threshold" in limit),
                "direct": lambda y, x=case.x, o=options: SCHEDULE.step(y, x, STEP_T, **o),
                "diffusers": step_of(Original, case.x, "threshold" in limit),
            }
            times = after(case.network, jobs)
            Row(f"drop-in scheduler{suffix}", shape, times).faster_than("diffusers", target="1x")
            Row(f"Schedule.step{suffix}", shape, times, "direct").faster_than("diffusers")


def cifar10() -> None:
    """After a real network, which leaves nothing of the step's code or data in any cache."""
    from diffusers import DDPMScheduler as Original
    from diffusers import UNet2DModel
    from lipv.diffusers import DDPMScheduler

    unet, x = UNet2DModel.from_pretrained("google/ddpm-cifar10-32"), torch.randn(4, 3, 32, 32)
    original, generator = Original(variance_type="fixed_large"), torch.Generator()

    def step_of(scheduler: Any) -> Job:
        scheduler.set_timesteps(100)
        t = scheduler.timesteps[50]
        return lambda output: scheduler.step(output, t, x, generator)

    jobs = {
        "lipv": step_of(DDPMScheduler.from_config(original.config)),
        "diffusers": step_of(original),
        "torch.randn alone": lambda _: torch.randn(x.shape, generator=generator),
    }
    with torch.no_grad():
        times = after(lambda: unet(x, 490).sample, jobs, fewest_rounds=6)
    row = Row("drop-in scheduler, after CIFAR-10", x.shape, times)
    row.faster_than("diffusers", target="2x")
    row.time_over("torch.randn alone")


CPU_SECTIONS = [
    given,
    generated,
    continuous,
    pixels,
    channels_last,
    odd,
    small,
    variance,
    diffusers,
]
CPU_SECTIONS += gradients, compiled, multistep, features, cifar10
SECTIONS = {section.__name__.replace("_", "-"): section for section in (*CPU_SECTIONS, cuda)}


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in SECTIONS]:
        sys.exit(f"there is no section called {unknown[0]}: choose from {', '.join(SECTIONS)}")
    print(
        f"lipv {lipv.__version__} with {lipv.num_threads()} threads, PyTorch {torch.__version__} "
        f"with {torch.get_num_threads()}, NumPy {numpy.__version__}, JAX {jax.__version__}"
    )
    heading()
    for section in [SECTIONS[name] for name in names] or CPU_SECTIONS:
        section()


if __name__ == "__main__":
    main(sys.argv[1:])
