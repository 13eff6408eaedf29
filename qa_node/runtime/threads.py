"""Use a second thread for the other phase or breast, or to read ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = TypeVar("Task")


def map_in_two_threads(work: Callable[..., Result], *arguments: Iterable) -> list[Result]:
    """Like `map`, on two threads. It helps where `work` releases the GIL, as in reading files or filtering arrays."""
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(work, *arguments))


def submit_ahead(submit: Callable[[Item], Task], items: Iterable[Item], ahead: int) -> Iterator[Task]:
    """Yields `submit(item)` for each item in order, with up to `ahead` later items already submitted.

    The limit keeps memory constant, however many items there are.
    """
    submitted: deque[Task] = deque()
    for item in items:
        submitted.append(submit(item))
        if len(submitted) > ahead:
            yield submitted.popleft()
    while submitted:
        yield submitted.popleft()


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int = 1) -> Iterator[Result]:
    """Like `map`, but while the caller uses one result, each thread already works on a later item."""
    with ThreadPoolExecutor(threads) as pool:
        for future in submit_ahead(lambda item: pool.submit(work, item), items, threads):
            yield future.result()
