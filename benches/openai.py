"""Times lipv.openai on the CPU, less the network, beside your own copy of the original.

Usage: openai.py [MODULE]. MODULE is the import name of a module that has create_diffusion, as
DiT's and MAR's `diffusion` do, or create_gaussian_diffusion, as guided_diffusion.script_util does.
"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import lipv
import lipv.openai
import torch

SHAPES = [(32, 4, 32, 32), (4096, 16)]
ROUNDS = 15
Job = Callable[[], Any]


def microseconds(jobs: dict[str, Job]) -> dict[str, float]:
    """Each job's median round. The jobs take turns, so that the machine's drift hits them alike."""

    def run(job: Job, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            job()
        return (time.perf_counter() - start) / calls

    calls = {name: max(3, int(0.02 / min(run(job, 3), run(job, 3)))) for name, job in jobs.items()}
    rounds = [{name: run(job, calls[name]) for name, job in jobs.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) * 1e6 for name in jobs}


def jobs_of(library: Any, shape: tuple[int, ...], **generator: Any) -> dict[str, Job]:
    """The model returns a tensor that was made beforehand."""
    factory = getattr(library, "create_diffusion", None) or library.create_gaussian_diffusion
    whole, short = (factory(timestep_respacing=steps, learn_sigma=True) for steps in ("", "250"))
    torch.manual_seed(0)
    x, noise = torch.randn(shape), torch.randn(shape)
    output = torch.randn(shape[0], 2 * shape[1], *shape[2:], requires_grad=True)
    mixed, same = torch.randint(1000, shape[:1]), torch.full(shape[:1], 125)

    def train(**options: Any) -> None:
        output.grad = None
        whole.training_losses(lambda x, t: output, x, mixed, **options)["loss"].mean().backward()

    @torch.no_grad()
    def sample() -> None:
        short.p_sample(lambda x, t: output, x, same, clip_denoised=False, **generator)

    return {
        "training_losses and backward": lambda: train(**generator),
        "the same with noise given": lambda: train(noise=noise),
        "p_sample": sample,
    }


def main() -> None:
    # Once glibc has freed a large block, as it has after a network's pass, it keeps smaller ones.
    # Until then each call would pay for fresh pages, the original most of all.
    torch.empty(30_000_000, dtype=torch.uint8)
    print(f"Microseconds for one call, on {torch.get_num_threads()} threads")
    for shape in SHAPES:
        contenders = {
            "lipv": jobs_of(lipv.openai, shape),
            "lipv with a Generator": jobs_of(lipv.openai, shape, generator=lipv.Generator(0)),
        }
        for module in sys.argv[1:2]:
            contenders["original"] = jobs_of(importlib.import_module(module), shape)
        draw = microseconds({"draw": lambda shape=shape: torch.randn(shape)})["draw"]
        print(f"\n{'x'.join(map(str, shape))}, where torch.randn alone takes {draw:.0f}")
        for label in contenders["lipv"]:
            times = microseconds({name: jobs[label] for name, jobs in contenders.items()})
            original = times.pop("original", None)
            line = f"{label:30}" + (f"original {original:5.0f}" if original else "")
            for name, own in times.items():
                line += f"   {name} {own:4.0f}" + (f" ({original / own:.1f}x)" if original else "")
            print(line, flush=True)


if __name__ == "__main__":
    main()
