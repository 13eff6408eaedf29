"""Keep a patient's name, ID and birth date out of what leaves the site."""

import re
from collections.abc import Iterable, Mapping, Sequence

from qa_node.imaging.attributes import Attributes

WITHHELD = "[withheld]"


def identity_of(header: Attributes) -> list[str]:
    """The words that would give the patient away."""
    words = re.split(r"[\\^=,\s]+", header.text("PatientName"))
    born = header.text("PatientBirthDate")
    if len(born) == 8:
        year, month, day = born[:4], born[4:6], born[6:]
        orders = ((year, month, day), (day, month, year), (month, day, year))
        words += [separator.join(order) for order in orders for separator in ("", "-", ".", "/")]
    numbers = [header.text("PatientID"), header.text("AccessionNumber")]
    return [word for word in words if len(word) > 1] + [number for number in numbers if len(number) > 3]


def without(text: str, identity: Sequence[str]) -> str:
    """Short words count only where no letter touches them."""
    patterns = [
        re.escape(word) if len(word) > 4 else rf"(?<![^\W\d_]){re.escape(word)}(?![^\W\d_])"
        for word in sorted(identity, key=len, reverse=True)
        if word.casefold() in text.casefold()
    ]
    return re.sub("|".join(patterns), WITHHELD, text, flags=re.IGNORECASE) if patterns else text


def public_wording(
    texts: Iterable[str], file_names: Iterable[str], descriptions: Iterable[str], identity: Sequence[str]
) -> dict[str, str]:
    """For each text that quotes a file's name, or a description that names the patient: the same text without."""
    swaps = {name: WITHHELD for name in file_names if len(name) > 5 or not name.isdigit()}
    swaps |= {each: clean for each in descriptions if (clean := without(each, identity)) != each}
    return {text: clean for text in texts if (clean := _swapped(text, swaps)) != text}


def _swapped(text: str, swaps: Mapping[str, str]) -> str:
    quoted = sorted((each for each in swaps if each in text), key=len, reverse=True)
    if not quoted:
        return text
    return re.sub(rf"(?<!\w)(?:{'|'.join(map(re.escape, quoted))})(?!\w)", lambda match: swaps[match[0]], text)
