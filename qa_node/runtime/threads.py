"""A second thread, for the other phase or breast, or for reading ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_two_threads(work: Callable[..., Result], *arguments: Iterable) -> list[Result]:
    """As `map`. For work that runs outside Python's lock: reading, inflating, filtering, filling fresh memory."""
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(work, *arguments))


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int = 1) -> Iterator[Result]:
    """As `map`, but each thread is at a later item while the caller uses a result."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
