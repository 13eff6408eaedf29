"""Compare readings with a profile's limits, and keep the causes among the faults that this finds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.measure import Reading
from qa_node.quality.profile import Limit, Profile
from qa_node.quality.score import to_score
from qa_node.taxonomy import CURATOR_ADVICE, Code, Finding, Note, Side

_WHAT_IS_WRONG = {
    Code.WRONG_MODALITY: "The image is a CT.",
    Code.WRONG_ANATOMY: "The image shows another part of the body.",
    Code.BREAST_NOT_VISIBLE: "The image shows the inside of the chest and no breast.",
    Code.WRONG_ORIENTATION: "The image is flipped, rotated or mirrored.",
    Code.NOT_A_SUBTRACTION: "This is a single image, not a subtraction.",
    Code.BLANK_SLICES: "Some slices hold no image.",
    Code.REVERSED_SUBTRACTION: "Vessels darken: the subtraction is pre minus post.",
    Code.STRIPES: "A spike or interference lays stripes over the image.",
    Code.SIGNAL_LOSS: "A part of the breast has lost its signal, as with a dead coil element.",
    Code.LOW_SNR: "The image is noisy.",
    Code.WRAP_AROUND: "Other anatomy is folded over the breast.",
    Code.GHOSTING: "Motion during a phase has left displaced copies or blur.",
    Code.MISMATCHED_PHASES: "The phases do not show the same tissue.",
    Code.SCALE_MISMATCH: "The phases differ in intensity scale, so their difference is not enhancement.",
    Code.MISREGISTRATION: "The patient moved between the phases, so edges look like enhancement.",
    Code.CONTRAST_IN_PRE: "The pre-contrast phase already shows the contrast agent.",
    Code.NO_ENHANCEMENT: "No contrast agent arrives between the phases.",
    Code.WEAK_ENHANCEMENT: "Little contrast agent arrived.",
    Code.FAT_SUPPRESSION_FAILURE: "Fat is bright where it should be suppressed.",
    Code.METAL_ARTEFACT: "The breast has a signal void, as metal causes.",
    Code.WRONG_CROP: "The edge of the image is close to the breast, or cuts it.",
    Code.IMPLANT: "The breast has an implant.",
    Code.MASTECTOMY: "The chest is flat where this breast should be.",
    Code.SUBTRACTION_MISMATCH: "A stored subtraction is not post minus pre.",
}
# For measurements that say more than their code does.
_WHAT_IT_SHOWS = {
    "flipped_probability": "The breasts point to the back: the image is flipped.",
    "rotated_probability": "The breasts do not point forwards: the image is rotated.",
    "heart_offset_mm": "The heart lies on the right: the image is mirrored, unless she has the rare situs inversus.",
    "clipped_percent": "Negative values were set to zero, which can hide motion and a failed injection.",
    "overflow_percent": "The subtraction was made in unsigned integers, so its negative values became very large.",
    "changed_voxels_percent": "A phase is blank, or both phases are the same image.",
    "ghost_ratio": "Motion during a phase has left displaced copies of the body.",
    "blur_mm": "Motion during a phase has blurred it.",
}

_NO_UPRIGHT_BREAST = {Code.WRONG_MODALITY, Code.WRONG_ANATOMY, Code.BREAST_NOT_VISIBLE, Code.WRONG_ORIENTATION}

_ALL = set(Code)
_OF_BRIGHTNESS = {Code.SCALE_MISMATCH, Code.FAT_SUPPRESSION_FAILURE}
_OF_ADDED_SIGNAL = {Code.GHOSTING, Code.WRAP_AROUND}
_OF_THE_CONTRAST = {Code.NO_ENHANCEMENT, Code.WEAK_ENHANCEMENT, Code.CONTRAST_IN_PRE}
_OF_THE_MATCH = {Code.MISMATCHED_PHASES, Code.MISREGISTRATION}
_OF_THE_SHAPE = {Code.MASTECTOMY, Code.IMPLANT, Code.WRONG_CROP}

# Each cause, with the faults that it also makes appear. A cause that an earlier one explains, explains nothing itself.
# A cause is a code, or the name of a measurement whose evidence is stronger than that of others with its code.
_SYMPTOMS: dict[Code | str, set[Code]] = {
    Code.WRONG_MODALITY: _ALL,
    Code.WRONG_ANATOMY: _ALL,
    Code.BREAST_NOT_VISIBLE: _ALL,
    "flipped_probability": _ALL,
    "rotated_probability": _ALL,
    Code.NOT_A_SUBTRACTION: _ALL,
    Code.BLANK_SLICES: _ALL - {Code.SUBTRACTION_MISMATCH, Code.MISMATCHED_PHASES},
    Code.REVERSED_SUBTRACTION: _OF_THE_CONTRAST | _OF_THE_MATCH | _OF_BRIGHTNESS | {Code.IMPLANT},
    "aliased_percent": _OF_THE_MATCH
    | _OF_THE_SHAPE
    | _OF_THE_CONTRAST
    | _OF_BRIGHTNESS
    | {Code.GHOSTING, Code.STRIPES, Code.SIGNAL_LOSS, Code.METAL_ARTEFACT, Code.WRONG_ORIENTATION},
    Code.SIGNAL_LOSS: _OF_THE_MATCH
    | _OF_THE_SHAPE
    | _OF_BRIGHTNESS
    | _OF_ADDED_SIGNAL
    | {Code.LOW_SNR, Code.METAL_ARTEFACT, Code.WRONG_ORIENTATION},
    Code.MASTECTOMY: _OF_THE_MATCH
    | _OF_THE_SHAPE
    | _OF_BRIGHTNESS
    | _OF_ADDED_SIGNAL
    | {Code.STRIPES, Code.METAL_ARTEFACT},
    Code.STRIPES: _OF_THE_MATCH
    | _OF_BRIGHTNESS
    | _OF_ADDED_SIGNAL
    | {Code.LOW_SNR, Code.WEAK_ENHANCEMENT, Code.IMPLANT},
    Code.LOW_SNR: _OF_THE_MATCH | _OF_THE_SHAPE | _OF_THE_CONTRAST | _OF_BRIGHTNESS | _OF_ADDED_SIGNAL,
    "subtraction_motion_mm": {Code.MISMATCHED_PHASES},
    Code.MISMATCHED_PHASES: _OF_THE_CONTRAST
    | _OF_THE_MATCH
    | _OF_BRIGHTNESS
    | _OF_ADDED_SIGNAL
    | {Code.BLANK_SLICES, Code.IMPLANT},
    Code.WRONG_CROP: {Code.WRAP_AROUND, Code.MISMATCHED_PHASES},
    Code.WRAP_AROUND: _OF_THE_SHAPE | _OF_BRIGHTNESS | _OF_ADDED_SIGNAL,
    "ghost_ratio": _OF_BRIGHTNESS,
    "intensity_scale_ratio": {Code.FAT_SUPPRESSION_FAILURE, Code.IMPLANT},
    "fat_change_percent": {Code.GHOSTING, Code.MISREGISTRATION, Code.IMPLANT},
    Code.GHOSTING: _OF_BRIGHTNESS | {Code.IMPLANT},
    Code.MISREGISTRATION: {Code.IMPLANT},
    Code.CONTRAST_IN_PRE: _OF_THE_CONTRAST | {Code.IMPLANT},
    Code.NO_ENHANCEMENT: {Code.WEAK_ENHANCEMENT, Code.IMPLANT},
    Code.SCALE_MISMATCH: {Code.WEAK_ENHANCEMENT},
    Code.IMPLANT: {Code.METAL_ARTEFACT},
}


class Fault(NamedTuple):
    """A reading that reaches a limit."""

    reading: Reading
    limit: Limit
    is_major: bool

    @property
    def side(self) -> Side | None:
        return self.reading.breast.side if self.reading.breast else None

    @property
    def spoils_the_tissue_map(self) -> bool:
        """Whether the image shows no breast in its normal position. A mirror image does show one."""
        return self.limit.code in _NO_UPRIGHT_BREAST and self.reading.name != "heart_offset_mm"

    def is_like(self, other: "Fault") -> bool:
        """Whether both have one code, and concern the same breast."""
        return self.limit.code is other.limit.code and self.shares_a_breast(other)

    def shares_a_breast(self, other: "Fault") -> bool:
        breasts = self.reading.breast, other.reading.breast
        return None in breasts or breasts[0] is breasts[1]

    def remark(self) -> Finding | Note:
        """Returns a finding for a major fault, and a note for a minor one."""
        reading, limit = self.reading, self.limit
        measurement = MEASUREMENTS[reading.name]
        what = _WHAT_IT_SHOWS.get(reading.name) or _WHAT_IS_WRONG.get(limit.code, "")
        level = limit.major if self.is_major else limit.minor
        assert reading.value is not None and level is not None
        where = f" in {reading.phase}" if reading.phase else ""
        value = f"{measurement.title}{where}: {measurement.text(reading.value)}"
        if self.is_major:
            message = f"{what} {value}; the limit is {measurement.text(level)}. {CURATOR_ADVICE.get(limit.code, '')}"
        else:
            message = f"Minor: {what} {value}; notes start at {measurement.text(level)}."
        kind = Finding if self.is_major else Note
        measured = {"phase": reading.phase, "measurement": reading.name, "value": reading.value, "limit": level}
        return kind(limit.code, message.strip(), self.side, **measured)  # type: ignore[arg-type]


def score_of(reading: Reading, profile: Profile) -> float:
    """Returns a reading on the common scale from 0 to 1; 0 if it has no value or no major limit."""
    limit = profile.limits.get(reading.name)
    if reading.value is None or limit is None or limit.major is None:
        return 0.0
    return to_score(reading.value, typical=limit.typical, limit=limit.major)


def all_faults(readings: Iterable[Reading], profile: Profile) -> list[Fault]:
    """Returns each reading that reaches a limit: the major ones first, and then the worst first."""
    faults = []
    for reading in readings:
        limit = profile.limits.get(reading.name)
        if limit and reading.value is not None and (level := limit.level(reading.value)):
            faults.append(Fault(reading, limit, level == "major"))
    return sorted(faults, key=lambda fault: (not fault.is_major, -score_of(fault.reading, profile)))


def causes(faults: Sequence[Fault]) -> list[Fault]:
    """Drops the faults that a major one explains, and keeps the first of each code and side."""
    kept = list(faults)
    for key, symptoms in _SYMPTOMS.items():
        for cause in [fault for fault in kept if fault.is_major and key in (fault.limit.code, fault.reading.name)]:
            explained = symptoms - {cause.limit.code}
            kept = [each for each in kept if not (each.limit.code in explained and each.shares_a_breast(cause))]
    firsts: list[Fault] = []
    for fault in kept:
        if not any(fault.is_like(each) for each in firsts):
            firsts.append(fault)
    return firsts
