"""Finding codes, the four grades, and the categories that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

Side = Literal["left", "right"]


class Code(StrEnum):
    WRONG_ORIENTATION = "wrong_orientation"
    WRONG_CROP = "wrong_crop"
    IMPLANT = "implant"
    MASTECTOMY = "mastectomy"
    MISREGISTRATION = "misregistration"
    MISMATCHED_PHASES = "mismatched_phases"
    REVERSED_SUBTRACTION = "reversed_subtraction"
    NOT_A_SUBTRACTION = "not_a_subtraction"
    BREAST_NOT_VISIBLE = "breast_not_visible"
    WRONG_MODALITY = "wrong_modality"
    NO_ENHANCEMENT = "no_enhancement"
    WRONG_ANATOMY = "wrong_anatomy"
    UNEXPLAINED = "unexplained"

    NO_DCE = "no_dce"
    MISSING_SLICES = "missing_slices"
    AMBIGUOUS_PHASES = "ambiguous_phases"
    GEOMETRY_MISMATCH = "geometry_mismatch"
    UNREADABLE = "unreadable"
    CONFLICTING_IDENTITY = "conflicting_identity"


class Category(StrEnum):
    """In order of distance from the expected distribution."""

    ID = "id"
    NEAR = "near_ood"
    MEDIUM_FAR = "medium_far_ood"
    FAR = "far_ood"


class Grades(NamedTuple):
    """Each dimension runs from 0 to 2, and is None where it could not be determined."""

    protocol: int | None
    anatomy: int | None
    orientation: int | None
    extent: int | None

    @property
    def category(self) -> Category | None:
        known = [grade for grade in self if grade is not None]
        total = sum(known)
        if total >= 5:
            return Category.FAR
        if len(known) < len(self):
            return None
        return Category.MEDIUM_FAR if total >= 3 else Category.NEAR if total else Category.ID


NORMAL = Grades(0, 0, 0, 0)

GRADES = {
    Code.WRONG_ORIENTATION: Grades(0, 0, 1, 1),
    Code.WRONG_CROP: Grades(0, 0, 1, 1),
    Code.IMPLANT: Grades(0, 1, 0, 1),
    Code.MASTECTOMY: Grades(0, 1, 0, 1),
    Code.MISREGISTRATION: Grades(1, 0, 0, 1),
    Code.MISMATCHED_PHASES: Grades(1, 0, 0, 1),
    Code.REVERSED_SUBTRACTION: Grades(1, 0, 0, 2),
    Code.NOT_A_SUBTRACTION: Grades(1, 0, 0, 2),
    Code.BREAST_NOT_VISIBLE: Grades(0, 0, 2, 2),
    Code.WRONG_MODALITY: Grades(2, 0, 0, 2),
    Code.NO_ENHANCEMENT: Grades(1, 0, 2, 2),
    Code.WRONG_ANATOMY: Grades(1, 2, 2, 2),
}


@dataclass(frozen=True)
class Finding:
    """Something wrong. The message says what was seen and what to do; no side means the whole study."""

    code: Code
    message: str
    side: Side | None = None


@dataclass(frozen=True)
class Note:
    """A remark that changes no verdict."""

    code: str
    message: str


class NotAssessable(Exception):
    """Raised by any step that cannot go on with a study."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.finding = Finding(code, message)


def grade(findings: Iterable[Finding]) -> Grades:
    """The highest grade in each dimension, over the findings whose cause is known."""
    rows = [NORMAL, *(GRADES[finding.code] for finding in findings if finding.code in GRADES)]
    return Grades(*(max(column) for column in zip(*rows, strict=True)))


def worst(categories: Iterable[Category | None]) -> Category | None:
    """The farthest category. A normal breast does not vouch for one whose category is unknown."""
    seen = set(categories)
    farthest = next((category for category in reversed(Category) if category in seen), None)
    return None if farthest is Category.ID and None in seen else farthest
