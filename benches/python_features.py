"""A section of python.py: every option, on arrays and on tensors, beside its plain formula.

A formula is given its numbers as finished floats, or as a finished column for each sample.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import lipv
import numpy
import peers
import torch
from peers import SCHEDULE, STEP_T, Case
from timing import Job, Row, after

SHAPES = (2, 5, 9, 7), (5, 3, 190, 170)
SHORT = SCHEDULE.respace(10)


def _x0(at: Any, x: Any, epsilon: Any) -> Any:
    return at.alpha_bar**-0.5 * x - (1 / at.alpha_bar - 1) ** 0.5 * epsilon


def _ddim(at: Any, x: Any, aim: Any) -> Any:
    keep = math.sqrt((1 - at.alpha_bar_prev) / (1 - at.alpha_bar))
    return (at.alpha_bar_prev**0.5 - keep * at.alpha_bar**0.5) * aim + keep * x


def _steps(xp: Any, x: Any, noise: Any, t: Any, table: Any) -> Iterator[tuple[str, Job, Job]]:
    at, c = SCHEDULE.at(STEP_T), x.shape[1]
    uncond = xp.concatenate([noise, x], 1)

    def step(y: Any, t: Any = STEP_T, **options: Any) -> Any:
        return SCHEDULE.step(y, x, t, **{"noise": noise, **options})

    def posterior(y: Any, x0: Any = None) -> Any:
        x0 = _x0(at, x, y[:, :c]) if x0 is None else x0
        log_variance = at.gap / 2 * y[:, c:] + (at.min_log_variance + at.gap / 2)
        return at.mean_x0 * x0 + at.mean_x * x, log_variance, x0

    def plain(y: Any, x0: Any = None, noise: Any = noise) -> Any:
        mean, log_variance, _ = posterior(y, x0)
        return mean + xp.exp(0.5 * log_variance) * noise

    def guided(y: Any) -> Any:
        return plain(y, _x0(at, x, uncond[:, :c] + 3 * (y[:, :c] - uncond[:, :c])))

    def thresholded(y: Any) -> Any:
        x0 = _x0(at, x, y[:, :c])
        most = xp.quantile(abs(x0).reshape(len(x), -1), 0.995, 1).clip(1, 9).reshape(-1, 1, 1, 1)
        return plain(y, x0.clip(-most, most) / most)

    yield "step", step, plain
    yield "  each own t", lambda y: step(y, t), lambda y: peers.step(xp, y, x, noise, t, table)
    yield "  guided", lambda y: step(y, uncond=uncond, guidance_scale=3), guided
    yield "  thresholded", lambda y: step(y, threshold=(0.995, 9)), thresholded
    if xp is torch:
        heat = torch.rand(len(x), 1, 1, 1)
        yield (
            "  each own temperature",
            lambda y: step(y, temperature=heat),
            lambda y: plain(y, None, heat * noise),
        )
    yield (
        "  DDIM",
        lambda y: step(y, sampler="ddim", noise=None),
        lambda y: _ddim(at, x, _x0(at, x, y[:, :c])),
    )
    yield "posterior", lambda y: SCHEDULE.posterior(y, x, STEP_T).mean, lambda y: posterior(y)[0]


def _histories(xp: Any, x: Any) -> Iterator[tuple[str, Job, Job]]:
    """These have state or noise of their own, so their values are not compared."""
    at, c, chain = SCHEDULE.at(STEP_T), x.shape[1], [SHORT.at(t) for t in SHORT.timesteps]
    random = numpy.random.default_rng(0)

    def multistep(y: Any, x: Any = x, at: Any = at) -> Any:
        x0 = _x0(at, x, y[:, :c])
        return _ddim(at, x, x0 + 0.5 * (x0 - x))

    def with_history(timesteps: Any) -> Job:
        history, each = lipv.History(), itertools.cycle(timesteps)
        return lambda y: SCHEDULE.step(y, x, next(each), sampler="multistep", history=history)

    def loop(y: Any, x: Any = x) -> Any:
        for at in chain:
            x = multistep(y, x, at)
        return x

    yield "multistep", with_history(range(999, -1, -1)), multistep
    yield (
        "  each own t",
        with_history([xp.arange(len(x)) + t for t in range(900, 0, -1)]),
        multistep,
    )
    yield "sample, 10 steps", lambda y: SHORT.sample(lambda *_: y, x, sampler="multistep"), loop
    generator = lipv.Generator(0)
    yield (
        "normal",
        lambda _: lipv.normal(x.shape, generator, x.dtype),
        lambda _: torch.randn(x.shape) if xp is torch else random.standard_normal(x.shape, "f4"),
    )


def _others(xp: Any, x: Any, noise: Any, t: Any, table: Any) -> Iterator[tuple[str, Job, Job]]:
    batch, c, height, width = x.shape
    a = SCHEDULE.at(999).alpha_bar
    signal = 1 / table[:, 0]
    level, mask = (1 - signal**2) ** 0.5, (noise[:, :1] > 0) * xp.ones_like(x[:, :1])
    frames, frame_t = (batch, c, 1, height * width), (t[:, None] + xp.arange(c))

    def add_noise(_: Any) -> Any:
        return signal[t].reshape(-1, 1, 1, 1) * x + level[t].reshape(-1, 1, 1, 1) * noise

    def prior(_: Any) -> Any:
        return (a * x * x - a - math.log1p(-a)).reshape(batch, -1).mean(1) / (2 * math.log(2))

    def by_frames(y: Any) -> Any:
        y, given = y.reshape(batch, c, 2, -1), noise.reshape(frames)
        return SCHEDULE.step(y, x.reshape(frames), frame_t, noise=given)

    def plain_frames(y: Any) -> Any:
        rows = (each.reshape(batch * c, -1, height * width) for each in (y, x, noise))
        return peers.step(xp, *rows, frame_t.reshape(-1), table).reshape(frames)

    def last(y: Any) -> Any:
        arrays = [each.reshape(batch, height * width, -1) for each in (y, x, noise)]
        return SCHEDULE.step(*arrays[:2], t, noise=arrays[2], channels_last=True)

    def plain_last(y: Any) -> Any:
        arrays = (each.reshape(batch, height * width, -1).swapaxes(1, 2) for each in (y, x, noise))
        return peers.step(xp, *arrays, t, table).swapaxes(1, 2)

    yield "add_noise", lambda _: SCHEDULE.add_noise(x, noise, t), add_noise
    yield "prior_bpd", lambda _: SCHEDULE.prior_bpd(x), prior
    yield "step of frames", by_frames, plain_frames
    yield "step, channels last", last, plain_last
    # These formulas leave out the mask and the gradient, which lipv does not.
    yield (
        "masked loss",
        lambda y: SCHEDULE.loss(y, x, noise, t, data="continuous", mask=mask),
        lambda y: peers.loss(xp, "continuous", y, x, noise, t, table),
    )


def features() -> None:
    for shape, xp in itertools.product(SHAPES, (numpy, torch)):
        case = Case(shape)
        cast: Any = torch.Tensor.numpy if xp is numpy else torch.Tensor.detach
        x, noise, t, table = map(cast, (case.x, case.noise, case.t, case.table))

        def show(
            label: str, ours: Job, plain: Job, network: Any, x: Any = x, name: str = xp.__name__
        ) -> None:
            times = after(network, {"lipv": ours, name: plain}, seconds=0.25)
            Row(label, x.shape, times).faster_than(name, target="1x")

        def network(cast: Any = cast, case: Case = case) -> Any:
            return cast(case.network())

        for label, *jobs in (*_steps(xp, x, noise, t, table), *_others(xp, x, noise, t, table)):
            if label != "masked loss":
                peers.assert_agree(*(torch.as_tensor(job(network())) for job in jobs))
            show(label, *jobs, network)
        for label, *jobs in _histories(xp, x):
            show(label, *jobs, network)

        half = torch.float16 if xp is numpy else torch.bfloat16
        _, *jobs = next(_steps(xp, cast(case.x.to(half)), cast(case.noise.to(half)), t, table))
        show("step in a half type", *jobs, lambda c=case, f=cast, h=half: f(c.network().to(h)))
