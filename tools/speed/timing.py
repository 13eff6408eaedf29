"""Alternating runs, medians and ratios."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import TypeVarTuple

import psutil

QA_NODE = str(Path(sys.executable).with_name("qa-node"))

Arguments = TypeVarTuple("Arguments")
Contestant = Callable[[], float]  # does the work once, and returns its own seconds


def seconds(action: Callable[[*Arguments], object], *arguments: *Arguments) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def quietly(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def alternate(runs: int, contestants: Mapping[str, Contestant], warm_up: int = 1) -> dict[str, list[float]]:
    """Returns the times of each contestant."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(warm_up + runs):
        for name, contestant in contestants.items():
            os.sync()  # so that no one pays for another's writes
            times[name].append(contestant())
    return {name: each[warm_up:] for name, each in times.items()}


def show(title: str, times: Mapping[str, Sequence[float]]) -> None:
    """Each ratio is that contestant's median time over the first one's."""
    print(title)
    ours = median(next(iter(times.values())))
    for name, each in times.items():
        spread = f"({min(each):.2f} to {max(each):.2f}, {len(each)} runs)"
        print(f"  {name:<44} {median(each):8.2f} s  {median(each) / ours:6.2f}x  {spread}", flush=True)


def watched(*command: object) -> tuple[float, float]:
    """The seconds that a command takes, and the peak memory in GB of it and its children together."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e9
