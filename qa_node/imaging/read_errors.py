"""Tell a damaged file from a fault of the machine. Only a damaged file may become a finding."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# ITK and pydicom's decoders report a lack of memory only in the text of a RuntimeError.
_OUT_OF_MEMORY = re.compile(r"(?:failed|unable) to allocate|bad[_ ]alloc|out of memory", re.IGNORECASE)


class DamagedFileError(Exception):
    """A file cannot be used. The message is in our own words and safe to show; a library's may quote header values."""


@contextmanager
def blaming_the_file(cause: str) -> Iterator[None]:
    """Turns whatever a parser or decoder raises into a DamagedFileError that begins with `cause`.

    A lack of memory, and an error of the disk, the network or the permissions, is raised as it is. The caller can then
    try again, and the scan is not blamed.
    """
    try:
        yield
    except (DamagedFileError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error)):
            raise MemoryError from error
        # Libraries raise OSError without a number for bad content, and a bad offset in a file gives EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            if _is_broken_link(error):
                raise DamagedFileError("it is a link to a file that does not exist") from None
            raise
        raise DamagedFileError(f"{cause} ({type(error).__name__})") from None


def _is_broken_link(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.ELOOP) and bool(error.filename) and Path(error.filename).is_symlink()
