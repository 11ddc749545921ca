"""Sections of python.py: the calls that go through the plain formulas, and the multistep step."""

import itertools
from typing import Any

import lipv
import peers
import torch
from peers import SCHEDULE, STEP_T, Case
from timing import Job, Row, after, back_to_back

SHAPES = (4, 4, 16, 16), (4, 3, 128, 128), (16, 3, 256, 256)


def _with_backward(function: Job) -> Job:
    return lambda y: torch.autograd.grad(function(y).sum(), y)[0]


def _gradient_rows(case: Case) -> Any:
    """Each of lipv's calls, beside the same formulas with a table or with finished floats."""
    x, noise, table = case.x, case.noise, case.table
    x0_from_x, x0_from_epsilon, mean_x0, mean_x, low, gap = table[STEP_T].tolist()
    slope, middle = gap / 2, low + gap / 2

    def step_with_floats(output: torch.Tensor) -> torch.Tensor:
        epsilon, v = output.chunk(2, 1)
        mean = mean_x0 * (x0_from_x * x - x0_from_epsilon * epsilon) + mean_x * x
        return mean + torch.exp(0.5 * (slope * v + middle)) * noise

    def variance_with_table(v: torch.Tensor) -> torch.Tensor:
        low, gap = (table[case.t, column].reshape(-1, 1, 1, 1) for column in (4, 5))
        return torch.exp(low + (v + 1) / 2 * gap)

    yield "step and backward, one t", case.given, step_with_floats
    yield (
        "step and backward, each own t",
        lambda y: SCHEDULE.step(y, x, case.t, noise=noise),
        lambda y: peers.step(torch, y, x, noise, case.t, table),
    )
    yield (
        "variance and backward, one t",
        lambda v: SCHEDULE.variance(v, STEP_T),
        lambda v: torch.exp(low + (v + 1) / 2 * gap),
    )
    yield (
        "variance and backward, each own t",
        lambda v: SCHEDULE.variance(v, case.t),
        variance_with_table,
    )


def gradients() -> None:
    for case in map(Case, SHAPES):
        for label, *functions in _gradient_rows(case):
            jobs = dict(zip(("lipv", "plain PyTorch"), map(_with_backward, functions), strict=True))
            peers.assert_agree(*(job(case.network_for_training()) for job in jobs.values()))
            times = after(case.network_for_training, jobs)
            Row(label, case.x.shape, times).faster_than("plain PyTorch", target="1x")


def compiled() -> None:
    """The network is compiled with the step, and is timed with it."""
    for case in map(Case, SHAPES):
        layer, noise, t, table = case.layer, case.noise, case.one_t, case.table
        steps = {
            "lipv": lambda x, c=(layer, noise, t): SCHEDULE.step(c[0](x), x, c[2], noise=c[1]),
            "plain PyTorch": lambda x, c=(layer, noise, t, table): peers.step(
                torch, c[0](x), x, *c[1:]
            ),
        }
        jobs = {name: peers.compiled(step) for name, step in steps.items()}
        peers.assert_agree(*(job(case.x) for job in jobs.values()))
        row = Row("network and step, compiled", case.x.shape, back_to_back(case.x, jobs))
        row.faster_than("plain PyTorch", target="1x")


def multistep() -> None:
    from diffusers import DPMSolverMultistepScheduler

    def ours(case: Case) -> Job:
        history, timesteps = lipv.History(), itertools.cycle(range(999, -1, -1))
        return lambda y: SCHEDULE.step(
            y, case.x, next(timesteps), sampler="multistep", history=history
        )

    def theirs(case: Case) -> Job:
        scheduler = DPMSolverMultistepScheduler()

        def job(output: torch.Tensor) -> Any:
            if scheduler.step_index in (None, 999):
                scheduler.set_timesteps(999)
            return scheduler.step(output[:, : case.x.shape[1]], 999, case.x)

        return job

    for case in map(Case, SHAPES):
        jobs = {"lipv": ours(case), "lipv's plain step": case.given, "diffusers": theirs(case)}
        row = Row("multistep step", case.x.shape, after(case.network, jobs))
        row.time_over("lipv's plain step", target="1.5x")
        row.faster_than("diffusers", target="5x")
