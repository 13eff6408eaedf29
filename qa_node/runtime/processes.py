"""Worker processes that any thread may give work to, and that are replaced if they die."""

import logging
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from typing import Any, TypeVar

from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.memory import available_bytes, keep_freed_memory

Result = TypeVar("Result")

_BYTES_PER_PROCESS = 3e9
_MIN_ITEMS_PER_PROCESS = 2  # for fewer, starting a process takes longer than it saves
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


def process_count(items: int) -> int:
    """Returns how many processes to start for so many items, as cores and memory allow. It is at least 1."""
    worth_starting = items // _MIN_ITEMS_PER_PROCESS
    if worth_starting < 2:
        return 1
    import loky

    return max(min(worth_starting, loky.cpu_count(), int(available_bytes() / _BYTES_PER_PROCESS)), 1)


class Processes:
    """Up to `count` processes, which share the cores. Each starts with its first work, and `close` ends them all.

    They are loky's, which do not import the caller's script again. So a script needs no `__main__` guard.
    """

    def __init__(self, count: int) -> None:
        import loky

        self._environment = {name: os.environ.get(name, str(loky.cpu_count() // count)) for name in _THREAD_VARIABLES}
        # By default, loky restarts a process that has grown by 300 MB since its first item. One study can need more.
        self._environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(_BYTES_PER_PROCESS)
        self._executors: list[Any] = [None] * count  # each has one process, so a death ends no other work
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for number in range(count):
            self._idle.put(number)
        self._next_turn = threading.Lock()  # held by the thread that gets the next idle process
        self._changing = threading.Lock()  # guards `_executors`
        self._is_closed = False

    def run(self, work: Callable[..., Result], *arguments: object) -> Result | None:
        """Waits for an idle process, and returns `work(*arguments)` from it. An error of `work` is raised here.

        If the process dies, memory may have been short. So the work is tried once more, with no other process
        running. The result is None if that process dies too.
        """
        with self._next_turn:
            number = self._idle.get()
        try:
            return self._run_in(number, work, arguments)
        except BrokenExecutor:
            self._end(number)
        finally:
            self._idle.put(number)
        return self._run_alone(work, arguments)

    def _run_alone(self, work: Callable[..., Result], arguments: tuple) -> Result | None:
        with self._next_turn:
            numbers = [self._idle.get() for _ in self._executors]
            try:
                for number in numbers:
                    self._end(number)
                return self._run_in(0, work, arguments)
            except BrokenExecutor:
                self._end(0)
                return None
            finally:
                for number in numbers:
                    self._idle.put(number)

    def _run_in(self, number: int, work: Callable[..., Result], arguments: tuple) -> Result:
        import loky

        with self._changing:
            if self._is_closed:
                raise CancelledError
            if self._executors[number] is None:
                self._executors[number] = loky.ProcessPoolExecutor(
                    1, initializer=_start_worker, initargs=(os.getpid(),), env=self._environment
                )
            future = self._executors[number].submit(work, *arguments)
        return future.result()

    def _end(self, number: int) -> None:
        with self._changing:
            executor, self._executors[number] = self._executors[number], None
        if executor:
            executor.shutdown(kill_workers=True)

    def close(self) -> None:
        """Kills the processes. Each call of `run` that is still waiting raises an error."""
        self._is_closed = True
        for number in range(len(self._executors)):
            self._end(number)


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
