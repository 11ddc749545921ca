"""The GPU's section of python.py. Calls are queued back to back, and the loop then waits."""

from typing import Any

import jax
import torch
from peers import SCHEDULE, STEP_T, Case
from timing import Job, Row, back_to_back

SMALL, LARGE = (1, 4, 32, 32), (256, 3, 256, 256)
# Shapes that could leave most of a GPU idle: a few huge samples, and many tiny ones.
AWKWARD = (4, 3, 1024, 1024), (262144, 16)


def _times(output: torch.Tensor, jobs: dict[str, Job]) -> dict[str, float]:
    def wait(result: Any) -> None:
        jax.block_until_ready(result)
        torch.cuda.synchronize()

    return back_to_back(output, jobs, wait)


def cuda() -> None:
    print(f"{torch.cuda.get_device_name()}; JAX runs on the {jax.default_backend()}", flush=True)
    # What needs no peer compiled comes first, in case time runs out.
    for shape in LARGE, *AWKWARD:
        _beside_a_copy(Case(shape, "cuda"))
    _small_steps(Case(SMALL, "cuda"))
    _losses(Case(LARGE, "cuda"))


def _beside_a_copy(case: Case) -> None:
    x, x0, noise = case.x, case.x0, case.noise

    def thresholded(output: torch.Tensor) -> Any:
        return SCHEDULE.step(output, x, STEP_T, noise=noise, threshold=(0.995, 1.5))

    def loss(output: torch.Tensor) -> Any:
        return SCHEDULE.loss(output, x0, noise, case.t, data="continuous")

    for label, job, tensors, target in [
        ("step, given noise", case.given, 5, "0.85x"),
        ("step, generated noise", case.generated, 4, "0.75x"),
        ("step, thresholded", thresholded, 5, ""),
        ("Schedule.loss, continuous", loss, 6, ""),
    ]:
        times = _times(case.network(), {"lipv": job, "copy": case.copy(tensors)})
        Row(label, x.shape, times).faster_than("copy", target=target if x.shape == LARGE else "")


def _small_steps(case: Case) -> None:
    (given, fused, _), (jax_given, jax_own) = case.torch_steps(), case.jax_steps()
    for label, jobs in {
        "step, given noise": {"lipv": case.given, "torch.compile": given, "JAX": jax_given},
        "step, generated noise": {"lipv": case.generated, "torch.compile": fused, "JAX": jax_own},
    }.items():
        row = Row(label, case.x.shape, _times(case.network(), jobs))
        row.faster_than("torch.compile", "JAX", target="2x")


def _losses(case: Case) -> None:
    for data in "pixels", "continuous":
        jobs = {
            "lipv": case.trained(data),
            "one pass": lambda y, data=data: SCHEDULE.loss(
                y.detach(), case.x0, case.noise, case.t, data=data
            ),
            "torch.compile": case.torch_trained(data),
            "JAX": case.jax_trained(data),
        }
        times = _times(case.network_for_training(), jobs)
        for label, own in ("Schedule.loss", "one pass"), ("loss and backward", "lipv"):
            row = Row(f"{label}, {data}", case.x.shape, times, own)
            row.faster_than("torch.compile", "JAX", target="2.5x")
