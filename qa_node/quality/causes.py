"""How major faults bear on each other: which is read first, and which measurements one of them makes meaningless."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.profile import Limit, Profile
from qa_node.quality.readings import Reading
from qa_node.taxonomy import Code, Side

# A fault may cause those after it, so a person should read it first.
_READING_ORDER = (
    *(Code.WRONG_MODALITY, Code.WRONG_ANATOMY, Code.BREAST_NOT_VISIBLE, Code.WRONG_ORIENTATION, Code.NOT_A_SUBTRACTION),
    *(Code.BLANK_SLICES, Code.REVERSED_SUBTRACTION, Code.WRAP_AROUND, Code.SIGNAL_LOSS, Code.MASTECTOMY, Code.STRIPES),
    *(Code.LOW_SNR, Code.MISMATCHED_PHASES, Code.WRONG_CROP, Code.FAT_SUPPRESSION_FAILURE, Code.GHOSTING),
    *(Code.SCALE_MISMATCH, Code.MISREGISTRATION, Code.CONTRAST_IN_PRE, Code.NO_ENHANCEMENT, Code.WEAK_ENHANCEMENT),
)

# These three tell how little the phases differ in contrast agent. The first that is major includes those after it.
DEGREES_OF_ONE_FAULT = (Code.CONTRAST_IN_PRE, Code.NO_ENHANCEMENT, Code.WEAK_ENHANCEMENT)

_ALL = frozenset(MEASUREMENTS)
_OF_THE_AGENT = {
    *("blood_enhancement_percent", "peak_enhancement_percent", "pre_blood_to_muscle_ratio", "heart_offset_mm"),
    *("gain_asymmetry", "blood_to_muscle_gain_ratio", "no_agent_probability"),
}
_OF_ALIGNED_PHASES = {"blur_mm", "fat_change_percent", "intensity_scale_ratio"}
_OF_THE_MATCH = {"phase_correlation", "darkening_ratio", "mismatch_probability"}
_OF_THE_PATIENT = {"implant_volume_ml", "flat_chest_percent", "heart_offset_mm"}
_OF_BREAST_TISSUE = _OF_ALIGNED_PHASES | {
    *("motion_mm", "subtraction_motion_mm", "phase_correlation", "unsuppressed_fat_percent", "largest_void_mm"),
    *("wrap_percent", "front_margin_mm", "side_margin_mm", "head_foot_margin_mm", "breast_volume_ml"),
    "implant_volume_ml",
}


class _Cause(NamedTuple):
    """If `key`, a code or a measurement, has a major fault, then the measurements `spoils` mean nothing."""

    key: str
    spoils: Collection[str]
    reason: str
    needed_breasts: int = 1


_NO_UPRIGHT_BREAST = "the image shows no breast in its normal position"
_OTHER_TISSUE = "the phases do not show the same tissue"
_NO_ANATOMY = "an artefact hides the anatomy"

# The causes are applied in this order, and one whose own value has been withdrawn is skipped. A fault that only raises
# another value is not listed. A route may tolerate that fault, and the other one must then still be seen.
_CAUSES = (
    _Cause(Code.WRONG_MODALITY, _ALL, _NO_UPRIGHT_BREAST),
    _Cause(Code.WRONG_ANATOMY, _ALL, _NO_UPRIGHT_BREAST),
    _Cause(Code.BREAST_NOT_VISIBLE, _ALL, _NO_UPRIGHT_BREAST),
    _Cause("flipped_probability", _ALL, _NO_UPRIGHT_BREAST),
    _Cause("rotated_probability", _ALL, _NO_UPRIGHT_BREAST),
    _Cause(Code.NOT_A_SUBTRACTION, _ALL, "the image is no subtraction"),
    _Cause("water_to_fat_ratio", _ALL, "the image shows fat in place of water"),
    # This needs both breasts. If only one has a low correlation, a loss of signal is the likelier cause.
    _Cause("phase_correlation", {"signal_loss_percent", "blank_slice_count"}, _OTHER_TISSUE, needed_breasts=2),
    _Cause(Code.BLANK_SLICES, _OF_THE_PATIENT | _OF_ALIGNED_PHASES | {"darkening_ratio"}, "a phase has blank slices"),
    _Cause(Code.REVERSED_SUBTRACTION, _OF_THE_AGENT | _OF_ALIGNED_PHASES | _OF_THE_MATCH, "the phases are exchanged"),
    _Cause("aliased_percent", _OF_THE_PATIENT | {"ghost_ratio"}, "other anatomy is folded over the image"),
    _Cause(Code.SIGNAL_LOSS, _OF_THE_PATIENT | {"phase_correlation"}, "a part of the breast has no signal"),
    _Cause(Code.WRONG_CROP, {"breast_volume_ml", "mismatch_probability"}, "the edge of the image cuts the breast"),
    _Cause(Code.WRAP_AROUND, _OF_THE_PATIENT, _NO_ANATOMY),
    _Cause(Code.STRIPES, _OF_THE_PATIENT, _NO_ANATOMY),
    _Cause(Code.LOW_SNR, _OF_THE_PATIENT, _NO_ANATOMY),
    _Cause("anomaly_score", _OF_THE_PATIENT, _NO_ANATOMY),
    _Cause(Code.MASTECTOMY, _OF_BREAST_TISSUE, "this side has no breast"),
    _Cause("subtraction_motion_mm", _OF_THE_MATCH | _OF_THE_AGENT, "moved edges outweigh the enhancement"),
    _Cause(
        Code.MISMATCHED_PHASES,
        _OF_THE_AGENT | _OF_ALIGNED_PHASES | {"motion_mm", "implant_volume_ml"},
        _OTHER_TISSUE,
    ),
    _Cause("intensity_scale_ratio", {"fat_change_percent"}, "the phases differ in scale"),
    _Cause("fat_change_percent", {"blur_mm"}, "bright fat has changed the edge of the skin"),
    _Cause(Code.NO_ENHANCEMENT, {"implant_volume_ml"}, "nothing enhances, so an implant does not stand out"),
    _Cause(Code.IMPLANT, {"largest_void_mm"}, "a dark implant cannot be told from a void"),
)


class Fault(NamedTuple):
    """A reading that reaches a limit."""

    reading: Reading
    limit: Limit
    is_major: bool

    @property
    def code(self) -> Code:
        return self.reading.cause or self.limit.code

    @property
    def side(self) -> Side | None:
        return self.reading.side


def faults_among(readings: Sequence[Reading], profile: Profile) -> list[Fault]:
    """Returns each reading that reaches a limit: the major ones first, among them the causes, and then the worst."""
    faults = []
    for reading in readings:
        limit = profile.limits.get(reading.name)
        if limit and reading.value is not None and (level := limit.level(reading.value)):
            faults.append(Fault(reading, limit, level == "major"))

    def place(fault: Fault) -> tuple[bool, int, float]:
        rank = _READING_ORDER.index(fault.code) if fault.code in _READING_ORDER else len(_READING_ORDER)
        return not fault.is_major, rank, -fault.limit.score(fault.reading.value)

    return sorted(faults, key=place)


def without_meaningless(readings: Sequence[Reading], profile: Profile, sides: Sequence[Side | None]) -> list[Reading]:
    """Returns `readings`, in which those that a major fault makes meaningless have a reason and no value.

    A fault of one breast leaves the other breast's readings, and those of the whole scan. But the heart's offset is
    measured from both breasts.
    """
    major = [fault for fault in faults_among(readings, profile) if fault.is_major]
    readings = [
        each
        for each in readings
        if not any(fault.code in each.unless and fault.reading.touches(each.side) for fault in major)
    ]
    major = [fault for fault in major if fault.reading in readings]
    for cause in _CAUSES:
        found = [fault for fault in major if cause.key in (fault.code, fault.reading.name)]
        spoiled = {side for side in sides if any(fault.reading.touches(side) for fault in found)}
        if len(spoiled) < cause.needed_breasts:
            continue
        if spoiled == set(sides):
            spoiled.add(None)
        names = set(cause.spoils) - {fault.reading.name for fault in found}
        for index, each in enumerate(readings):
            if each.name in names and (each.side in spoiled or each.name == "heart_offset_mm"):
                readings[index] = replace(each, value=None, reason=cause.reason)
        major = [fault for fault in major if fault.reading in readings]
    return readings
