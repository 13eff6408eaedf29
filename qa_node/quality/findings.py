"""Turn faults into findings and notes, with their texts."""

from collections.abc import Sequence
from typing import Any

from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.causes import DEGREES_OF_ONE_FAULT, Fault
from qa_node.taxonomy import CURATOR_ADVICE, Code, Finding, Note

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
    Code.UNEXPLAINED: "The image does not look like a sound scan, and no measurement finds the cause.",
    Code.SUBTRACTION_MISMATCH: "A stored subtraction is not post minus pre.",
}
# For measurements that say more than their code does.
_WHAT_IT_SHOWS = {
    "flipped_probability": "The breasts point to the back: the image is flipped.",
    "rotated_probability": "The breasts do not point forwards: the image is rotated.",
    "upside_down_probability": "Head and feet are exchanged.",
    "water_to_fat_ratio": "The image shows fat and no water: fat and water are swapped, or water was suppressed.",
    "pixel_size_mm": "The pixels are too large to show a lesion.",
    "breast_volume_ml": "Neither a breast nor a flat chest can be found on this side.",
    "heart_offset_mm": "The heart lies on the right: the image is mirrored, unless she has the rare situs inversus.",
    "clipped_percent": "Negative values were set to zero, which can hide motion and a failed injection.",
    "overflow_percent": "The subtraction was made in unsigned integers, so its negative values became very large.",
    "changed_voxels_percent": "A phase is blank, or both phases are the same image.",
    "ghost_ratio": "Motion during a phase has left displaced copies of the body.",
    "blur_mm": "Motion during a phase has blurred it.",
}


def remarks(faults: Sequence[Fault]) -> list[tuple[Fault, Finding | Note]]:
    """Returns a finding for each major code, side and phase, and a note for each other code and side.

    `faults` are in the order of `faults_among`. Of several that would give the same remark, the first is taken.
    """
    major = {fault.code for fault in faults if fault.is_major}
    lesser_degrees = [code for code in DEGREES_OF_ONE_FAULT if code in major][1:]
    kept: list[Fault] = []
    for fault in faults:
        alike = [each for each in kept if each.code is fault.code]
        if fault.is_major:
            is_new = all((each.side, each.reading.phase) != (fault.side, fault.reading.phase) for each in alike)
        else:
            is_new = not any(each.side in (None, fault.side) for each in alike)
        if is_new:
            kept.append(fault)
    return [(fault, _remark(fault, is_included=fault.code in lesser_degrees)) for fault in kept]


def _remark(fault: Fault, *, is_included: bool) -> Finding | Note:
    reading, measurement = fault.reading, MEASUREMENTS[fault.reading.name]
    what = _WHAT_IT_SHOWS.get(reading.name) or _WHAT_IS_WRONG.get(fault.code, "")
    level = fault.limit.major if fault.is_major else fault.limit.minor
    assert reading.value is not None and level is not None
    where = f" in {reading.phase}" if reading.phase else ""
    value, limit = f"{measurement.title}{where}: {measurement.text(reading.value)}", measurement.text(level)
    measured: dict[str, Any] = {
        "phase": reading.phase,
        "measurement": reading.name,
        "value": reading.value,
        "limit": level,
    }
    if not fault.is_major:
        return Note(fault.code, f"Minor: {what} {value}; notes start at {limit}.", fault.side, **measured)
    if is_included:
        message = f"{value}; the limit is {limit}. The finding about the contrast agent explains this."
        return Note(fault.code, message, fault.side, **measured)
    message = f"{what} {value}; the limit is {limit}. {CURATOR_ADVICE.get(fault.code, '')}"
    return Finding(fault.code, message.strip(), fault.side, extent=reading.extent, **measured)
