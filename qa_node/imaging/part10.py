"""Recognise and open a DICOM file, with or without its preamble."""

import io
import zlib
from typing import NamedTuple

import pydicom
from pydicom import uid
from pydicom.dataset import FileDataset

from qa_node.imaging import limits
from qa_node.imaging.elements import CutShort, Elements
from qa_node.imaging.sources import Source

_SIGNATURE_BYTES = 132
_FIRST_READ_BYTES = 2**14
_SOP_CLASS, _TRANSFER_SYNTAX, _LAST_META = 0x00020002, 0x00020010, 0x0002FFFF


class DamagedFileError(Exception):
    """A cause in our own words, safe to show: a library's message may quote header values."""


class Header(NamedTuple):
    """`pixel_bytes` counts from the pixel data's value to the file's end, and is None without pixel data."""

    elements: Elements
    syntax: str
    pixel_bytes: int | None


def _is_dicom(start: bytes) -> bool:
    """Without a preamble, a data set opens with a short element of group 2 or 8."""
    if start[128:_SIGNATURE_BYTES] == b"DICM":
        return True
    bare = len(start) >= _SIGNATURE_BYTES and start[:2] in (b"\x02\0", b"\x08\0") and start[2] <= 0x18
    return bare and start[3] == 0 and start[7] == 0 and (start[4:6].isupper() or (start[4] > 0 and start[5] == 0))


def read_header(source: Source) -> Header | None:
    """None for a DICOMDIR, and for a file that is no DICOM. Reads little more than the header."""
    data, size = source.start(_FIRST_READ_BYTES)
    if not _is_dicom(data):
        return None
    if size > limits.MAX_FILE_BYTES:
        raise DamagedFileError(f"it is larger than the limit of {limits.MAX_FILE_BYTES // 2**30} GiB")
    while True:
        try:
            return _parse(data, size)
        except CutShort:
            more = source.start(16 * len(data))[0] if len(data) < size else data
            if len(more) <= len(data):
                raise DamagedFileError("it is cut short inside its header") from None
            data = more


def _parse(data: bytes, size: int) -> Header | None:
    meta = Elements(data, _SIGNATURE_BYTES if data[128:_SIGNATURE_BYTES] == b"DICM" else 0, last=_LAST_META)
    if meta.strings(_SOP_CLASS) == (uid.MediaStorageDirectoryStorage,):
        return None
    start, syntax = meta.end, "".join(meta.strings(_TRANSFER_SYNTAX))
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        if len(data) < size:
            raise CutShort
        data = _inflated(data[start:])
        start, size = 0, len(data)
    little = syntax != uid.ExplicitVRBigEndian if syntax else data[start : start + 2] != b"\0\x08"
    elements = Elements(data, start, little=little)
    if elements.end == start or (elements.stopped_at is None and len(data) < size):
        raise CutShort
    if not syntax:
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        syntax = uid.ImplicitVRLittleEndian if elements.implicit else explicit
    return Header(elements, syntax, None if elements.stopped_at is None else size - elements.end)


def _inflated(packed: bytes) -> bytes:
    inflater, parts, total = zlib.decompressobj(-zlib.MAX_WBITS), [], 0
    for start in range(0, len(packed), 2**14):
        parts.append(inflater.decompress(packed[start : start + 2**14]))
        total += len(parts[-1])
        if limits.is_bomb(len(packed), total) or total > limits.MAX_FILE_BYTES:
            raise DamagedFileError(
                f"it inflates to over {limits.MAX_INFLATION} times its size, or past the file size limit"
            )
    return b"".join(parts)


def read_dataset(source: Source) -> FileDataset:
    """The whole file, for pydicom's codecs."""
    header = read_header(source)
    assert header
    dataset = pydicom.dcmread(io.BytesIO(source.read()), force=True)
    dataset.file_meta.TransferSyntaxUID = uid.UID(header.syntax)
    return dataset
