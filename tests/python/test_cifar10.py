"""The C example that runs a real model, beside diffusers with the same weights and noise."""

from unittest.mock import patch

import diffusers
import lipv
import numpy
import pytest
import torch
from conftest import ROOT, need, run
from diffusers.pipelines.ddpm import pipeline_ddpm
from diffusers.schedulers import scheduling_ddpm
from PIL import Image

SHAPE = 4, 3, 32, 32


class Reference:
    """The example's three jobs in diffusers. Only the noise comes from lipv."""

    def __init__(self, steps, **changes):
        self.pipeline = diffusers.DDPMPipeline.from_pretrained("google/ddpm-cifar10-32")
        self.scheduler = self.pipeline.scheduler = diffusers.DDPMScheduler.from_config(
            self.pipeline.scheduler.config, **changes
        )
        self.scheduler.set_timesteps(steps)
        self.steps, self.generator = steps, lipv.Generator(1)

    def normal(self, *_, **__):
        return lipv.normal(SHAPE, self.generator, torch.float32)

    def noise_of_a_step(self, t):
        """A step from zero leaves only its noise, whatever the schedule."""
        schedule, zero = lipv.Schedule.linear(1000), torch.zeros(SHAPE, dtype=torch.float64)
        x = schedule.step(zero, zero, t, generator=self.generator, variance="fixed_large")
        return (x / schedule.at(t).beta ** 0.5).float()

    def step(self, output, t, x, generator=None):
        with patch.object(scheduling_ddpm, "randn_tensor", return_value=self.noise_of_a_step(t)):
            return diffusers.DDPMScheduler.step(self.scheduler, output, t, x)

    def denoise(self, x, t):
        return self.step(self.pipeline.unet(x, t).sample, t, x).prev_sample

    def sample(self):
        with (
            patch.object(pipeline_ddpm, "randn_tensor", self.normal),
            patch.object(self.scheduler, "step", self.step),
        ):
            images = self.pipeline(SHAPE[0], num_inference_steps=self.steps, output_type="np")
        return torch.from_numpy(images.images).permute(0, 3, 1, 2) * 2 - 1

    def img2img(self, original):
        timesteps = self.scheduler.timesteps[self.steps * 4 // 5 :]
        x = self.scheduler.add_noise(original, self.normal(), timesteps[0])
        for t in timesteps:
            x = self.denoise(x, t)
        return x

    def inpaint(self, original):
        """RePaintPipeline has a step of its own, so this takes only its order of timesteps."""
        repaint = diffusers.RePaintScheduler()
        repaint.set_timesteps(self.steps, jump_length=5, jump_n_sample=3)
        is_known, alpha_bar = torch.arange(32) < 16, self.scheduler.alphas_cumprod
        x, last = self.normal(), len(alpha_bar)
        for t in repaint.timesteps:
            if t < last:
                known = self.scheduler.add_noise(original, self.normal(), t)
                x = self.denoise(torch.where(is_known, known, x), t)
            else:
                # The step from `last` is undone.
                below = self.scheduler.previous_timestep(last)
                alpha = alpha_bar[last] / (alpha_bar[below] if below >= 0 else 1)
                x = alpha.sqrt() * x + (1 - alpha).sqrt() * self.normal()
            last = t
        return torch.where(is_known, original, x)


def drawn_by_the_example(steps, kind, folder):
    need("micromamba")
    run("make", "cifar10", f"ARGS={steps} {kind} {folder / 'floats'}", cwd=ROOT)
    return torch.from_numpy(numpy.fromfile(folder / "floats", numpy.float32)).view(3, *SHAPE)


@torch.no_grad()
def test_the_example_s_multistep_rows_are_those_of_sample(tmp_path):
    found, reference = drawn_by_the_example(6, "multistep", tmp_path), Reference(6)
    schedule, unet = lipv.Schedule.linear(1000).respace(6, "multistep"), reference.pipeline.unet
    options = {"sampler": "multistep", "variance": "fixed_small", "clip": 1}
    options["generator"] = reference.generator
    sampled = schedule.sample(lambda x, t: unet(x, t).sample, reference.normal(), **options)
    start = schedule.timesteps[4]
    noisy = schedule.add_noise(sampled, reference.normal(), start)
    varied = schedule.sample(lambda x, t: unet(x, t).sample, noisy, start=start, **options)
    assert (found[:2] - torch.stack([sampled, varied])).abs().max() < 1e-3


@pytest.mark.parametrize(("steps", "variance"), [(6, "small"), (2, "large")])
@torch.no_grad()
def test_the_example_agrees_with_diffusers(steps, variance, tmp_path):
    found = drawn_by_the_example(steps, variance, tmp_path)
    reference = Reference(steps, variance_type=f"fixed_{variance}")
    sampled = reference.sample()
    expected = torch.stack([sampled, reference.img2img(sampled), reference.inpaint(sampled)])
    errors = (found - expected).abs().flatten(1).amax(1)
    print("largest errors:", errors)
    assert errors.max() < 1e-3

    # Each pixel is 4 wide, and so is the margin between two images.
    pixels = numpy.pad(Image.open(ROOT / "build/cifar10.png"), [(0, 4), (0, 4), (0, 0)])[::4, ::4]
    drawn = torch.from_numpy(pixels.copy()).view(3, 33, 4, 33, 3).permute(0, 2, 4, 1, 3)
    assert (drawn[..., :32, :32] - (found + 1) * 127.5).abs().max() <= 0.501
