"""Run one function over many studies: in this process, or on all its machine's cores."""

import logging
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol, TypeVar

import psutil
from tqdm import tqdm

from qa_node.logs import set_up_logging

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_PER_PROCESS = 3e9
_MIN_ITEMS = 4  # fewer do not repay the start of new processes


class Spread(Protocol):
    def __call__(
        self,
        label: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        keep: Callable[[Item, Result | None], None],
    ) -> None:
        """Calls `keep` here, in the order of `items`, with None for an item that killed its processes."""


def progress(label: str, total: int) -> tqdm:
    return tqdm(desc=label, total=total, unit="study", disable=None)


def one_by_one(label: str, work: Callable[[Any], Any], items: Sequence[Any], keep: Callable[[Any, Any], None]) -> None:
    with progress(label, len(items)) as bar:
        for item in items:
            keep(item, work(item))
            bar.update()


def _pool(processes: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), set_up_logging, (logging.INFO,))


def on_all_cores(
    label: str, work: Callable[[Any], Any], items: Sequence[Any], keep: Callable[[Any, Any], None]
) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    processes = min(cores, len(items) // 2, int(psutil.virtual_memory().available / _BYTES_PER_PROCESS))
    if processes < 2 or len(items) < _MIN_ITEMS:
        return one_by_one(label, work, items, keep)
    waiting, running = deque(items), deque[tuple[Any, Future]]()
    threads = dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"], str(cores // processes)
    )
    added = threads.keys() - os.environ.keys()
    os.environ.update({name: threads[name] for name in added})  # the new processes read these as they start
    pool = _pool(processes)
    try:
        with progress(label, len(items)) as bar:
            while waiting or running:
                try:
                    while waiting and len(running) < 2 * processes:
                        running.append((waiting[0], pool.submit(work, waiting[0])))
                        waiting.popleft()
                    result = running[0][1].result()
                    item = running.popleft()[0]
                except BrokenProcessPool:  # any of the running items may be to blame, so try the first one alone
                    waiting.extendleft(each for each, _ in reversed(running))
                    running.clear()
                    item, pool = waiting.popleft(), _pool(processes)
                    with _pool(1) as alone:
                        future = alone.submit(work, item)
                        result = None if isinstance(future.exception(), BrokenProcessPool) else future.result()
                keep(item, result)
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
        for name in added:
            del os.environ[name]
