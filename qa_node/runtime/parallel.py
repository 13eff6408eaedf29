"""Run one function over many studies: in this process, on threads, or on all the cores of this machine."""

import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing, suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.memory import available_bytes, keep_freed_memory
from qa_node.runtime.threads import map_ahead, submit_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Any], Any]
Keep = Callable[[Any, Any], None]

_BYTES_PER_PROCESS = 3e9
_QUEUED_PER_PROCESS = 4
_MIN_ITEMS_PER_PROCESS = 2  # fewer do not repay the start of a process
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


class ParallelMap(Protocol):
    """The form that all the maps of this module, and the one for Dask, share."""

    def __call__(
        self,
        label: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        keep: Callable[[Item, Result | None], None],
    ) -> None:
        """Calls `work(item)` for each item, and then `keep(item, result)` in the calling thread, in the items' order.

        The result is None for an item that killed every process that took it. `label` names the progress bar.
        """


def progress(label: str, total: int) -> tqdm:
    """Returns a progress bar that shows only on a terminal, and only after half a second."""
    return tqdm(desc=label, total=total, unit="", disable=None, delay=0.5)


def keep_each(label: str, items: Sequence[Any], results: Iterable[Any], keep: Keep) -> None:
    """Calls `keep(item, result)` as each result comes, and shows the progress."""
    with progress(label, len(items)) as bar:
        for item, result in zip(items, results, strict=True):
            keep(item, result)
            bar.update()


def map_serially(label: str, work: Work, items: Sequence[Any], keep: Keep) -> None:
    """A ParallelMap that does all the work in the calling thread."""
    keep_each(label, items, map(work, items), keep)


def map_on_threads(label: str, work: Work, items: Sequence[Any], keep: Keep) -> None:
    """A ParallelMap for a GPU. One copy of the model serves all threads, which read the next studies meanwhile."""
    keep_each(label, items, map_ahead(work, items, max(_worker_count(len(items)), 1)), keep)


def map_on_processes(label: str, work: Work, items: Sequence[Any], keep: Keep) -> None:
    """A ParallelMap on as many cores as the memory allows.

    It uses loky, whose processes do not import the caller's script again. So a script needs no `__main__` guard.
    """
    processes = _worker_count(len(items))
    if processes < 2:
        map_serially(label, work, items, keep)
        return
    with closing(_results_of_processes(work, items, processes)) as results:
        keep_each(label, items, results, keep)


def _worker_count(items: int) -> int:
    worth_starting = items // _MIN_ITEMS_PER_PROCESS
    if worth_starting < 2:
        return worth_starting
    import loky

    return min(worth_starting, loky.cpu_count(), int(available_bytes() / _BYTES_PER_PROCESS))


def _results_of_processes(work: Work, items: Sequence[Any], processes: int) -> Generator[Any, None, None]:
    import loky

    threads = {name: os.environ.get(name, str(loky.cpu_count() // processes)) for name in _THREAD_VARIABLES}
    new_pool = partial(loky.ProcessPoolExecutor, initializer=_start_worker, initargs=(os.getpid(),), env=threads)
    unfinished = deque(items)
    while unfinished:
        pool = new_pool(processes)
        try:
            for future in submit_ahead(partial(pool.submit, work), list(unfinished), _QUEUED_PER_PROCESS * processes):
                yield future.result()
                unfinished.popleft()
        except BrokenExecutor:  # any running item may have killed the process, so try the first one alone
            yield _result_alone(new_pool(1), work, unfinished.popleft())
        finally:
            pool.shutdown(kill_workers=True)


def _result_alone(pool: Executor, work: Work, item: Any) -> Any:
    with pool:
        try:
            return pool.submit(work, item).result()
        except BrokenExecutor:
            return None


def _start_worker(parent_pid: int) -> None:
    import psutil

    def end_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    set_up_logging(logging.INFO)
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl+C, and ends the workers
    threading.Thread(target=end_with_parent, daemon=True).start()
