"""Run one function over many studies: in this process, or on all its machine's cores."""

import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.memory import keep_freed_memory
from qa_node.runtime.threads import map_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_PER_PROCESS = 3e9
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
_MIN_ITEMS = 4  # fewer do not repay the start of new processes


class ParallelMap(Protocol):
    def __call__(
        self,
        label: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        keep: Callable[[Item, Result | None], None],
    ) -> None:
        """Calls `keep` here, in the order of `items`, with None for an item that killed its processes."""


def progress(label: str, total: int) -> tqdm:
    return tqdm(desc=label, total=total, unit="", disable=None, delay=0.5)


def map_serially(
    label: str, work: Callable[[Any], Any], items: Sequence[Any], keep: Callable[[Any, Any], None]
) -> None:
    with progress(label, len(items)) as bar:
        for item in items:
            keep(item, work(item))
            bar.update()


def _workers(items: int) -> int:
    import loky
    import psutil

    return min(loky.cpu_count(), items // 2, int(psutil.virtual_memory().available / _BYTES_PER_PROCESS))


def map_on_threads(
    label: str, work: Callable[[Any], Any], items: Sequence[Any], keep: Callable[[Any, Any], None]
) -> None:
    """For a GPU: one copy of the model serves all threads, which decode and check the next studies meanwhile."""
    with progress(label, len(items)) as bar:
        for item, result in zip(items, map_ahead(work, items, max(_workers(len(items)), 1)), strict=True):
            keep(item, result)
            bar.update()


def _start_worker(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    set_up_logging(logging.INFO)
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def map_on_processes(
    label: str, work: Callable[[Any], Any], items: Sequence[Any], keep: Callable[[Any, Any], None]
) -> None:
    """loky's processes do not import the caller's script again, so that needs no `__main__` guard."""
    if len(items) < _MIN_ITEMS:
        return map_serially(label, work, items, keep)
    import loky

    cores, processes = loky.cpu_count(), _workers(len(items))
    if processes < 2:
        return map_serially(label, work, items, keep)
    threads = {name: os.environ.get(name, str(cores // processes)) for name in _THREAD_VARIABLES}
    new_pool = partial(loky.ProcessPoolExecutor, initializer=_start_worker, initargs=(os.getpid(),), env=threads)
    waiting, running, pool = deque(items), deque[tuple[Any, Future]](), new_pool(processes)
    try:
        with progress(label, len(items)) as bar:
            while waiting or running:
                try:
                    while waiting and len(running) < 4 * processes:
                        running.append((waiting[0], pool.submit(work, waiting[0])))
                        waiting.popleft()
                    result = running[0][1].result()
                    item = running.popleft()[0]
                except BrokenExecutor:  # any of the running items may be to blame, so try the first one alone
                    waiting.extendleft(each for each, _ in reversed(running))
                    running.clear()
                    item, pool = waiting.popleft(), new_pool(processes)
                    with new_pool(1) as alone:
                        future = alone.submit(work, item)
                        result = None if isinstance(future.exception(), BrokenExecutor) else future.result()
                keep(item, result)
                bar.update()
    finally:
        pool.shutdown(kill_workers=True)
