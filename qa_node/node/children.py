"""Processes that the node starts, restarts and stops."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

_RESTART_SECONDS = 2
_STOP_SECONDS = 20


@dataclass
class Child:
    """A Python module run in the node's own process group. It must end when its standard input closes.

    That happens on `stop`, and also when the node is killed, so no child is ever left behind.
    """

    name: str
    arguments: Sequence[str]
    environment: Mapping[str, str]
    output: Path | None = None
    on_exit: Callable[[int], None] = lambda status: None
    _process: subprocess.Popen | None = None
    _not_before: float = 0.0

    def keep_running(self) -> None:
        if self._process and (status := self._process.poll()) is not None:
            log.error("the %s ended with status %d", self.name, status)
            self._process, self._not_before = None, time.monotonic() + _RESTART_SECONDS
            self.on_exit(status)
        if self._process is None and time.monotonic() >= self._not_before:
            with (self.output or Path(os.devnull)).open("wb") as output:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", *self.arguments],
                    env={**os.environ, **self.environment},
                    stdin=subprocess.PIPE,
                    stdout=output if self.output else None,
                    stderr=subprocess.STDOUT if self.output else None,
                )

    def stop(self) -> None:
        if self._process is None:
            return
        try:
            self._process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def when_parent_ends(action: Callable[[], object]) -> None:
    """For use in a child."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        action()

    threading.Thread(target=watch, daemon=True).start()
