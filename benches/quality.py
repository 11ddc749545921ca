"""Measures the quality of each sampler against its number of network calls.

Usage: quality.py digits | cifar | share | loop [MODULE]

digits  trains a small network with v, and draws docs/quality.png. It takes a few minutes.
cifar   runs google/ddpm-cifar10-32 beside diffusers. It takes five minutes on two cores.
share   gives the share of that model's pipeline that a faster step could save.
loop    times whole loops. MODULE names your copy of OpenAI's code, as it does for openai.py.
"""

import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

import digits
import lipv
import lipv.openai
import matplotlib.pyplot as plt
import numpy
import torch
from timing import after, back_to_back
from torch import Tensor

STEPS = 5, 10, 20, 50, 100
CHARTED = "the paper's sampler", "DDIM", "multistep"


def fitted_to(network: digits.Network, images: Tensor) -> lipv.Schedule:
    schedule, timesteps, errors = (
        digits.SCHEDULE,
        numpy.unique(numpy.linspace(0, 10, 40) ** 3 // 1.001),
        [],
    )
    for t in timesteps.astype(int).tolist():
        x = schedule.add_noise(images, lipv.normal(images.shape, t, device="cpu"), t)
        x0 = schedule.posterior(network(x, torch.full((len(x),), t)), x, t, clip=1).x0
        errors.append((x0 - images).square().mean().item())
    return schedule.fit(timesteps, errors)


def on_digits() -> None:
    images, labels = digits.data()
    network, features = digits.trained(images), digits.classifier_features(images, labels)
    schedule = fitted_to(network, images[::5])
    samplers: dict[str, dict[str, Any]] = {
        "the paper's sampler": {},
        "  with the fixed small variance": {"variance": "fixed_small"},
        "  with the fitted variance": {"variance": "fitted"},
        "  with the fitted spacing": {"spacing": "fitted"},
        "  with both": {"variance": "fitted", "spacing": "fitted"},
        "DDIM": {"sampler": "ddim"},
        "multistep": {"sampler": "multistep"},
        "  with its spacing": {"sampler": "multistep", "spacing": "multistep"},
        "  at eta 1": {"sampler": "multistep", "eta": 1},
        "  with the fitted spacing ": {"sampler": "multistep", "spacing": "fitted"},
    }

    def distances(steps: int, spacing: str = "openai", **options: Any) -> tuple[float, float]:
        width, generator = digits.SIZE * (1 if "variance" in options else 2), lipv.Generator(0)
        x = lipv.normal((3000, digits.SIZE), generator, device="cpu")
        x = schedule.respace(steps, spacing).sample(
            lambda x, t: network(x, t)[:, :width], x, generator=generator, clip=1, **options
        )
        return digits.frechet_distance(features(x), features(images)), digits.frechet_distance(
            x, images
        )

    print("Fréchet distance from the data, on a classifier's features and on pixels")
    print(f"{'steps':34}", *(f"{steps:>13}" for steps in STEPS))
    table = {}
    for name, options in samplers.items():
        table[name] = [distances(steps, **options) for steps in STEPS]
        print(f"{name:34}", *(f"{a:7.1f},{b:5.2f}" for a, b in table[name]), flush=True)
    print("goal: multistep at 10 steps beats the paper's sampler at 100")

    figure, axes = plt.subplots(figsize=(6.5, 3.4))
    for name in CHARTED:
        axes.plot(STEPS, [row[0] for row in table[name]], marker="o", label=name)
    axes.set(xscale="log", xlabel="network calls", ylabel="Fréchet distance (lower is better)")
    axes.set(ylim=(0, None), title="Samples of a small network with v, trained on MNIST")
    axes.set_xticks(STEPS, map(str, STEPS))
    axes.minorticks_off()
    axes.legend()
    figure.tight_layout()
    figure.savefig(Path(__file__).parents[1] / "docs/quality.png", dpi=90)


def on_cifar() -> None:
    import diffusers

    unet = diffusers.UNet2DModel.from_pretrained("google/ddpm-cifar10-32")
    schedule, noise = lipv.Schedule.linear(1000), lipv.normal((8, 3, 32, 32), 0, device="cpu")

    def ours(sampler: str, steps: int, spacing: str = "openai") -> Tensor:
        options = {"sampler": sampler, "variance": "fixed_small"}
        return schedule.respace(steps, spacing).sample(
            lambda x, t: unet(x, t).sample, noise, **options
        )

    def theirs(steps: int) -> Tensor:
        scheduler, x = diffusers.DPMSolverMultistepScheduler(), noise
        scheduler.set_timesteps(steps)
        for t in scheduler.timesteps:
            x = scheduler.step(unet(x, t).sample, t, x).prev_sample
        return x

    converged = ours("multistep", 150)
    print("Root mean square distance from the samples of 150 multistep steps")
    for name, sample, counts in [
        ("DDIM", lambda steps: ours("ddim", steps), (10, 20, 80)),
        ("multistep", lambda steps: ours("multistep", steps), (10, 20)),
        ("  with its spacing", lambda steps: ours("multistep", steps, "multistep"), (10, 20)),
        ("diffusers", theirs, (10, 20)),
    ]:
        errors = {steps: (sample(steps) - converged).square().mean().sqrt() for steps in counts}
        print(
            f"{name:18}",
            *(f"{steps:4}: {error:.4f}" for steps, error in errors.items()),
            flush=True,
        )
    print("goals: multistep at 20 beats DDIM at 80, and has 2/3 of diffusers' error at 10 and 20")


def share() -> None:
    import diffusers

    pipeline = diffusers.DDPMPipeline.from_pretrained("google/ddpm-cifar10-32")
    for batch in 1, 4:
        x = torch.randn(batch, 3, 32, 32)
        network = partial(pipeline.unet, x, 500)
        jobs = {
            "network": lambda _, network=network: network(),
            "step": lambda output, x=x: pipeline.scheduler.step(output.sample, 500, x),
        }
        times = after(network, jobs)
        part = times["step"] / sum(times.values())
        print(f"a batch of {batch}: diffusers' step takes {part:.2%} of the time")


def on_cosine_schedule(library: Any, steps: str) -> Any:
    """DiT's factory and guided-diffusion's have different names for the schedule."""
    if hasattr(library, "create_diffusion"):
        return library.create_diffusion(steps, noise_schedule="squaredcos_cap_v2")
    return library.create_gaussian_diffusion(
        timestep_respacing=steps, noise_schedule="cosine", learn_sigma=True
    )


def loop(module: str = "lipv.openai") -> None:
    images, labels = digits.data()
    network, features = digits.trained(images), digits.classifier_features(images, labels)
    original = on_cosine_schedule(importlib.import_module(module), "100")
    swapped, short = on_cosine_schedule(lipv.openai, "100"), digits.SCHEDULE.respace(10)
    jobs = {
        f"{module}, 100 steps": lambda x: original.p_sample_loop(network, x.shape, x, device="cpu"),
        "the swap, 100 steps": lambda x: swapped.p_sample_loop(network, x.shape, x, device="cpu"),
        "multistep, 10 steps": lambda x: short.sample(network, x, sampler="multistep", clip=1),
    }
    batches = 1, 16, 256
    times = [back_to_back(torch.randn(batch, digits.SIZE), jobs) for batch in batches]

    noise, first = torch.randn(3000, digits.SIZE), next(iter(jobs))
    print("Milliseconds and speed for each size of batch, then the Fréchet distance on features")
    print(f"{'':24}", *(f"{batch:>15}" for batch in batches))
    for name, job in jobs.items():
        cells = (f"{row[name] / 1000:8.1f},{row[first] / row[name]:5.1f}x" for row in times)
        distance = digits.frechet_distance(features(job(noise)), features(images))
        print(f"{name:24}", *cells, f"{distance:8.1f}", flush=True)
    print("goal: multistep has 10x the speed, and samples that are at least as good")


if __name__ == "__main__":
    sections: dict[str, Any] = {
        "digits": on_digits,
        "cifar": on_cifar,
        "share": share,
        "loop": loop,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in sections:
        sys.exit(__doc__)
    with torch.no_grad():
        sections[sys.argv[1]](*sys.argv[2:])
