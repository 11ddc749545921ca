"""Times lipv.openai on the CPU beside your own copy of the original.

Usage: openai.py [MODULE]. MODULE is the import name of a module that has create_diffusion, as
DiT's and MAR's `diffusion` do, or create_gaussian_diffusion, as guided_diffusion.script_util does.

Each call is timed straight after the small PyTorch layer that makes the model's output.
"""

import importlib
import sys
from typing import Any

import lipv
import lipv.openai
import torch
from timing import Job, after


def jobs_of(library: Any, x: torch.Tensor, **generator: Any) -> dict[str, Job]:
    factory = getattr(library, "create_diffusion", None) or library.create_gaussian_diffusion
    whole, short = (factory(timestep_respacing=steps, learn_sigma=True) for steps in ("", "250"))
    mixed = torch.randint(1000, x.shape[:1], generator=torch.Generator().manual_seed(0))
    same = torch.full(x.shape[:1], 125)

    def train(output: torch.Tensor) -> None:
        output.requires_grad_()
        whole.training_losses(lambda x, t: output, x, mixed, **generator)["loss"].mean().backward()

    def step(method: Any) -> Job:
        return lambda output: method(lambda x, t: output, x, same, clip_denoised=False, **generator)

    return {
        "training_losses": train,
        "p_sample": step(short.p_sample),
        "ddim_sample": step(short.ddim_sample),
    }


def compare(layer: torch.nn.Module, x: torch.Tensor) -> None:
    contenders = {
        "lipv": jobs_of(lipv.openai, x),
        "with a Generator": jobs_of(lipv.openai, x, generator=lipv.Generator(0)),
    }
    for module in sys.argv[1:2]:
        contenders["original"] = jobs_of(importlib.import_module(module), x)
    layer.requires_grad_(False)
    draw = after(lambda: layer(x), {"draw": lambda _: torch.randn_like(x)})["draw"]
    print(f"\n{'x'.join(map(str, x.shape))}, where torch.randn alone takes {draw:.0f}")
    for call in contenders["lipv"]:
        times = after(lambda: layer(x), {name: jobs[call] for name, jobs in contenders.items()})
        original = times.pop("original", None)
        line = f"{call:18}" + (f"original {original:5.0f}" if original else "")
        for name, own in times.items():
            line += f"   {name} {own:4.0f}" + (f" ({original / own:.1f}x)" if original else "")
        print(line, flush=True)


if __name__ == "__main__":
    # Once glibc has freed a large block, as it has after a network's pass, it keeps smaller ones.
    # Until then each call would pay for fresh pages, the original most of all.
    torch.empty(30_000_000, dtype=torch.uint8)
    torch.manual_seed(0)
    print(f"Microseconds for one call, on {torch.get_num_threads()} threads")
    compare(torch.nn.Conv2d(4, 8, 1), torch.randn(32, 4, 32, 32))
    compare(torch.nn.Linear(16, 32), torch.randn(4096, 16))
