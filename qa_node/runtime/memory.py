"""Reuse one volume's memory for the next. Fresh pages cost more than the subtraction that fills them."""

import ctypes

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Up to a gibibyte, where the C library is glibc. For the rest of the process, so not for a library's caller."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, 2**30)):
            mallopt(option, value)
