"""Where an object's bytes lie: in a file, in a zip archive, or in a stretch of the node's spool."""

import io
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Protocol


class Source(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def name(self) -> str:
        """What messages call it. Never a folder's name, since those often hold a patient's."""

    def open(self) -> BinaryIO: ...


@dataclass(frozen=True, slots=True)
class File:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    def open(self) -> BinaryIO:
        return self.path.open("rb")


@dataclass(frozen=True, slots=True)
class ZipMember:
    path: Path
    member: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name

    def open(self) -> BinaryIO:
        return io.BytesIO(_archive(self.path, self.path.stat().st_mtime_ns).read(self.member))


@dataclass(frozen=True, slots=True)
class Stretch:
    path: Path
    offset: int
    length: int
    name: str

    def open(self) -> BinaryIO:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return io.BytesIO(file.read(self.length))


@lru_cache(maxsize=8)
def _archive(path: Path, _modified_ns: int) -> zipfile.ZipFile:
    """Opening an archive reads its whole directory, which once per member would take quadratic time."""
    return zipfile.ZipFile(path)
