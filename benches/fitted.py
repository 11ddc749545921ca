"""Measures the fitted variance for docs/training.md, and draws it. Give it 32 CIFAR-10 images."""

import sys
from pathlib import Path

import lipv
import matplotlib.pyplot as plt
import numpy
import torch

DOCS = Path(__file__).parents[1] / "docs"
sys.path.append(str(DOCS.parent / "examples"))

from fit import VARIANCES, Model  # noqa: E402

COUNTS = [5, 10, 25, 50]
COLOURS = "tab:green", "tab:red", "tab:blue"


def bound_of_every_step(model: Model, x0: torch.Tensor) -> numpy.ndarray:
    """Above the lowest 40 the terms change slowly, so the middle of each 12 stands for them all."""
    weights = dict.fromkeys(range(40), 1) | dict.fromkeys(range(46, 1000, 12), 12)
    model.respace(1000, "openai")
    terms = (weight * model.terms(x0, t) for t, weight in weights.items())
    return model.schedule.prior_bpd(x0).mean().item() + sum(terms)


def bounds_at(model: Model, steps: int, spacing: str, x0: torch.Tensor) -> numpy.ndarray:
    model.respace(steps, spacing)
    return model.bounds(x0)


def chart(model: Model, x0: torch.Tensor) -> None:
    every_step = bound_of_every_step(model, x0)
    print("all", every_step.round(3), flush=True)
    figure, axes = plt.subplots(figsize=(7, 4))
    for spacing, name, style in [("fitted", "chosen", "o-"), ("openai", "even", "o:")]:
        bounds = numpy.array([bounds_at(model, n, spacing, x0) for n in COUNTS])
        print(name, COUNTS, bounds.round(3).tolist(), flush=True)
        for column, variance, colour in zip(bounds.T, VARIANCES, COLOURS, strict=True):
            axes.plot(COUNTS, column, style, color=colour, label=f"{variance}, {name} steps")
    axes.axhline(every_step[:2].min(), color="black", linewidth=1, label="all 1,000 steps, fixed")
    axes.set(xscale="log", xlabel="steps", ylabel="bits per dimension", ylim=(3.5, 8.5))
    axes.set_xticks(COUNTS, map(str, COUNTS))
    axes.set_xticks([], minor=True)
    axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    figure.tight_layout()
    figure.savefig(DOCS / "fitted.png", dpi=90)


@torch.no_grad()
def samples(model: Model) -> None:
    rows = [(variance, "openai") for variance in VARIANCES] + [("fitted", "fitted")]
    figure, panels = plt.subplots(len(rows), figsize=(6, 4.6))
    for (variance, spacing), axes in zip(rows, panels, strict=True):
        model.respace(25, spacing)
        chain, generator = model.schedule, lipv.Generator(1)
        x = lipv.normal((6, 3, 32, 32), generator, torch.float32)
        for t in chain.timesteps.tolist():
            output = model.unet(x, t).sample
            x = chain.step(output, x, t, generator=generator, variance=variance, **model.options)
        axes.imshow(torch.cat(list(x), 2).permute(1, 2, 0).clamp(-1, 1) / 2 + 0.5)
        steps = "chosen" if spacing == "fitted" else "even"
        axes.set_title(f"{variance}, 25 {steps} steps", fontsize=9)
        axes.axis("off")
    figure.tight_layout()
    figure.savefig(DOCS / "fitted_samples.png", dpi=90)


if __name__ == "__main__":
    cifar = Model("google/ddpm-cifar10-32")
    for_fitting, for_measuring = cifar.read(list(map(Path, sys.argv[1:]))).tensor_split(2)
    cifar.fit(for_fitting)
    samples(cifar)
    chart(cifar, for_measuring)
