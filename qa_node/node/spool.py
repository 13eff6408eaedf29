"""A study's received objects, appended to one file. The spool is the truth; the ledger's index of it can be rebuilt.

A record is: "QAS1", the lengths of its label and its object (4 and 8 bytes, little-endian), the CRC-32 of both,
the label as JSON, and the object as a DICOM file with its data set byte for byte as received.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from qa_node.node.folder import sync_folder

_MAGIC = b"QAS1"
_HEAD = struct.Struct("<4sIQI")


class Label(NamedTuple):
    study_uid: str
    sop_uid: str
    sender: str
    checksum: str  # of the data set, to know an identical resend


class Record(NamedTuple):
    """`offset` and `length` are the object's."""

    label: Label
    offset: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length


def append(path: Path, label: Label, *parts: bytes | memoryview) -> Record:
    """Returns once the record is on disk. On failure the spool is as it was. One writer at a time."""
    text = json.dumps(label._asdict()).encode()
    length, crc = sum(map(len, parts)), zlib.crc32(text)
    for part in parts:
        crc = zlib.crc32(part, crc)
    with path.open("ab", buffering=0) as file:
        start = file.tell()
        try:
            for part in (_HEAD.pack(_MAGIC, len(text), length, crc) + text, *parts):
                rest = memoryview(part)
                while rest:
                    rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
            if start == 0:
                sync_folder(path.parent)
        except OSError:
            file.truncate(start)
            raise
    return Record(label, start + _HEAD.size + len(text), length)


def recover(path: Path, start: int) -> Iterator[Record]:
    """The whole records from byte `start` on. A torn one at the end was never acknowledged, and is cut off."""
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(start)
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            magic, text_length, length, crc = _HEAD.unpack(head)
            if magic != _MAGIC or file.tell() + text_length + length > size:
                break
            text = file.read(text_length)
            if zlib.crc32(file.read(length), zlib.crc32(text)) == crc:
                yield Record(Label(**json.loads(text)), file.tell() - length, length)
            start = file.tell()
        if start < size:
            file.truncate(start)
