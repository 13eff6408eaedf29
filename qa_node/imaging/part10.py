"""Recognise and open a DICOM file (DICOM PS3.10), with or without its preamble and file meta information."""

from typing import NamedTuple

from isal import isal_zlib
from pydicom import uid

from qa_node.imaging import limits
from qa_node.imaging.elements import Elements, TruncatedError
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.sources import Source

_PREAMBLE_BYTES = 128
_META_START = _PREAMBLE_BYTES + len(b"DICM")
_FIRST_READ_BYTES = 2**14  # enough for most classic headers
_INFLATE_STEP_BYTES = 2**14
_MEDIA_STORAGE_SOP_CLASS, _TRANSFER_SYNTAX, _LAST_META_TAG = 0x00020002, 0x00020010, 0x0002FFFF


class DicomHeader(NamedTuple):
    """A parsed header. `pixel_bytes` counts from the first pixel to the end of the file; None without pixel data."""

    elements: Elements
    syntax: str
    pixel_bytes: int | None


def read_header(source: Source, *, whole_file: bool = False) -> DicomHeader | None:
    """Parses a file's header, and reads little more of the file than that, unless `whole_file` is asked for.

    Returns None for a DICOMDIR and for a file that is not DICOM. Raises DamagedFileError.
    """
    with blaming_the_file("its header cannot be parsed"):
        if whole_file:
            return _parse(data := source.read(), len(data))
        return _read_header(source)


def _read_header(source: Source) -> DicomHeader | None:
    data, file_bytes = source.start(_FIRST_READ_BYTES)
    if not (_has_preamble(data) or _looks_like_data_set(data)):
        return None
    if file_bytes > limits.MAX_FILE_BYTES:
        raise DamagedFileError(f"it is larger than the limit of {limits.MAX_FILE_BYTES // 2**30} GiB")
    while True:
        try:
            return _parse(data, file_bytes)
        except TruncatedError:
            bytes_before = len(data)
            if bytes_before < file_bytes:
                data, _ = source.start(16 * bytes_before)
            if len(data) <= bytes_before:
                raise DamagedFileError("it is cut short inside its header") from None


def _has_preamble(data: bytes) -> bool:
    return data[_PREAMBLE_BYTES:_META_START] == b"DICM"


def _looks_like_data_set(data: bytes) -> bool:
    """Returns whether `data` begins with a short element from the start of group 0002 or 0008."""
    if len(data) < _META_START:
        return False
    has_explicit_vr = data[4:6].isupper()
    if data[:3] == b"\0\x08\0":  # big-endian, which always has explicit VRs
        return has_explicit_vr and data[3] <= 0x18 and data[6] == 0
    group, element = int.from_bytes(data[:2], "little"), int.from_bytes(data[2:4], "little")
    has_short_implicit_length = data[4] > 0 and data[5] == 0
    return group in (2, 8) and element <= 0x18 and data[7] == 0 and (has_explicit_vr or has_short_implicit_length)


def _parse(data: bytes, file_bytes: int) -> DicomHeader | None:
    """Parses the first bytes of a file. Raises TruncatedError if the header needs more of them."""
    meta = Elements(data, _META_START if _has_preamble(data) else 0, last=_LAST_META_TAG)
    if meta.strings(_MEDIA_STORAGE_SOP_CLASS) == (uid.MediaStorageDirectoryStorage,):
        return None
    start, syntax = meta.end, "".join(meta.strings(_TRANSFER_SYNTAX))
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        if len(data) < file_bytes:
            raise TruncatedError
        data = _inflate(data[start:])
        start, file_bytes = 0, len(data)
    # With no transfer syntax, the bytes of the first group number, 0008, show the byte order.
    big_endian = syntax == uid.ExplicitVRBigEndian if syntax else data[start : start + 2] == b"\0\x08"
    elements = Elements(data, start, little=not big_endian)
    has_pixels = elements.stopped_at is not None
    if elements.end == start or (not has_pixels and len(data) < file_bytes):
        raise TruncatedError
    if not syntax:
        explicit = uid.ExplicitVRBigEndian if big_endian else uid.ExplicitVRLittleEndian
        syntax = uid.ImplicitVRLittleEndian if elements.implicit else explicit
    return DicomHeader(elements, syntax, file_bytes - elements.end if has_pixels else None)


def _inflate(compressed: bytes) -> bytes:
    """Inflates in small steps, so that it can stop at the limit. Raises DamagedFileError there."""
    inflater, parts, total_bytes = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS), [], 0
    for start in range(0, len(compressed), _INFLATE_STEP_BYTES):
        parts.append(inflater.decompress(compressed[start : start + _INFLATE_STEP_BYTES]))
        total_bytes += len(parts[-1])
        limits.check_inflation(len(compressed), total_bytes)
    return b"".join(parts)
