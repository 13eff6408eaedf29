"""Read DICOM attributes by keyword. A value that makes no sense is treated as absent."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pydicom.datadict import keyword_dict

from qa_node.imaging.elements import Elements

# HH, HHMM or HHMMSS.FFFFFF; old scanners put colons between the parts.
_TIME = re.compile(r"(?P<hours>[01]\d|2[0-3]):?(?P<minutes>[0-5]\d)?:?(?P<seconds>[0-6]\d(?:\.\d*)?)?")
_DATE_LENGTH = len("YYYYMMDD")
_MAX_MAGNITUDE = 1e15


@lru_cache(maxsize=4096)
def _parse_numbers(strings: tuple[str, ...]) -> tuple[float, ...]:
    """Accepts a decimal comma. Returns nothing if any value is not a finite number of a plausible size."""
    try:
        values = tuple(float(text.replace(",", ".")) for text in strings)
    except ValueError:
        return ()
    return values if all(abs(value) < _MAX_MAGNITUDE for value in values) else ()


def parse_time(text: str) -> float | None:
    """Returns a DICOM time in seconds after midnight, or None if the text is no time."""
    if not (time := _TIME.match(text)):
        return None
    return int(time["hours"]) * 3600 + int(time["minutes"] or 0) * 60 + float(time["seconds"] or 0)


class Attributes:
    """The attributes of an object or a frame.

    Each is looked up in several data sets in turn. For a frame of an Enhanced MR object, these are its own functional
    groups, the shared functional groups, and the top level.
    """

    def __init__(self, layers: Sequence[Elements]) -> None:
        self._layers = layers

    def strings(self, keyword: str) -> tuple[str, ...]:
        """Returns each value of the attribute as text; none if it is absent."""
        tag = keyword_dict[keyword]
        for layer in self._layers:
            if found := layer.strings(tag):
                return found
        return ()

    def has_items(self, keyword: str) -> bool:
        """Returns whether a sequence is present and not empty."""
        tag = keyword_dict[keyword]
        return any(layer.items(tag) for layer in self._layers)

    def text(self, keyword: str) -> str:
        """Returns the values joined by backslashes, as DICOM stores them; "" if the attribute is absent."""
        return "\\".join(self.strings(keyword))

    def uid(self, keyword: str) -> str:
        """Returns the first value; "" if the attribute is absent."""
        values = self.strings(keyword)
        return values[0] if values else ""

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """Returns the values if they are exactly `count` numbers, and otherwise None."""
        values = _parse_numbers(self.strings(keyword))
        return values if len(values) == count else None

    def number(self, *keywords: str) -> float | None:
        """Returns the value of the first of these attributes that holds exactly one number, or None."""
        for keyword in keywords:
            values = _parse_numbers(self.strings(keyword))
            if len(values) == 1:
                return values[0]
        return None

    def seconds_of_day(self, *keywords: str) -> float | None:
        """Returns the first time that these TM or DT attributes hold, in seconds after midnight, or None.

        Dates are ignored, since anonymisers change them.
        """
        for keyword in keywords:
            text = self.text(keyword)
            if keyword.endswith("DateTime"):
                text = text[_DATE_LENGTH:]
            if text and (seconds := parse_time(text)) is not None:
                return seconds
        return None
