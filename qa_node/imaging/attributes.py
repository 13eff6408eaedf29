"""Tolerant, quick access to DICOM attribute values. A value that makes no sense reads as absent."""

import math
import re
import struct
from collections.abc import Sequence
from functools import cache, lru_cache

from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import Tag

_tag = cache(Tag)
_TIME = re.compile(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-6]\d(?:\.\d*)?)?")


def _as_strings(value: object) -> tuple[str, ...]:
    if value is None or isinstance(value, bytes):
        return ()
    return tuple(str(item).strip(" \0") for item in (value if isinstance(value, MultiValue | list) else [value]))


@lru_cache(maxsize=4096)
def _converted(raw: RawDataElement, encodings: tuple[str, ...]) -> tuple[str, ...]:
    """Conversion costs more than parsing, and most values repeat from slice to slice."""
    if raw.value and raw.value[:1] in b"-0123456789" and raw.VR in ("DS", "IS", "TM", "UI"):
        return tuple(part.strip(" \0") for part in raw.value.decode("latin-1").split("\\"))
    try:
        return _as_strings(convert_raw_data_element(raw, encoding=list(encodings)).value)
    except Exception:  # an unknown VR, or a length that does not fit it
        return ()


class Attributes:
    """Looks each attribute up in several data sets in turn: a frame's own groups, the shared ones, the top level."""

    def __init__(self, layers: Sequence[Dataset]) -> None:
        self._layers = layers
        encodings = layers[-1].original_character_set
        self._encodings = (encodings,) if isinstance(encodings, str) else tuple(encodings)

    def strings(self, keyword: str) -> tuple[str, ...]:
        tag = _tag(keyword)
        for layer in self._layers:
            element = layer.get_item(tag, keep_deferred=True)
            if isinstance(element, RawDataElement):
                return _converted(element._replace(value_tell=0), self._encodings)
            if element is not None:
                return _as_strings(element.value)
        return ()

    def text(self, keyword: str) -> str:
        return "\\".join(self.strings(keyword))

    def uid(self, keyword: str) -> str:
        return next(iter(self.strings(keyword)), "")

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        try:
            values = tuple(float(text.replace(",", ".")) for text in self.strings(keyword))
        except ValueError:
            return None
        return values if len(values) == count and all(abs(value) < 1e15 for value in values) else None

    def number(self, *keywords: str) -> float | None:
        """The first of these attributes that holds one number."""
        return next((values[0] for keyword in keywords if (values := self.numbers(keyword, 1))), None)

    def seconds_of_day(self, *keywords: str) -> float | None:
        """The first of these TM or DT attributes that holds a time. Dates are ignored: anonymisers alter them."""
        for keyword in keywords:
            text = self.text(keyword)
            if match := _TIME.match(text[8:] if keyword.endswith("DateTime") else text):
                return int(match[1]) * 3600 + int(match[2] or 0) * 60 + float(match[3] or 0)
        return None


def private_number(dataset: Dataset, group: int, creator: str, offset: int, packing: str) -> float | None:
    """A private number. Under implicit VR it may arrive as bare bytes, which the struct format `packing` reads."""
    if dataset.get_item(group << 16 | 0x10) is None:
        return None
    try:
        value = dataset.private_block(group, creator)[offset].value
        number = float(struct.unpack(packing, value)[0] if isinstance(value, bytes) else value)
    except (KeyError, TypeError, ValueError, struct.error):
        return None
    return number if math.isfinite(number) else None
