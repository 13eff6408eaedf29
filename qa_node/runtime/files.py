"""Write a file so that a reader finds the whole old content or the whole new content, and never a part."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path, *, durable: bool = False, private: bool = False) -> Iterator[Path]:
    """Gives a temporary path to write to, and renames it to `path` when the block ends without an error.

    The temporary file lies beside `path`, and its name ends in ".partial". With `durable`, the new file has reached
    the disk when the block ends, so it survives a power cut. With `private`, only its owner can read it.
    """
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        if private:
            partial.touch(0o600)
        yield partial
        if durable:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        sync_folder(path.parent)


def replace_file(path: Path, content: bytes | str, *, durable: bool = False, private: bool = False) -> None:
    """Writes `content` to `path` as `replacing` does. Text is written as UTF-8, with its line ends unchanged."""
    with replacing(path, durable=durable, private=private) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def make_private(path: Path) -> None:
    """Takes all rights on a file or folder from everyone but its owner, if it exists.

    Some network shares have no such rights, and only the owner may change them. Then nothing changes.
    """
    with suppress(OSError):
        path.chmod(path.stat().st_mode & 0o700)


def sync_folder(folder: Path) -> None:
    """Makes the name of a new or renamed file in `folder` survive a power cut. Windows has no such call."""
    if os.name == "nt":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
