"""Faults of the machine or of qa-node's own code. They are retried and logged, and never blamed on a scan."""

import errno
import logging
import time
import traceback
from collections.abc import Callable
from typing import Protocol, TypeVar

from qa_node.errors import UsageError

log = logging.getLogger(__name__)

ATTEMPTS = 3
PAUSE_SECONDS = 0.5  # lets other processes finish their study, and free its memory
_CANNOT_WRITE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


Item = TypeVar("Item", bound=_HasId)
Result = TypeVar("Result")


def log_failure(what: str, error: BaseException) -> None:
    """Logs the type and the stack frames of an error and of its causes.

    The text of the error is left out, because it may quote a header or a path. `what` must hold no patient data.
    """
    lines, summary = [], traceback.TracebackException.from_exception(error)
    cause: traceback.TracebackException | None = summary
    while cause:
        lines += cause.stack.format()
        cause = cause.__cause__ or cause.__context__
        if cause:
            lines.append("  which followed from:\n")
    log.error("%s: %s in\n%s", what, type(error).__name__, "".join(lines).rstrip())


def cannot_write(error: BaseException) -> bool:
    """Returns whether an error means that the disk is full or read-only."""
    return isinstance(error, OSError) and error.errno in _CANNOT_WRITE


def attempt(work: Callable[[Item], Result], study: Item) -> Result | None:
    """Returns `work(study)`, trying up to ATTEMPTS times. If every attempt raises an error, it returns None.

    A wrong call or a full disk is raised at once, since every other study would fail in the same way.
    """
    for number in range(1, ATTEMPTS + 1):
        try:
            return work(study)
        except Exception as error:
            if isinstance(error, UsageError) or cannot_write(error):
                raise
            log_failure(f"study {study.id}, attempt {number} of {ATTEMPTS}", error)
        if number < ATTEMPTS:
            time.sleep(PAUSE_SECONDS)
    return None
