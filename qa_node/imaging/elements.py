"""A fast parser of DICOM headers. It finds where each element lies, and decodes only those that are asked for.

A study has about a thousand headers, and planning needs a few dozen values from each. pydicom builds an object for
every element, which takes several times as long. The encoding is that of DICOM PS3.5, chapter 7.
"""

import math
import struct
from collections.abc import Iterator
from functools import cache, lru_cache

from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from qa_node.imaging.read_errors import DamagedFileError

PIXEL_DATA = 0x7FE00010
_FLOAT_PIXEL_DATA, _DOUBLE_FLOAT_PIXEL_DATA = 0x7FE00008, 0x7FE00009
_PIXEL_TAGS = {_FLOAT_PIXEL_DATA, _DOUBLE_FLOAT_PIXEL_DATA, PIXEL_DATA}
_ITEM, _ITEM_DELIMITER, _SEQUENCE_DELIMITER = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_SPECIFIC_CHARACTER_SET = 0x00080005
_UNDEFINED_LENGTH = 0xFFFFFFFF
_VRS_WITH_32_BIT_LENGTH = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_ASCII_VRS = {"DS", "IS", "TM", "UI", "DA", "DT"}
_PRIVATE_BLOCKS = range(0x10, 0x100)
_MAX_TEXT_BYTES = 4096
_ABSENT = (None, 0, 0)
# By `little`, the functions of (bytes, offset) that read the start of an element: with an implicit VR (group, number,
# length); with an explicit one (group, number, VR, 16-bit length); and the 32-bit length that may follow that.
_UNPACKERS = {
    little: [struct.Struct(byte_order + fields).unpack_from for fields in ("HHI", "HH2sH", "I")]
    for little, byte_order in ((True, "<"), (False, ">"))
}


class TruncatedError(Exception):
    """The bytes end inside an element."""


