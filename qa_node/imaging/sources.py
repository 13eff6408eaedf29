"""Where the bytes of a DICOM object are: in a file, in a zip archive, or in a part of the node's spool file."""

import os
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Protocol

from qa_node.runtime import spool
from qa_node.runtime.identifiers import file_stamp

SPOOL_SUFFIX = ".spool"


class Source(Protocol):
    """The bytes of one object."""

    @property
    def place(self) -> Path:
        """The folder, archive or spool file that holds it."""

    @property
    def name(self) -> str:
        """What messages call it. This never holds a folder's name, since that is often the patient's."""

    def start(self, count: int) -> tuple[bytes, int]:
        """Returns up to `count` bytes from its start, and its whole size in bytes."""

    def read(self, offset: int = 0, count: int | None = None) -> bytes:
        """Returns `count` bytes from `offset`, or all the rest if `count` is None."""


@dataclass(frozen=True, slots=True)
class File:
    """A `Source` that is the file `name` in the folder `place`."""

    place: Path
    name: str

    @property
    def path(self) -> Path:
        """The whole path."""
        return self.place / self.name

    def start(self, count: int) -> tuple[bytes, int]:
        # Joining two Path objects would take as long as reading the header.
        with open(f"{self.place}{os.sep}{self.name}", "rb", buffering=0) as file:  # noqa: PTH123
            size = os.fstat(file.fileno()).st_size
            return file.read(min(count, size)), size

    def read(self, offset: int = 0, count: int | None = None) -> bytes:
        return _read(f"{self.place}{os.sep}{self.name}", offset, count)


@dataclass(frozen=True, slots=True)
class ZipMember:
    """A `Source` that is a member of the zip archive `place`."""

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
        content = open_archive(self.place).read(self.member)  # only a whole member has its checksum tested
        return content[offset:] if count is None else content[offset : offset + count]


@dataclass(frozen=True, slots=True)
class ByteRange:
    """A `Source` that is `length` bytes of the file `place`, from `offset` on."""

    place: Path
    offset: int
    length: int
    name: str

    def start(self, count: int) -> tuple[bytes, int]:
        return self.read(0, min(count, self.length)), self.length

    def read(self, offset: int = 0, count: int | None = None) -> bytes:
        return _read(self.place, self.offset + offset, self.length - offset if count is None else count)


def member_of(archive: Path, name: str) -> Source:
    """Returns a member of a zip archive, or an object in a node's spool. That is named as `spool_members` names it."""
    if archive.suffix != SPOOL_SUFFIX:
        return ZipMember(archive, name)
    offset, length, sop_uid = name.split(" ", 2)
    return ByteRange(archive, int(offset), int(length), sop_uid)


def spool_members(path: Path) -> list[str]:
    """Returns a name for each intact object in a spool. Of an object that came again, the node uses the last."""
    newest = {record.label.sop_uid: record for record in spool.scan(path) if record}
    return [f"{record.offset} {record.length} {sop_uid}" for sop_uid, record in newest.items()]


def _read(path: Path | str, offset: int, count: int | None) -> bytes:
    with open(path, "rb") as file:  # noqa: PTH123
        file.seek(offset)
        return file.read(count)


def open_archive(path: Path) -> zipfile.ZipFile:
    """Returns the opened archive, and keeps it open until it changes.

    Opening an archive reads its whole directory. Doing that for each member would take quadratic time.
    """
    return _cached_archive(path, file_stamp(path))


@lru_cache(maxsize=8)
def _cached_archive(path: Path, _stamp: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
