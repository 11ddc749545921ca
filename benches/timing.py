"""Times calls for python.py, and prints its table."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Job = Callable[[Any], Any]
"""Takes the network's output."""

Network = Callable[[], Any]

CALLS_IN_A_TURN = 4


def after(
    network: Network | dict[str, Network],
    jobs: dict[str, Job],
    fewest_rounds: int = 5,
    seconds: float = 1.5,
) -> dict[str, float]:
    """Each job's median microseconds for one call, made straight after the network's.

    The jobs take short turns in a shuffled order, so all of them meet the same machine. They share
    one network, or each has its own.
    """
    networks = network if isinstance(network, dict) else dict.fromkeys(jobs, network)
    for name, job in jobs.items():
        job(networks[name]())
    times: dict[str, list[int]] = {name: [] for name in jobs}
    order, shuffler = list(jobs), random.Random(0)
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < fewest_rounds or time.perf_counter() < end:
        rounds += 1
        for name in shuffler.sample(order, len(order)):
            turn = [_nanoseconds(jobs[name], networks[name]()) for _ in range(CALLS_IN_A_TURN)]
            # The last job's threads may still spin during the first call.
            times[name] += turn[1:]
    return {name: statistics.median(each) / 1000 for name, each in times.items()}


def _nanoseconds(job: Job, output: Any) -> int:
    start = time.perf_counter_ns()
    job(output)
    return time.perf_counter_ns() - start


def back_to_back(
    output: Any, jobs: dict[str, Job], wait: Callable[[Any], Any] = id
) -> dict[str, float]:
    """Each job's microseconds for a call in a tight loop: the median of 9 loops.

    `wait` is given a loop's last result, and returns once queued work is done.
    """

    def loop(job: Job, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = job(output)
        wait(result)
        return (time.perf_counter() - start) / calls

    for job in jobs.values():
        loop(job, 3)
    counts = {name: max(3, int(0.02 / loop(job, 5))) for name, job in jobs.items()}
    rounds = [{name: loop(job, counts[name]) for name, job in jobs.items()} for _ in range(9)]
    return {name: statistics.median(each[name] for each in rounds) * 1e6 for name in jobs}


def heading() -> None:
    print(f"{'job':34} {'shape':14} {'lipv, us':>9}  {'peer':20} {'us':>9}  {'ratio':14} target")


class Row:
    """One of lipv's times. Each comparison with it prints a line."""

    def __init__(self, job: str, shape: Sequence[int], times: dict[str, float], own: str = "lipv"):
        self.times, self.own = times, times[own]
        self.start = f"{job:34} {'x'.join(map(str, shape)):14} {self.own:9.1f}"

    def faster_than(self, *peers: str, target: str = "") -> None:
        """The fastest of these peers comes first, and has the target."""
        for peer in sorted(peers, key=self.times.__getitem__):
            self._print(peer, f"{self.times[peer] / self.own:5.2f}x speed", target)
            target = ""

    def time_over(self, peer: str, target: str = "") -> None:
        self._print(peer, f"{self.own / self.times[peer]:5.2f}x time", target)

    def _print(self, peer: str, ratio: str, target: str) -> None:
        line = f"{self.start}  {peer:20} {self.times[peer]:9.1f}  {ratio:14} {target}"
        print(line.rstrip(), flush=True)
        self.start = " " * len(self.start)
