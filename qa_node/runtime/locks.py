"""Keep two commands from writing into one folder at the same time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from qa_node.errors import UsageError
from qa_node.runtime.folders import make_folder


@contextmanager
def locked_folder(folder: Path) -> Iterator[Path]:
    """Creates `folder` if it is absent, and holds it for the block. Raises UsageError if another command holds it.

    The operating system frees the folder when the process ends, even if it is killed.
    """
    lock = FileLock(make_folder(folder) / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"another qa-node command is using {folder}; wait for it, or choose another folder") from None
    try:
        yield folder
    finally:
        lock.release()
