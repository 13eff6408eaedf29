"""Read how a study was acquired. The result is `protocol` in results.json."""

import re

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.descriptions import normalised, words
from qa_node.dce.plan import PhasePlan
from qa_node.dce.roles import component
from qa_node.dce.runs import wording
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.series import Stack
from qa_node.imaging.study import FileStudy
from qa_node.pipeline.study import LoadedStudy

Value = float | str

_PLANES = ("sagittal", "coronal", "axial")  # by the LPS axis that is nearest to the slice normal
_GAUSS_PER_TESLA = 10_000
_FAT_OPTIONS = re.compile(r"S?FS.?|WE|WEX|SPIR|SPAIR|FAT.*")
_FAT_WORDS = words(r"fs|fat ?(?:sat|supp?)\w*|spai?r|vibrant|e?thrive|special")


def read_protocol(loaded: LoadedStudy, header: Attributes | None) -> dict[str, Value]:
    """Returns the acquisition parameters of the assessed pair. A parameter that is unknown is left out.

    `header` belongs to one of the pair's DICOM files.
    """
    if not loaded.scans:
        return {}
    scan, plan = loaded.scans[0], loaded.plan
    spacing_mm = np.sort(scan.subtraction.grid.spacing_mm) if plan is None else plan.used[-1].stack.grid.spacing_mm
    values: dict[str, Value | None] = {
        "plane": _PLANES[int(np.abs(scan.native_direction[:, 2]).argmax())],
        "pixel_mm": float(spacing_mm[:2].mean()),
        "slice_mm": float(spacing_mm[2]),
    }
    if isinstance(loaded.study, FileStudy):
        values["phases"] = len(loaded.study.phases)
    elif plan and header:
        values |= _dicom_parameters(plan, header)
    return {name: value if isinstance(value, str) else round(value, 3) for name, value in values.items() if value}


def _dicom_parameters(plan: PhasePlan, header: Attributes) -> dict[str, Value | None]:
    stack = plan.used[-1].stack
    values: dict[str, Value | None] = {
        "repetition_ms": stack.protocol.repetition_ms,
        "echo_ms": stack.protocol.echo_ms,
        "flip_degrees": stack.protocol.flip_degrees,
        "field_tesla": _field_tesla(header),
        "fat_suppression": _fat_suppression(stack, header),
    }
    if plan.pairings:
        phases = plan.pairings[0].phases
        seconds = timeline.seconds_from_start(phases[:2])
        values["phases"] = len(phases)
        values["delay_seconds"] = None if seconds is None else float(seconds[1])
    return values


def _field_tesla(header: Attributes) -> float | None:
    """Older GE scanners give the field strength in gauss."""
    field = header.number("MagneticFieldStrength")
    return field / _GAUSS_PER_TESLA if field and field > 100 else field


def _fat_suppression(stack: Stack, header: Attributes) -> str:
    stated = (
        any(_FAT_OPTIONS.fullmatch(option.upper()) for option in stack.protocol.options)
        or "FAT" in header.text("SpectrallySelectedSuppression")
        or component(stack) == "water"
        or (_FAT_WORDS.search(normalised(stack.header.description)) and not wording(stack).no_fat_suppression)
    )
    return "stated" if stated else "not stated"
