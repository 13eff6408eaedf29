"""Tolerant access to DICOM attribute values. A value that makes no sense reads as absent."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pydicom.datadict import keyword_dict

from qa_node.imaging.elements import Elements

_TIME = re.compile(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-6]\d(?:\.\d*)?)?")


@lru_cache(maxsize=4096)
def _numbers(strings: tuple[str, ...]) -> tuple[float, ...]:
    try:
        values = tuple(float(text.replace(",", ".")) for text in strings)
    except ValueError:
        return ()
    return values if all(abs(value) < 1e15 for value in values) else ()


class Attributes:
    """Looks each attribute up in several data sets in turn: a frame's own groups, the shared ones, the top level."""

    def __init__(self, layers: Sequence[Elements]) -> None:
        self._layers = layers

    def strings(self, keyword: str) -> tuple[str, ...]:
        tag = keyword_dict[keyword]
        for layer in self._layers:
            if found := layer.strings(tag):
                return found
        return ()

    def text(self, keyword: str) -> str:
        return "\\".join(self.strings(keyword))

    def uid(self, keyword: str) -> str:
        return next(iter(self.strings(keyword)), "")

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        values = _numbers(self.strings(keyword))
        return values if len(values) == count else None

    def number(self, *keywords: str) -> float | None:
        """The first of these attributes that holds one number."""
        for keyword in keywords:
            if len(values := _numbers(self.strings(keyword))) == 1:
                return values[0]
        return None

    def seconds_of_day(self, *keywords: str) -> float | None:
        """The first of these TM or DT attributes that holds a time. Dates are ignored: anonymisers alter them."""
        for keyword in keywords:
            text = self.text(keyword)
            if text and (match := _TIME.match(text[8:] if keyword.endswith("DateTime") else text)):
                return int(match[1]) * 3600 + int(match[2] or 0) * 60 + float(match[3] or 0)
        return None
