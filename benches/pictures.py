"""Draws the two pictures from what the training example and the benchmarks wrote to build/."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy

DOCS = Path(__file__).parents[1] / "docs"
BUILD = DOCS.parent / "build"


def training() -> None:
    lines = [line.split() for line in (BUILD / "train.txt").read_text().splitlines()]
    samples, variances = (
        numpy.array([words[1:] for words in lines if words[0] == kind], float)
        for kind in ("sample", "variance")
    )
    t, small, learned, large = variances[:1000].T
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), width_ratios=[1, 1.6])
    left.scatter(*samples.T, s=2, alpha=0.5)
    left.set(title=f"{len(samples):,} samples", xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
    right.plot(t + 1, large / large, label="beta (v = 1)", color="tab:red")
    right.plot(t + 1, learned / large, label="learned", color="tab:blue", linewidth=2)
    right.plot(t + 1, small / large, label="beta_tilde (v = -1)", color="tab:green")
    right.set(title="The variance as a share of beta", xlabel="t + 1", xscale="log")
    right.legend()
    figure.tight_layout()
    figure.savefig(DOCS / "training.png", dpi=90)


def python_rows(table: str) -> list[tuple[str, str, float]]:
    """Each charted job of benches/python.py at 196,608 elements, beside its fastest peer."""
    jobs = r"step, \w+ noise|loss and backward, \w+|variance on a tensor|drop-in scheduler"
    first = rf"^({jobs})(?:, f32)? +(?:4x3x128x128|196608) +[\d.]+ +(.*(?:\n {{40}}.*)*)"
    rows = []
    for job, comparisons in re.findall(first, table, re.MULTILINE):
        speeds = re.findall(r"(\S.*?) +[\d.]+ +([\d.]+)x speed", comparisons)
        peer, ratio = min(speeds, key=lambda speed: float(speed[1]))
        rows.append((job, peer, float(ratio)))
    return rows


def speed() -> None:
    bars = {}
    pattern = r"^1000, 0.5 +(\w+) +196608 .*\| +([\d.]+)x"
    for call, ratio in re.findall(pattern, (BUILD / "variance.txt").read_text(), re.MULTILINE):
        bars[f"variance, {call} (C, one thread)"] = float(ratio)
    for job, peer, ratio in python_rows((BUILD / "python.txt").read_text()):
        bars[f"{job} (over {peer})"] = ratio
    figure, axes = plt.subplots(figsize=(9, 3.8))
    axes.bar_label(axes.barh(list(bars), list(bars.values())), fmt=" %.1fx")
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set(title="Speed over the fastest peer, 196,608 elements")
    figure.tight_layout()
    figure.savefig(DOCS / "speed.png", dpi=90)


if __name__ == "__main__":
    training()
    speed()
