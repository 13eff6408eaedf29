"""Find where each element of a DICOM data set lies, and decode only those that are asked for.

A study has a thousand headers, of which planning needs a few dozen values. pydicom builds an object for every
element, and takes several times as long.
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

PIXEL_DATA = 0x7FE00010
_FIRST_PIXELS = 0x7FE00008
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_ENDS = {_FIRST_PIXELS, 0x7FE00009, PIXEL_DATA}
_CHARACTER_SET = 0x00080005
_UNDEFINED_LENGTH = 0xFFFFFFFF
_LONG = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_ASCII = {"DS", "IS", "TM", "UI", "DA", "DT"}
_HEADS = {
    little: tuple(struct.Struct(order + fields).unpack_from for fields in ("HHI", "HH2sH", "I"))
    for little, order in ((True, "<"), (False, ">"))
}


class CutShort(Exception):
    """The bytes end inside an element."""


class Elements:
    """One data set, from `start` up to its pixel data or to the first tag past `last`; `end` is where that is.

    `stopped_at` is the tag there, or None if the bytes ended first, and `length_at_end` is the length of its value.

    Whether VRs are explicit is read from the bytes, since files misstate it.
    """

    __slots__ = ("_data", "_encodings", "_little", "_places", "end", "implicit", "length_at_end", "stopped_at")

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
        self._places: dict[int, tuple[bytes | None, int, int]] = {}
        self._encodings: tuple[str, ...] = ()
        self.stopped_at: int | None = None
        self.length_at_end = 0
        try:
            self.end = self._walk(start, len(data) if end is None else end, last, nested=parent is not None)
        except struct.error:
            raise CutShort from None
        if self.end > len(data):
            raise CutShort
        self._encodings = _python_encodings(self.strings(_CHARACTER_SET))

    def _walk(self, at: int, end: int, last: int | None, *, nested: bool) -> int:
        data, places, implicit = self._data, self._places, self.implicit
        implicit_head, explicit_head, long_length = _HEADS[self._little]
        suspect = _ITEM_END if nested else _FIRST_PIXELS if last is None else last + 1
        vr = None
        while at < end:
            value = at + 8
            if implicit:
                group, number, length = implicit_head(data, at)
            else:
                group, number, vr, length = explicit_head(data, at)
                if vr in _LONG:
                    (length,) = long_length(data, value)
                    value += 4
                elif not b"AA" <= vr <= b"ZZ":
                    vr, length = None, long_length(data, at + 4)[0]
            tag = group << 16 | number
            if tag >= suspect and (nested or last is not None or tag in _ENDS):
                self.stopped_at, self.length_at_end = tag, length
                return at if last is not None else value
            if not tag and places:  # padding, or the blank rest of an unfinished download
                return end
            if length == _UNDEFINED_LENGTH:
                length = max(after for _, after in self._items(value, None)) - value
            at = value + length
            places[tag] = vr, value, at
        return at

    def _items(self, at: int, end: int | None) -> Iterator[tuple[tuple[int, int] | None, int]]:
        """Where each item's content lies, and where the next one starts. The delimiter comes last, with None."""
        while end is None or at < end:
            group, number, length = _HEADS[self._little][0](self._data, at)
            tag, start = group << 16 | number, at + 8
            if tag == _SEQUENCE_END:
                yield None, start
                return
            if tag != _ITEM:
                raise ValueError("a sequence holds something other than items")
            at = self._item(start, None).end if length == _UNDEFINED_LENGTH else start + length
            yield (start, at), at

    def _item(self, start: int, end: int | None) -> "Elements":
        return Elements(self._data, start, little=self._little, end=end, parent=self)

    def __contains__(self, tag: int) -> bool:
        return tag in self._places

    def items(self, tag: int) -> list["Elements"]:
        """A sequence's data sets; none if it is absent."""
        _, start, end = self._places.get(tag, (None, 0, 0))
        return [self._item(*content) for content, _ in self._items(start, end) if content]

    def raw(self, tag: int) -> bytes:
        _, start, end = self._places.get(tag, (None, 0, 0))
        return self._data[start:end]

    def strings(self, tag: int) -> tuple[str, ...]:
        """An element's values as text; none if it is absent or makes no sense."""
        if (place := self._places.get(tag)) is None:
            return ()
        vr, start, end = place
        return _decoded(tag, vr, self._data[start : min(end, start + 4096)], self._little, self._encodings)

    def private_number(self, group: int, creator: str, offset: int, packing: str) -> float | None:
        """Where the VR is unknown, the struct format `packing` reads it."""
        base = group << 16
        if base | 0x10 not in self._places:
            return None
        slot = next((slot for slot in range(0x10, 0x100) if self.raw(base | slot).strip(b" \0") == creator.encode()), 0)
        if not slot or (tag := base | slot << 8 | offset) not in self._places:
            return None
        try:
            known = self._places[tag][0] not in (None, b"UN")
            (value,) = self.strings(tag) if known else struct.unpack(packing, self.raw(tag))
            return float(value) if math.isfinite(float(value)) else None
        except (ValueError, struct.error):
            return None


def _is_vr(code: bytes) -> bool:
    return code.isalpha() and code.isupper()


@lru_cache(maxsize=64)
def _python_encodings(character_sets: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(convert_encodings(list(character_sets)))
    except (LookupError, ValueError):
        return tuple(convert_encodings(None))


@cache
def _standard_vr(tag: int) -> str:
    return dictionary_VR(tag)[:2] if dictionary_has_tag(tag) else "UN"


@lru_cache(maxsize=4096)
def _decoded(tag: int, code: bytes | None, raw: bytes, little: bool, encodings: tuple[str, ...]) -> tuple[str, ...]:
    """Cached, since most values repeat from slice to slice."""
    vr = code.decode("latin-1") if code and code != b"UN" else _standard_vr(tag)
    if vr in _ASCII:
        return tuple(part.strip(" \0") for part in raw.decode("latin-1").split("\\"))
    try:
        element = RawDataElement(Tag(tag), vr, len(raw), raw, 0, False, little)
        value = convert_raw_data_element(element, encoding=list(encodings)).value
    except Exception:  # an unknown VR, or a length that does not fit it
        return ()
    if value is None or isinstance(value, bytes):
        return ()
    return tuple(str(item).strip(" \0") for item in (value if isinstance(value, MultiValue | list) else [value]))
