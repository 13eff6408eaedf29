"""How much memory a command may use, and how it reuses what it has."""

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # the numbers of glibc's mallopt options

# For each version of Linux's control groups: the folder, the file with the limit, the file with the use, and the
# lines of memory.stat that count the cached files within that use.
_CGROUP_V2 = ("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file"))
_CGROUP_V1 = (
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


def available_bytes(root: Path = Path("/")) -> int:
    """Returns the memory that this process and its children can still use.

    In a container or a Slurm job, that is less than the machine has free. `root` is the root of the file system.
    """
    import psutil

    return min([psutil.virtual_memory().available, *_free_in_control_groups(root)])


def _free_in_control_groups(root: Path) -> Iterator[int]:
    """Yields the free bytes under each limit. A limit may be set on the process's own group or on any above it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, use_file, cache_names = _CGROUP_V1 if controllers else _CGROUP_V2
        group_path = PurePosixPath(group.lstrip("/"))
        for folder in (root / mount / each for each in (group_path, *group_path.parents)):
            try:
                limit, used = int((folder / limit_file).read_text()), int((folder / use_file).read_text())
                statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # the group is not visible from here, or its limit is "max"
                continue
            yield limit - used + sum(int(statistics.get(name, 0)) for name in cache_names)


def keep_freed_memory() -> None:
    """Tells glibc to keep up to 1 GiB of freed memory. With another C library it does nothing.

    Getting new pages from the system costs more than the subtraction that fills them. The setting lasts for the rest
    of the process, so the commands call this and the Python API does not.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in ((_MMAP_MAX, 0), (_ARENA_MAX, 1), (_TRIM_THRESHOLD, 2**30)):
            mallopt(option, value)
