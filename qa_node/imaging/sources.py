"""Where an object's bytes lie: in a file, in a zip archive, or in a stretch of the node's spool."""

import os
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Protocol


class Source(Protocol):
    @property
    def place(self) -> Path:
        """Its folder, archive or spool."""

    @property
    def name(self) -> str:
        """What messages call it. Never a folder's name, since those often hold a patient's."""

    def start(self, count: int) -> tuple[bytes, int]:
        """Its first bytes, and its size."""

    def read(self, offset: int = 0, count: int | None = None) -> bytes: ...


@dataclass(frozen=True, slots=True)
class File:
    place: Path
    name: str

    @property
    def path(self) -> Path:
        return self.place / self.name

    def start(self, count: int) -> tuple[bytes, int]:
        # Joining two Paths takes as long as reading a header's bytes.
        with open(f"{self.place}/{self.name}", "rb", buffering=0) as file:  # noqa: PTH123
            size = os.fstat(file.fileno()).st_size
            return file.read(min(count, size)), size

    def read(self, offset: int = 0, count: int | None = None) -> bytes:
        return _read(self.path, offset, count)


@dataclass(frozen=True, slots=True)
class ZipMember:
    place: Path
    member: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name

    def start(self, count: int) -> tuple[bytes, int]:
        archive = open_archive(self.place)
        with archive.open(self.member) as file:
            return file.read(count), archive.getinfo(self.member).file_size

    def read(self, offset: int = 0, count: int | None = None) -> bytes:
        """Unpacks it whole, so that its checksum is tested."""
        return open_archive(self.place).read(self.member)[offset : None if count is None else offset + count]


@dataclass(frozen=True, slots=True)
class ByteRange:
    place: Path
    offset: int
    length: int
    name: str

    def start(self, count: int) -> tuple[bytes, int]:
        return self.read(0, min(count, self.length)), self.length

    def read(self, offset: int = 0, count: int | None = None) -> bytes:
        return _read(self.place, self.offset + offset, self.length - offset if count is None else count)


def _read(path: Path, offset: int, count: int | None) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(count)


def open_archive(path: Path) -> zipfile.ZipFile:
    """Opening an archive reads its whole directory, which once per member would take quadratic time."""
    return _archive(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=8)
def _archive(path: Path, _changed_ns: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
