"""New files are first written to a staging folder. So the data set stays as it is until all of them are made."""

import hashlib
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from qa_node.dataset.plan import FileRecord

STAGING = "unfinished.partial"  # in the data set
_STAGED_NAME = re.compile(r"staged-[0-9a-f]{32}.*")

Writer = Callable[[Path], object]  # writes one file at the path that it is given


class StagedFile(NamedTuple):
    """A new file. It has no `path` if it was made only to learn its digest."""

    record: FileRecord
    path: Path | None = None

    def made_from(self, origin: str, study: str = "", fingerprint: str = "") -> "StagedFile":
        """Returns the file with these fields of its record."""
        return self._replace(record=FileRecord(self.record.digest, origin, study, fingerprint))


class Stage(NamedTuple):
    """Where new files wait. With no `folder`, they are deleted as soon as their digest is known."""

    folder: Path | None = None

    def add(self, write: Writer, suffix: str = "") -> StagedFile:
        """Makes a file whose name ends in `suffix`. It has reached the disk when this returns."""
        name = f"staged-{uuid.uuid4().hex}{suffix}"
        if not self.folder:
            with tempfile.TemporaryDirectory(prefix="qa-node-") as folder:
                write(Path(folder, name))
                return StagedFile(FileRecord(digest_of(Path(folder, name))))
        path = self.folder / name
        write(path)
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return StagedFile(FileRecord(digest_of(path)), path)


def digest_of(path: Path) -> str:
    """Returns the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def open_stage(root: Path) -> Iterator[Stage]:
    """Gives the stage of the data set in `root`. What is left in it at the end is deleted."""
    folder = root / STAGING
    _clear(folder)  # a killed run leaves its files behind
    folder.mkdir(exist_ok=True)
    try:
        yield Stage(folder)
    finally:
        _clear(folder)


def _clear(folder: Path) -> None:
    for path in folder.glob("*"):
        if _STAGED_NAME.fullmatch(path.name):
            path.unlink(missing_ok=True)
    with suppress(OSError):  # it is absent, or someone else has put a file into it
        folder.rmdir()
