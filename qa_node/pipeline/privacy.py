"""Keep a patient's name, ID, birth date and accession number out of texts that leave the site."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from qa_node.imaging.attributes import Attributes

WITHHELD = "[withheld]"
_MAX_SHORT_WORD = 4  # characters; such a name may be part of an ordinary word, as "Ali" is of "localiser"
_MAX_HARMLESS_DIGITS = 5  # a file name of so few digits counts slices, and is not a patient's number


def identity_of(header: Attributes) -> list[str]:
    """Returns the words that would identify the patient, with the birth date in its usual spellings."""
    words = re.split(r"[\\^=,\s]+", header.text("PatientName"))
    born = header.text("PatientBirthDate")
    if len(born) == 8:
        year, month, day = born[:4], born[4:6], born[6:]
        orders = ((year, month, day), (day, month, year), (month, day, year))
        words += [separator.join(order) for order in orders for separator in ("", "-", ".", "/")]
    numbers = [header.text("PatientID"), header.text("AccessionNumber")]
    return [word for word in words if len(word) > 1] + [number for number in numbers if len(number) > 3]


def is_running_number(patient_id: str) -> bool:
    """Returns whether an ID is like `7` or `Anonymized012`, which two hospitals may well give to different patients."""
    return bool(re.fullmatch(r"\D*+0*+\d{0,4}\D*", patient_id))


def without(text: str, identity: Sequence[str]) -> str:
    """Returns `text` with each word of `identity` withheld. A short word counts only where no letter touches it."""
    patterns = []
    for word in sorted(identity, key=len, reverse=True):
        if word.casefold() in text.casefold():
            pattern = re.escape(word)
            patterns.append(pattern if len(word) > _MAX_SHORT_WORD else rf"(?<![^\W\d_]){pattern}(?![^\W\d_])")
    return re.sub("|".join(patterns), WITHHELD, text, flags=re.IGNORECASE) if patterns else text


def personal_folders(places: Iterable[str | Path], identity: Sequence[str]) -> list[str]:
    """Returns the names within the paths `places` that hold a word of `identity`."""
    names = {name for place in places for name in Path(place).parts}
    return sorted(name for name in names if without(name, identity) != name)


def public_wording(
    texts: Iterable[str], file_names: Iterable[str], descriptions: Iterable[str], identity: Sequence[str]
) -> dict[str, str]:
    """Returns a form that may be shared for each of `texts` that needs one.

    A text needs one if it quotes a file name, or a series description that names the patient.
    """
    swaps = {name: WITHHELD for name in file_names if len(name) > _MAX_HARMLESS_DIGITS or not name.isdigit()}
    swaps |= {each: clean for each in descriptions if (clean := without(each, identity)) != each}
    return {text: clean for text in texts if (clean := _swapped(text, swaps)) != text}


def _swapped(text: str, swaps: Mapping[str, str]) -> str:
    """Replaces whole words only, and tries the longest first."""
    quoted = sorted((each for each in swaps if each in text), key=len, reverse=True)
    if not quoted:
        return text
    any_of_them = "|".join(map(re.escape, quoted))
    return re.sub(rf"(?<!\w)(?:{any_of_them})(?!\w)", lambda match: swaps[match[0]], text)
