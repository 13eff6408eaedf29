"""A study's received objects, appended to one file. The ledger's index of this file can be rebuilt from it.

A record is: "QAS1"; the lengths of its label, its file header and its data set (4, 4 and 8 bytes, little-endian); the
label as JSON; the file header and the data set byte for byte as received, which together make a DICOM file; and the
CRC-32 of data set, label and file header, in that order.

Nothing but retention ever shortens a spool. Readers skip bytes that are no intact record.
"""

import json
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from isal.isal_zlib import crc32  # zlib's checksum, nine times as fast

from qa_node.runtime.files import sync_folder

_MAGIC = b"QAS1"
_HEAD, _TAIL = struct.Struct("<4sIIQ"), struct.Struct("<I")
_LABEL_START = b'{"study_uid"'  # JSON escapes the quotes inside a value, so this occurs nowhere else in a label
_MAX_LABEL_BYTES = 4096
_CHUNK = 2**22


class Label(NamedTuple):
    """What a record says about its object. `sender` is the calling AE title."""

    study_uid: str
    sop_uid: str
    sender: str
    checksum: str  # of the data set, to recognise an identical resend


class DataSet(Protocol):
    """A received data set: its length in bytes, its CRC-32, and its bytes in one or more parts."""

    length: int
    crc: int

    def parts(self) -> Iterable[bytes]: ...


class Record(NamedTuple):
    """One object in a spool. `offset` and `length` give the bytes that make its DICOM file."""

    label: Label
    offset: int
    length: int

    @property
    def end(self) -> int:
        """The offset of the first byte after the record."""
        return self.offset + self.length + _TAIL.size


def append(path: Path, label: Label, header: bytes, data_set: DataSet) -> Record:
    """Appends a record, and returns it once it is on disk. On failure the spool is as it was.

    Only one thread may append to a spool at a time.
    """
    text = json.dumps(label._asdict()).encode()
    pending = [_HEAD.pack(_MAGIC, len(text), len(header), data_set.length), text, header]
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    start = os.lseek(descriptor, 0, os.SEEK_END)
    try:
        for part in data_set.parts():
            if sum(map(len, pending)) >= _CHUNK:
                _write(descriptor, pending)
            pending.append(part)
        pending.append(_TAIL.pack(crc32(text + header, data_set.crc)))
        _write(descriptor, pending)
        os.fsync(descriptor)
        if start == 0:
            sync_folder(path.parent)
        if hasattr(os, "posix_fadvise"):  # most series are never read again, and would push all else out of the cache
            os.posix_fadvise(descriptor, max(start - _CHUNK, 0), 0, os.POSIX_FADV_DONTNEED)
    except OSError:
        os.ftruncate(descriptor, start)
        raise
    finally:
        os.close(descriptor)
    return Record(label, start + _HEAD.size + len(text), len(header) + data_set.length)


def _write(descriptor: int, parts: list[bytes]) -> None:
    """Empties `parts`, in one system call if the disk allows."""
    written = os.writev(descriptor, parts)
    while written < sum(map(len, parts)):
        written += os.write(descriptor, b"".join(parts)[written:])
    parts.clear()


def verified_record(path: Path, offset: int, sop_uid: str, checksum: str) -> Record | None:
    """Reads the record whose object the ledger places at `offset`.

    Returns None if the spool is gone, or if the record there is damaged or holds another object.
    """
    try:
        with path.open("rb", buffering=0) as file:
            window = file.seek(max(offset - _MAX_LABEL_BYTES, 0))
            label_at = file.read(offset - window).rfind(_LABEL_START)
            start = window + label_at - _HEAD.size
            record = _read_record(file, start) if label_at >= 0 and start >= 0 else None
    except FileNotFoundError:
        return None
    if record and (record.offset, record.label.sop_uid, record.label.checksum) == (offset, sop_uid, checksum):
        return record
    return None


def scan(path: Path, start: int = 0) -> Iterator[Record | None]:
    """Yields the intact records from byte `start` on, and None for each stretch of bytes that is no intact record."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        while start < size:
            record = _read_record(file, start)
            yield record
            start = record.end if record else _next_record(file, start + 1, size)


def _next_record(file: BinaryIO, start: int, size: int) -> int:
    """Returns the first offset from `start` on at which a record may begin, or `size` if there is none."""
    for window in range(start + _HEAD.size, size, _CHUNK):
        file.seek(window)
        if (found := file.read(_CHUNK + len(_LABEL_START)).find(_LABEL_START)) >= 0:
            return window + found - _HEAD.size
    return size


def _read_record(file: BinaryIO, start: int) -> Record | None:
    """Returns the record that begins at `start`, or None if there is none with the right checksum."""
    file.seek(start)
    if len(head := file.read(_HEAD.size)) < _HEAD.size:
        return None
    magic, label_length, header_length, length = _HEAD.unpack(head)
    offset = start + _HEAD.size + label_length
    if magic != _MAGIC or max(label_length, header_length) > _MAX_LABEL_BYTES:
        return None
    if offset + header_length + length > os.fstat(file.fileno()).st_size:
        return None
    label_and_header, crc = file.read(label_length + header_length), 0
    for done in range(0, length, _CHUNK):
        crc = crc32(file.read(min(_CHUNK, length - done)), crc)
    if file.read(_TAIL.size) != _TAIL.pack(crc32(label_and_header, crc)):
        return None
    return Record(Label(**json.loads(label_and_header[:label_length])), offset, header_length + length)
