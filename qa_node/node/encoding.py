"""File headers and DIMSE commands, packed directly. pydicom takes as long for one as the network for an image."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from pydicom.uid import UID

from qa_node.imaging.elements import Elements
from qa_node.imaging.sources import Source
from qa_node.runtime.identifiers import IMPLEMENTATION_CLASS_UID

# The element numbers of a command set, whose group is 0000 (PS3.7, annex E).
SOP_CLASS, COMMAND_FIELD, MESSAGE_ID, RESPONDS_TO = 0x0002, 0x0100, 0x0110, 0x0120
DATA_SET_TYPE, STATUS, SOP_INSTANCE, MOVE_ORIGINATOR = 0x0800, 0x0900, 0x1000, 0x1030

_PREAMBLE = bytes(128) + b"DICM"
_GROUP_LENGTH = struct.Struct("<HH2sHI")
_VERSION = b"\2\0\1\0OB\0\0\2\0\0\0\0\1"  # (0002,0001) File Meta Information Version


class FileHeader(NamedTuple):
    """What a file's meta information says. The data set starts at byte `length`."""

    sop_class: UID
    syntax: UID
    length: int


def _padded(uid: str) -> bytes:
    value = uid.encode("latin-1", "replace")
    return value + b"\0" * (len(value) % 2)


def file_header(sop_class: str, sop_uid: str, syntax: str) -> bytes:
    """Returns the preamble and file meta information that turn a received data set into a DICOM file."""
    elements = _VERSION
    for number, uid in ((0x02, sop_class), (0x03, sop_uid), (0x10, syntax), (0x12, IMPLEMENTATION_CLASS_UID)):
        value = _padded(uid)
        elements += struct.pack("<HH2sH", 2, number, b"UI", len(value)) + value
    return _PREAMBLE + _GROUP_LENGTH.pack(2, 0, b"UL", 4, len(elements)) + elements


def read_file_header(source: Source) -> FileHeader:
    """Reads back what `file_header` has written."""
    start = len(_PREAMBLE) + _GROUP_LENGTH.size
    *_, length = _GROUP_LENGTH.unpack(source.read(len(_PREAMBLE), _GROUP_LENGTH.size))
    elements = Elements(source.read(start, length))
    return FileHeader(UID(elements.strings(0x00020002)[0]), UID(elements.strings(0x00020010)[0]), start + length)


def command_set(values: Mapping[int, int | str]) -> bytes:
    """Encodes a command set. `values` maps each element number to a 16-bit number or to a UID."""
    body = b""
    for number, value in sorted(values.items()):
        encoded = struct.pack("<H", value) if isinstance(value, int) else _padded(value)
        body += struct.pack("<HHI", 0, number, len(encoded)) + encoded
    return struct.pack("<HHII", 0, 0, 4, len(body)) + body
