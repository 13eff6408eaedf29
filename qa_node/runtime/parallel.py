"""Run one function over many studies: in this process, on threads, or on all the cores of this machine."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from qa_node.runtime.processes import Processes, process_count
from qa_node.runtime.threads import submit_ahead

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Any], Any]
Keep = Callable[[Any, Any], None]

_ITEMS_AHEAD_PER_PROCESS = 4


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


def map_on_threads(label: str, work: Work, items: Sequence[Any], keep: Keep, threads: int | None = None) -> None:
    """A ParallelMap on threads, by default one for each core. After an error, it does not wait for them to end."""
    threads = threads or process_count(len(items))
    pool = ThreadPoolExecutor(threads)
    try:
        futures = submit_ahead(lambda item: pool.submit(work, item), items, threads)
        keep_each(label, items, map(Future.result, futures), keep)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on_processes(label: str, work: Work, items: Sequence[Any], keep: Keep) -> None:
    """A ParallelMap on as many cores as the memory allows."""
    count = process_count(len(items))
    if count < 2:
        map_serially(label, work, items, keep)
        return
    with closing(Processes(count)) as processes:
        map_on_threads(label, partial(processes.run, work), items, keep, _ITEMS_AHEAD_PER_PROCESS * count)
