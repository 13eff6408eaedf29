"""Finding codes, the four grades, and the categories that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

Side = Literal["left", "right"]


class Code(StrEnum):
    """What is wrong. A code of the first group flags a study; one of the second means that it was not assessed."""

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
    FAT_SUPPRESSION_FAILURE = "fat_suppression_failure"
    SIGNAL_LOSS = "signal_loss"
    METAL_ARTEFACT = "metal_artefact"
    GHOSTING = "ghosting"
    WRAP_AROUND = "wrap_around"
    STRIPES = "stripes"
    LOW_SNR = "low_snr"
    WEAK_ENHANCEMENT = "weak_enhancement"
    CONTRAST_IN_PRE = "contrast_in_pre"
    SCALE_MISMATCH = "scale_mismatch"
    BLANK_SLICES = "blank_slices"
    SUBTRACTION_MISMATCH = "subtraction_mismatch"
    PROTOCOL_VIOLATION = "protocol_violation"
    UNEXPLAINED = "unexplained"

    NO_DCE = "no_dce"
    MISSING_SLICES = "missing_slices"
    AMBIGUOUS_PHASES = "ambiguous_phases"
    GEOMETRY_MISMATCH = "geometry_mismatch"
    UNKNOWN_GEOMETRY = "unknown_geometry"
    UNREADABLE = "unreadable"
    CONFLICTING_IDENTITY = "conflicting_identity"


class Category(StrEnum):
    """In order of distance from the expected distribution."""

    ID = "id"
    NEAR = "near_ood"
    MEDIUM_FAR = "medium_far_ood"
    FAR = "far_ood"


class Grades(NamedTuple):
    """How far a scan is from normal in four respects. Each is 0, 1 or 2, or None if it could not be determined."""

    protocol: int | None
    anatomy: int | None
    orientation: int | None
    extent: int | None

    @property
    def category(self) -> Category | None:
        """The category that the sum of the grades gives, or None if an unknown grade could change it."""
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
    Code.FAT_SUPPRESSION_FAILURE: Grades(1, 0, 0, 1),
    Code.SIGNAL_LOSS: Grades(1, 0, 0, 1),
    Code.METAL_ARTEFACT: Grades(0, 1, 0, 1),
    Code.GHOSTING: Grades(1, 0, 0, 1),
    Code.WRAP_AROUND: Grades(0, 0, 1, 1),
    Code.STRIPES: Grades(1, 0, 0, 2),
    Code.LOW_SNR: Grades(1, 0, 0, 2),
    Code.WEAK_ENHANCEMENT: Grades(1, 0, 0, 2),
    Code.CONTRAST_IN_PRE: Grades(1, 0, 0, 2),
    Code.SCALE_MISMATCH: Grades(1, 0, 0, 2),
    Code.BLANK_SLICES: Grades(1, 0, 0, 1),
    Code.SUBTRACTION_MISMATCH: Grades(1, 0, 0, 2),
    Code.PROTOCOL_VIOLATION: Grades(1, 0, 0, 0),
    Code.UNEXPLAINED: Grades(1, 0, 0, 1),
}

_LEAVE_OUT = "Leave the study out, or have it repeated."

# What a curator can do. The message of a measured finding ends with this text.
CURATOR_ADVICE = {
    Code.WRONG_MODALITY: "Supply the breast MR study.",
    Code.WRONG_ANATOMY: "Check which series was sent.",
    Code.BREAST_NOT_VISIBLE: "Check the crop.",
    Code.WRONG_ORIENTATION: "Check the orientation in the header, and any conversion that the images went through.",
    Code.NOT_A_SUBTRACTION: "Supply the subtraction, or both phases.",
    Code.BLANK_SLICES: "Export the phase again.",
    Code.REVERSED_SUBTRACTION: "Check the order of the phases.",
    Code.STRIPES: _LEAVE_OUT,
    Code.SIGNAL_LOSS: _LEAVE_OUT,
    Code.LOW_SNR: _LEAVE_OUT,
    Code.WRAP_AROUND: _LEAVE_OUT,
    Code.GHOSTING: _LEAVE_OUT,
    Code.MISMATCHED_PHASES: "Check that both come from this patient, this side and this visit.",
    Code.SCALE_MISMATCH: "Export them with one scale, and do not normalise them one by one.",
    Code.MISREGISTRATION: "Register the phases, as --repair does, or leave the study out.",
    Code.CONTRAST_IN_PRE: "Supply the phase from before the injection.",
    Code.NO_ENHANCEMENT: "Check the injection record, and that the right series were paired.",
    Code.WEAK_ENHANCEMENT: "Check the injection record.",
    Code.FAT_SUPPRESSION_FAILURE: _LEAVE_OUT,
    Code.METAL_ARTEFACT: "Check whether it hides what you need.",
    Code.WRONG_CROP: "Check the field of view or the crop.",
    Code.IMPLANT: "Check the patient's history.",
    Code.MASTECTOMY: "Check the patient's history.",
    Code.SUBTRACTION_MISMATCH: "Make it again from the phases.",
    Code.UNEXPLAINED: "Look at the image where the heat map points.",
}

_REPEAT = "repeat the dynamic run when a new injection is allowed"

# What can be done at the scanner.
RADIOGRAPHER_ADVICE = {
    Code.WRONG_ORIENTATION: "Check that the patient position is entered as prone, with head or feet first as she lies.",
    Code.WRONG_CROP: f"Move or enlarge the field of view to hold the whole breast, and {_REPEAT}.",
    Code.IMPLANT: "No rescan is needed. Check that the implant is recorded in the request.",
    Code.MASTECTOMY: "Check the patient's history. If the breast is present, check that it hangs freely in the coil.",
    Code.MISREGISTRATION: "Make the patient comfortable and ask her to lie still. Ask the radiologist about a repeat.",
    Code.MISMATCHED_PHASES: "Check that both phases have the same position, and belong to this patient.",
    Code.REVERSED_SUBTRACTION: "Check the order and the names of the phases, and send the study again.",
    Code.NOT_A_SUBTRACTION: "Send the pre-contrast and the post-contrast phases.",
    Code.BREAST_NOT_VISIBLE: f"Move the field of view forwards onto the breasts, and {_REPEAT}.",
    Code.WRONG_MODALITY: "Send the patient's breast MR study.",
    Code.NO_ENHANCEMENT: "Check the injector, the line and the injection site. Tell the radiologist before she leaves.",
    Code.WRONG_ANATOMY: "Check which study was sent.",
    Code.FAT_SUPPRESSION_FAILURE: f"Shim again, check the centre frequency, smooth any skin folds, and {_REPEAT}.",
    Code.SIGNAL_LOSS: "Check that all coil elements are plugged in and selected. If they are, have the coil tested.",
    Code.METAL_ARTEFACT: "Look for metal on the patient or her clothes, and ask about a port or a tissue expander.",
    Code.GHOSTING: "Ask the patient to lie still and breathe calmly. Check that phase encoding is not front to back.",
    Code.WRAP_AROUND: "Add phase oversampling or enlarge the field of view, and move the arms away from the breasts.",
    Code.STRIPES: "Close the door of the scanner room, and look for new equipment in it. If it recurs, call service.",
    Code.LOW_SNR: "Check that the breast coil is selected and plugged in, and that the protocol is unchanged.",
    Code.WEAK_ENHANCEMENT: "Check the injected dose, and look for a leak or extravasation. Tell the radiologist.",
    Code.CONTRAST_IN_PRE: "Send the pre-contrast phase. If the agent was injected before it, tell the radiologist.",
    Code.SCALE_MISMATCH: "Keep the receiver gain and the image scaling fixed, with no new prescan between the phases.",
    Code.BLANK_SLICES: "Reconstruct the phase again, and send it again.",
    Code.SUBTRACTION_MISMATCH: "Make the subtraction again, as post-contrast minus pre-contrast.",
    Code.PROTOCOL_VIOLATION: "Use the agreed protocol, or have the scanner's protocol corrected.",
    Code.UNEXPLAINED: "Look through the subtraction images before the patient leaves.",
    Code.NO_DCE: "Send the whole dynamic run.",
    Code.MISSING_SLICES: "Send the series again. If the scan was stopped early, tell the radiologist.",
    Code.AMBIGUOUS_PHASES: "Tell the PACS administrator which series are the dynamic run.",
    Code.GEOMETRY_MISMATCH: "Copy the position of the pre-contrast phase to all later phases.",
    Code.UNKNOWN_GEOMETRY: "Send the original DICOM images.",
    Code.UNREADABLE: "Send the study again.",
    Code.CONFLICTING_IDENTITY: "Check the patient's identity, and have the study corrected in the PACS.",
}


@dataclass(frozen=True, kw_only=True)
class _Measured:
    """The measurement behind a finding or a note, if there is one: its name, its value, the limit, and the phase."""

    phase: str | None = None
    measurement: str | None = None
    value: float | None = None
    limit: float | None = None


@dataclass(frozen=True)
class Finding(_Measured):
    """A major fault. The message says what was seen and what to do. No side means the whole study.

    A fault that has a place gives it as `position_mm`, in LPS coordinates. `extent` is set if it was measured.
    """

    code: Code
    message: str
    side: Side | None = None
    position_mm: tuple[float, ...] | None = None
    extent: int | None = None

    @property
    def grades(self) -> Grades:
        """Those of its code. A code that leaves a study not assessed has none, and counts as normal here."""
        grades = GRADES.get(self.code, NORMAL)
        return grades._replace(extent=self.extent or grades.extent)

    @classmethod
    def from_json(cls, finding: dict[str, Any]) -> Self:
        position_mm = finding.get("position_mm")
        typed: dict[str, Any] = {"code": Code(finding["code"]), "position_mm": position_mm and tuple(position_mm)}
        return cls(**finding | typed)


@dataclass(frozen=True)
class Note(_Measured):
    """A remark that changes no verdict, such as a minor fault."""

    code: str
    message: str
    side: Side | None = None


class NotAssessable(Exception):
    """Raised by any step that cannot go on with a study."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.finding = Finding(code, message)


def grade(findings: Iterable[Finding]) -> Grades:
    """The highest grade in each dimension, over the findings."""
    rows = [NORMAL, *(finding.grades for finding in findings)]
    return Grades(*(max(column) for column in zip(*rows, strict=True)))


def worst(categories: Iterable[Category | None]) -> Category | None:
    """The farthest category. It is unknown if one breast is normal and the category of the other is unknown."""
    seen = set(categories)
    farthest = next((category for category in reversed(Category) if category in seen), None)
    return None if farthest is Category.ID and None in seen else farthest