class Elements:
    """One data set, parsed from the offset `start` of `data` up to its pixel data.

    Whether VRs are implicit is found from the bytes, since some files state the wrong transfer syntax. Raises
    TruncatedError if `data` ends too early.

    Args:
        little: Whether the byte order is little-endian.
        last: Stop after this tag, and not at the pixel data.
        end: Stop at this offset, and not at the end of `data`.
        parent: For an item of a sequence, the data set that holds the sequence.

    Attributes:
        stopped_at: The tag at which parsing stopped, or None if the bytes ended first.
        length_at_end: The length of that element's value.
        last_vr: For pixel data, "OB" or "OW". That gives the order of 8-bit pixels in a big-endian file.
        end: The offset of that element's value; with `last`, the offset of the element itself.
    """

    __slots__ = (
        "_data",
        "_encodings",
        "_little",
        "_locations",
        "end",
        "implicit",
        "last_vr",
        "length_at_end",
        "stopped_at",
    )

    def __init__(
        self,
        data: bytes,
        start: int = 0,
        *,
        little: bool = True,
        last: int | None = None,
        end: int | None = None,
        parent: "Elements | None" = None,
    ) -> None:
        self._data, self._little = data, little
        self.implicit: bool = bool(parent and parent.implicit) or not _is_vr(data[start + 4 : start + 6])
        self._locations: dict[int, tuple[bytes | None, int, int]] = {}  # tag -> VR, start and end of the value
        self._encodings: tuple[str, ...] = ()
        self.stopped_at: int | None = None
        self.length_at_end, self.last_vr = 0, "OW"
        try:
            self.end = self._parse(start, len(data) if end is None else end, last, is_item=parent is not None)
        except struct.error:
            raise TruncatedError from None
        if self.end > len(data):
            raise TruncatedError
        if parent and _SPECIFIC_CHARACTER_SET not in self._locations:
            self._encodings = parent._encodings
        else:
            self._encodings = _python_encodings(self.strings(_SPECIFIC_CHARACTER_SET))

    def _parse(self, offset: int, end: int, last: int | None, *, is_item: bool) -> int:
        """Records where each element lies, and returns the offset at which it stopped.

        This loop runs for every element of every file, so it uses local variables and calls little.
        """
        data, locations, implicit = self._data, self._locations, self.implicit
        unpack_implicit, unpack_explicit, unpack_length = _UNPACKERS[self._little]
        lowest_stop_tag = _FLOAT_PIXEL_DATA if last is None else last + 1
        if is_item:
            lowest_stop_tag = _ITEM_DELIMITER
        vr = None
        while offset < end:
            value_start = offset + 8
            if implicit:
                group, number, length = unpack_implicit(data, offset)
            else:
                group, number, vr, length = unpack_explicit(data, offset)
                if vr in _VRS_WITH_32_BIT_LENGTH:
                    (length,) = unpack_length(data, value_start)
                    value_start += 4
                elif not b"AA" <= vr <= b"ZZ":  # a delimiter, or an implicit element among explicit ones
                    vr = None
                    (length,) = unpack_length(data, offset + 4)
            tag = group << 16 | number
            if tag >= lowest_stop_tag and (is_item or last is not None or tag in _PIXEL_TAGS):
                self.stopped_at, self.length_at_end, self.last_vr = tag, length, "OB" if vr == b"OB" else "OW"
                return value_start if last is None else offset
            if not tag and locations:  # zeros: padding, or the rest of an unfinished download
                return end
            if length == _UNDEFINED_LENGTH:
                length = max(next_offset for _, next_offset in self._find_items(value_start, None)) - value_start
            offset = value_start + length
            locations[tag] = vr, value_start, offset
        return offset

    def _find_items(self, offset: int, end: int | None) -> Iterator[tuple[tuple[int, int] | None, int]]:
        """Yields the start and end of each item of a sequence, and the offset of whatever follows it.

        If `end` is None, the sequence ends in a delimiter. That is yielded last, with None for its start and end.
        """
        unpack = _UNPACKERS[self._little][0]
        while end is None or offset < end:
            group, number, length = unpack(self._data, offset)
            tag, start = group << 16 | number, offset + 8
            if tag == _SEQUENCE_DELIMITER:
                yield None, start
                return
            if tag != _ITEM:
                raise ValueError("a sequence holds something other than items")
            offset = self._item(start, None).end if length == _UNDEFINED_LENGTH else start + length
            yield (start, offset), offset

    def _item(self, start: int, end: int | None) -> "Elements":
        return Elements(self._data, start, little=self._little, end=end, parent=self)

    def __contains__(self, tag: int) -> bool:
        return tag in self._locations

    def items(self, tag: int) -> list["Elements"]:
        """Returns the items of a sequence; none if it is absent. Raises DamagedFileError."""
        if tag not in self._locations:
            return []
        _, start, end = self._locations[tag]
        try:
            return [self._item(*content) for content, _ in self._find_items(start, end) if content]
        except (TruncatedError, ValueError, RecursionError, struct.error):
            raise DamagedFileError("a sequence in its header cannot be parsed") from None

    def raw(self, tag: int) -> bytes:
        """Returns the bytes of an element's value; none if it is absent."""
        _, start, end = self._locations.get(tag, _ABSENT)
        return self._data[start:end]

    def last_value(self) -> bytes:
        """Returns the value of the element at which parsing stopped. If its length is undefined, all the rest."""
        return self._data[self.end : self.end + self.length_at_end]

    def strings(self, tag: int) -> tuple[str, ...]:
        """Returns each value of an element as text; none if it is absent or cannot be decoded."""
        if (location := self._locations.get(tag)) is None:
            return ()
        vr, start, end = location
        return _decode(tag, vr, self._data[start : min(end, start + _MAX_TEXT_BYTES)], self._little, self._encodings)

    def private_number(self, group: int, creator: str, offset: int, struct_format: str) -> float | None:
        """Returns the number in element `offset` of the creator's private block, or None.

        If the file does not state the element's VR, `struct_format` says how to read its bytes.
        """
        if (tag := self._private_tag(group, creator, offset)) is None:
            return None
        vr_is_stated = self._locations[tag][0] not in (None, b"UN")
        try:
            (value,) = self.strings(tag) if vr_is_stated else struct.unpack(struct_format, self.raw(tag))
            number = float(value)
        except (ValueError, struct.error):
            return None
        return number if math.isfinite(number) else None

    def _private_tag(self, group: int, creator: str, offset: int) -> int | None:
        """Returns the tag of a private element, or None if it is absent. (gggg,00xx) names the creator of block xx."""
        base = group << 16
        if base | _PRIVATE_BLOCKS.start not in self._locations:
            return None
        for block in _PRIVATE_BLOCKS:
            if self.raw(base | block).strip(b" \0") == creator.encode():
                tag = base | block << 8 | offset
                return tag if tag in self._locations else None
        return None


def _is_vr(code: bytes) -> bool:
    return code.isalpha() and code.isupper()


@lru_cache(maxsize=64)
def _python_encodings(character_sets: tuple[str, ...]) -> tuple[str, ...]:
    """Returns Python's names for the values of Specific Character Set; the default if they are unknown."""
    try:
        return tuple(convert_encodings(list(character_sets)))
    except (LookupError, ValueError):
        return tuple(convert_encodings(None))


@cache
def _dictionary_vr(tag: int) -> str:
    """Where the standard allows two VRs, as in "US or SS", this takes the first."""
    return dictionary_VR(tag)[:2] if dictionary_has_tag(tag) else "UN"


@lru_cache(maxsize=4096)
def _decode(tag: int, stated_vr: bytes | None, raw: bytes, little: bool, encodings: tuple[str, ...]) -> tuple[str, ...]:
    """Returns an element's values as text. The result is cached, since most values repeat from slice to slice."""
    vr = stated_vr.decode("latin-1") if stated_vr and stated_vr != b"UN" else _dictionary_vr(tag)
    if vr in _ASCII_VRS:
        return tuple(part.strip(" \0") for part in raw.decode("latin-1").split("\\"))
    try:
        element = RawDataElement(Tag(tag), vr, len(raw), raw, 0, False, little)
        value = convert_raw_data_element(element, encoding=list(encodings)).value
    except MemoryError:
        raise
    except Exception:  # an unknown VR, or a length that does not fit it
        return ()
    if value is None or isinstance(value, bytes):
        return ()
    values = value if isinstance(value, MultiValue | list) else [value]
    return tuple(str(each).strip(" \0") for each in values)
