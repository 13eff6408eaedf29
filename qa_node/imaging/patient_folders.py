"""Tell from their paths which cases of volume files belong to one patient. Such files have no patient ID."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from qa_node.imaging.file_names import simplified, split_side
from qa_node.imaging.volume_files import stem_of
from qa_node.runtime.identifiers import short_hash

_LEVELS = 4  # of a path, in which a visit may be named, as in patient/visit/kind/case
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATE = rf"{_YEAR}_?{_MONTH}_?{_DAY}(?:_?\d{{4,6}})?|{_YEAR}_{_MONTH}|\d\d_\d\d_{_YEAR}.*"
_TIME_UNIT = "day|week|month|year|cycle"
_VISIT = re.compile(
    rf"(?:^|_)(?:{_DATE}|(?:visit|session|ses)_(?:[a-z]+_?)?\d+|ses_[a-z]+"
    rf"|(?:visit|session|ses|time_?point|tp|baseline|follow_?up|fu|bl|round|screening)(?:_?\d{{1,3}})?"
    rf"|(?:{_TIME_UNIT})_?\d{{1,3}}|\d{{1,2}}_?(?:{_TIME_UNIT})s?|[tv]\d"
    r"|(?:pre|post|mid|before|after)_?(?:treatment|therapy|chemo|nact?|nat|op|surgery|rt))(?=_|$)"
)
# These may as well name the patients of one folder.
_EXAM = re.compile(
    rf"(?:exam|study|scan|mri?)_?(?:\d{{1,4}}|[a-z])|{_YEAR}|first|second|third|prior|current|before|after"
)
_PATIENT = re.compile(r"(?:patient|pat|pt|p|subject|subj|case)_?\d+|(?:patient|pat|subject)_[a-z]")
_COLLECTION = re.compile(r"site|hospital|cent(?:er|re)|clinic|train|test|val|batch|cohort|set|data|fold")
_ODELIA_FOLDERS = ("data", "data_unilateral")  # a patient is in both


def patient_keys(identities: Sequence[Path]) -> list[str]:
    """Returns a key for each case that is equal for the sides and the visits of one patient.

    A case's identity is its folder and its name, as one path.
    """
    paths = [_without_side_and_visit(identity) for identity in identities]
    with_exams = {folder for path in paths if (folder := _folder_of_exams(path))}
    # A lone folder with study1 and study2 is a cohort. Several side by side are patients.
    counts = Counter(folder.parent for folder in with_exams)
    patients = {folder for folder in with_exams if counts[folder.parent] > 1}
    return [short_hash(str(_patient_folder(path, patients) or path)) for path in paths]


def _without_side_and_visit(identity: Path) -> Path:
    folder = identity.parent.parent if identity.parent.name in _ODELIA_FOLDERS else identity.parent
    path = folder.parent / split_side(folder.name)[0] / split_side(stem_of(identity))[0]
    return Path(*path.parts[:-_LEVELS], *map(_without_visit, path.parts[-_LEVELS:]))


def _without_visit(name: str) -> str:
    simple = simplified(name)
    return _VISIT.sub("", simple).strip("_") if _VISIT.search(simple) else name


def _folder_of_exams(path: Path) -> Path | None:
    """Returns the folder that holds the case's exam, if a name such as `exam2` says that it is one."""
    exam = next((each for each in (path, path.parent) if _EXAM.fullmatch(simplified(each.name))), None)
    return exam.parent if exam and not _COLLECTION.search(simplified(exam.parent.name)) else None


def _patient_folder(path: Path, known: set[Path]) -> Path | None:
    """Returns the nearest of the case and the folders around it that is named as a patient, or is among `known`."""
    around = (path, *path.parents[:2])
    return next((each for each in around if each in known or _PATIENT.fullmatch(simplified(each.name))), None)
