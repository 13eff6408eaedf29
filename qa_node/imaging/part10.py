"""Recognise and parse a DICOM file, with or without its preamble."""

import io
import zlib
from typing import BinaryIO

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import FileDataset
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from qa_node.imaging import limits

SIGNATURE_BYTES = 132
_UNDEFINED_LENGTH = 0xFFFFFFFF


class Damaged(Exception):
    """A cause in our own words, safe to show: a library's message may quote header values."""


def is_dicom(start: bytes) -> bool:
    """Judged by a file's first bytes. Without a preamble, a data set opens with a short element of group 2 or 8."""
    if start[128:SIGNATURE_BYTES] == b"DICM":
        return True
    bare = len(start) == SIGNATURE_BYTES and start[:2] in (b"\x02\0", b"\x08\0") and start[2] <= 0x18
    return bare and start[3] == 0 and start[7] == 0 and (start[4:6].isupper() or (start[4] > 0 and start[5] == 0))


def parse(file: BinaryIO, *, pixels: bool) -> FileDataset:
    """Without `pixels`, the file is left at the pixel data."""
    size = file.seek(0, io.SEEK_END)
    if size > limits.MAX_FILE_BYTES:
        raise Damaged(f"it is larger than the limit of {limits.MAX_FILE_BYTES // 2**30} GiB")
    file.seek(0)
    if DeflatedExplicitVRLittleEndian.encode() in file.read(1024):
        _refuse_bomb(file, size)
    file.seek(0)
    dataset = pydicom.dcmread(file, stop_before_pixels=not pixels, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        explicit = ExplicitVRLittleEndian if little else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else explicit
    return dataset


def _refuse_bomb(file: BinaryIO, size: int) -> None:
    """pydicom inflates a deflated data set in one piece, so measure it first."""
    file.seek(0)
    pydicom.filereader.read_preamble(file, force=True)
    pydicom.filereader.read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)
    inflater, total = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while chunk := file.read(2**14):
        total += len(inflater.decompress(chunk))
        if limits.is_bomb(size, total) or total > limits.MAX_FILE_BYTES:
            raise Damaged(f"it inflates to over {limits.MAX_INFLATION} times its size, or past the file size limit")


def bytes_after_header(file: BinaryIO, dataset: FileDataset) -> int:
    """How much follows a header that `parse` has just read. Negative if the file ends inside an element."""
    stream = dataset.buffer if dataset.file_meta.TransferSyntaxUID == DeflatedExplicitVRLittleEndian else file
    position, size = stream.tell(), stream.seek(0, io.SEEK_END)  # type: ignore[union-attr]
    if position < size:
        return size - position
    last = dataset.get_item(max(dataset.keys()), keep_deferred=True) if len(dataset) else None
    if isinstance(last, RawDataElement) and last.length != _UNDEFINED_LENGTH:
        return -abs(size - last.value_tell - last.length)
    return 0 if last is not None else -1
