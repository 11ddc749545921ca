"""Fits the variance and the steps of a DDPM that has no v channels, and measures the gain.

It fits on the first half of the images, and measures bits per dimension on the other half.
It needs lipv[diffusers].
"""

import argparse
import pickle
from functools import partial
from pathlib import Path

import diffusers
import lipv
import numpy
import torch
from PIL import Image, ImageOps
from tqdm import tqdm

VARIANCES = "fixed_small", "fixed_large", "fitted"


class Model:
    """A network and its one schedule, which `fit` and `respace` replace."""

    def __init__(self, name: str) -> None:
        pipeline = diffusers.DDPMPipeline.from_pretrained(name)
        self.unet, self.schedule = pipeline.unet, lipv.Schedule(pipeline.scheduler.betas)
        self.options = {"prediction": pipeline.scheduler.config.prediction_type, "clip": 1}
        self.generator = lipv.Generator(0)

    def read(self, paths: list[Path]) -> torch.Tensor:
        size = (self.unet.config.sample_size,) * 2
        pixels = numpy.stack(
            [ImageOps.fit(Image.open(path).convert("RGB"), size) for path in paths]
        )
        return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1

    @torch.no_grad()
    def run(self, x0: torch.Tensor, t: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Fresh noise, the x_t that it makes, and the network's output for that."""
        noise = lipv.normal(x0.shape, self.generator, x0.dtype)
        x = self.schedule.add_noise(x0, noise, t)
        return noise, x, torch.cat([self.unet(part, t).sample for part in x.split(16)])

    def fit(self, x0: torch.Tensor) -> None:
        # The error changes fastest at low timesteps, so more are measured there.
        last = len(self.schedule) - 1
        timesteps = numpy.unique((numpy.linspace(0, 1, 48) ** 3 * last).round())
        errors = []
        for t in tqdm(timesteps, "Measuring errors"):
            _, x, output = self.run(x0, int(t))
            step = self.schedule.posterior(output, x, t, variance="fixed_small", **self.options)
            errors.append((step.x0 - x0).square().mean().item())
        self.schedule = self.schedule.fit(timesteps, errors)

    def respace(self, steps: int, spacing: str) -> None:
        self.schedule = self.schedule.respace(steps, spacing)

    def terms(self, x0: torch.Tensor, t: int) -> numpy.ndarray:
        """One step's term of the bound, under each variance."""
        noise, _, output = self.run(x0, t)
        loss = partial(self.schedule.loss, output, x0, noise, t, data="pixels", **self.options)
        return numpy.array([loss(variance=kind).vb.mean().item() for kind in VARIANCES])

    def bounds(self, x0: torch.Tensor) -> numpy.ndarray:
        timesteps = tqdm(self.schedule.timesteps.tolist(), "Measuring the bound")
        return self.schedule.prior_bpd(x0).mean().item() + sum(self.terms(x0, t) for t in timesteps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, help="two or more, like the model's own")
    parser.add_argument("--model", default="google/ddpm-cifar10-32", help="a name or a folder")
    parser.add_argument("--steps", default=25, type=int)
    parser.add_argument("--out", default="fitted.pickle", type=Path, help="for the schedule")
    arguments = parser.parse_args()
    if len(arguments.images) < 2:
        parser.error("give at least two images: one to fit on, and one to measure on")

    model = Model(arguments.model)
    model.schedule.respace(arguments.steps)  # Refuses a bad count before the slow work.
    for_fitting, for_measuring = model.read(arguments.images).tensor_split(2)
    model.fit(for_fitting)
    model.respace(arguments.steps, "fitted")
    arguments.out.write_bytes(pickle.dumps(model.schedule))

    bounds = {}
    for name, spacing in ("even", "openai"), ("chosen", "fitted"):
        model.respace(arguments.steps, spacing)
        bounds[name] = model.bounds(for_measuring)
    print("bits/dim", *(f"{kind:>12}" for kind in VARIANCES))
    for name, row in bounds.items():
        print(f"{name:8}", *(f"{bound:12.3f}" for bound in row))
    print("chosen timesteps:", *model.schedule.timesteps)


if __name__ == "__main__":
    main()
