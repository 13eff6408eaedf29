"""Child processes that end when their parent does, such as the node's worker and Prefect's server."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

log = logging.getLogger(__name__)

_RESTART_SECONDS = 2
_STOP_SECONDS = 30


@dataclass
class Child:
    """A Python module that runs as a process in this process group. The module must call `follow_parent`.

    `arguments` starts with the module's name. `environment` is added to that of this process. What the child prints
    goes to the file `output`, or else to the output of this process.
    """

    name: str
    arguments: Sequence[str]
    environment: Mapping[str, str]
    output: Path | None = None
    _process: subprocess.Popen | None = None
    _earliest_start: float = 0.0

    @property
    def is_running(self) -> bool:
        """Whether the process has been started and has not ended."""
        process = self._process
        return process is not None and process.poll() is None

    def memory_bytes(self) -> int:
        """Returns the resident memory of the process, or 0 if it does not run."""
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss if self._process else 0
        return 0

    def take_exit_status(self) -> int | None:
        """Returns the exit status if the process has ended since the last call, and else None."""
        if self._process is None or (status := self._process.poll()) is None:
            return None
        self._process.communicate()
        self._process = None
        self._earliest_start = time.monotonic() + _RESTART_SECONDS
        return status

    def keep_running(self) -> None:
        """Starts the process, or starts it again after `take_exit_status` has seen it end and a pause has passed."""
        if self._process is not None or time.monotonic() < self._earliest_start:
            return
        with (self.output or Path(os.devnull)).open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *self.arguments],
                env={**os.environ, **self.environment},
                stdin=subprocess.PIPE,
                stdout=output if self.output else None,
                stderr=subprocess.STDOUT if self.output else None,
            )

    def kill(self) -> None:
        """Ends the process at once. `keep_running` starts it again."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self.take_exit_status()

    def stop(self) -> None:
        """Asks the process to finish its work, and kills it if that takes too long."""
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(b"stop", timeout=_STOP_SECONDS)
            self._process.kill()
            self._process.wait()


def follow_parent() -> threading.Event:
    """Ties a child to its parent. Returns an event that is set when the parent asks the child to stop.

    SIGINT and SIGTERM reach the whole process group. The child ignores them, so that the parent can stop its children
    in order. If the parent is killed, the child ends at once, so that a new parent can take its place.
    """
    stopping = threading.Event()

    def watch() -> None:
        parent_has_ended = not os.read(sys.stdin.fileno(), 1)
        if parent_has_ended:
            os._exit(1)
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    return stopping
