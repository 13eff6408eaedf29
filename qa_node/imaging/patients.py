"""Tell whose images a study holds."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import combinations
from operator import eq

from qa_node.imaging.frames import Instance
from qa_node.taxonomy import Code, Finding

_MAX_COMPARED_VALUES = 50  # each is compared with all others; one patient's name has far fewer spellings


def two_patients(instances: Sequence[Instance]) -> Finding | None:
    """Returns a finding if the objects of one study name different patients. An empty value contradicts no other.

    Names and birth dates count only in MR images, since the programs that add reports and masks often rewrite them.
    """
    images = [each for each in instances if each.frames and each.series.modality == "MR"]
    comparisons: list[tuple[str, Sequence[Instance], str, Callable[[str, str], bool]]] = [
        ("patient IDs", instances, "patient_id", eq),
        ("patient names", images, "patient_name", _is_one_name),
        ("birth dates", images, "birth_date", _is_one_date),
    ]
    for what, objects, attribute, agree in comparisons:
        file_with = {value: each.source.name for each in objects if (value := getattr(each, attribute))}
        for one, other in combinations(list(file_with)[:_MAX_COMPARED_VALUES], 2):
            if not agree(one, other):
                first, second = sorted((file_with[one], file_with[other]))
                message = f"Files {first} and {second} share a study UID but have different {what}."
                return Finding(Code.CONFLICTING_IDENTITY, f"{message} Correct the study at its source.")
    return None


def _is_one_name(one: str, other: str) -> bool:
    """Letter case, accents, the order of the words, and further words such as a middle name do not count."""
    shorter, longer = sorted(map(_words, (one, other)), key=len)
    return shorter <= longer


def _words(name: str) -> set[str]:
    letters = (each for each in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(each))
    return set(re.findall(r"[^\W_]+", "".join(letters)))


def _is_one_date(one: str, other: str) -> bool:
    """Old scanners put dots between the parts of a date."""
    return one.replace(".", "") == other.replace(".", "")
