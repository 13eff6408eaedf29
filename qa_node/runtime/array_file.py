"""Keep arrays on disk for the length of a run, in a file that cannot outlive the process."""

import os
import tempfile
import threading
from collections.abc import Callable
from functools import partial

import numpy as np


class ArrayFile:
    """A temporary file without a name. The operating system removes it, even if the process is killed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="qa-node-")  # noqa: SIM115 (`close` closes it)
        self._lock = threading.Lock()

    def add(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Stores an array, and returns a function that reads it again. Any thread may call that."""
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
        return partial(self._read, offset, array.shape, array.dtype)

    def _read(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.data)
        return array

    def close(self) -> None:
        """Removes the file."""
        self._file.close()
