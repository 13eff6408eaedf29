"""Processes that the node starts, restarts and stops."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

log = logging.getLogger(__name__)

_RESTART_SECONDS = 2
_STOP_SECONDS = 30


@dataclass
class Child:
    """A Python module run in the node's own process group. It must call `follow_parent`."""

    name: str
    arguments: Sequence[str]
    environment: Mapping[str, str]
    output: Path | None = None
    _process: subprocess.Popen | None = None
    _not_before: float = 0.0

    @property
    def is_running(self) -> bool:
        return (process := self._process) is not None and process.poll() is None

    def memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss if self._process else 0
        return 0

    def collect(self) -> int | None:
        """The exit status, once, if it has ended."""
        if self._process is None or (status := self._process.poll()) is None:
            return None
        self._process.communicate()
        self._process, self._not_before = None, time.monotonic() + _RESTART_SECONDS
        return status

    def keep_running(self) -> None:
        if self.output and (status := self.collect()) is not None:
            log.error("%s ended with status %d, and is restarted; see %s", self.name, status, self.output)
        if self._process is None and time.monotonic() >= self._not_before:
            with (self.output or Path(os.devnull)).open("ab") as output:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", *self.arguments],
                    env={**os.environ, **self.environment},
                    stdin=subprocess.PIPE,
                    stdout=output if self.output else None,
                    stderr=subprocess.STDOUT if self.output else None,
                )

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self.collect()

    def stop(self) -> None:
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(b"stop", timeout=_STOP_SECONDS)
            self._process.kill()
            self._process.wait()


def follow_parent(finish: Callable[[], object]) -> None:
    """For a child: `finish` when the node says so, and die at once when the node is killed, so that it can restart."""

    def watch() -> None:
        if not os.read(sys.stdin.fileno(), 1):
            os.kill(os.getpid(), signal.SIGKILL)
        finish()

    threading.Thread(target=watch, daemon=True).start()
