"""Reuse the memory of one volume for the next. Getting new pages from the system costs more than a subtraction."""

import ctypes

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # the numbers of glibc's mallopt options


def keep_freed_memory() -> None:
    """Tells glibc to keep up to 1 GiB of freed memory. With another C library it does nothing.

    This lasts for the rest of the process, so the commands call it and the Python API does not.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, 2**30)):
            mallopt(option, value)
