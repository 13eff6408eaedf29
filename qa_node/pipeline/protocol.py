"""Read how a study was acquired. The result is `protocol` in results.json."""

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.fat_suppression import is_fat_suppressed
from qa_node.dce.phase_plan import PhasePlan
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.study import FileStudy
from qa_node.pipeline.study import LoadedStudy

Value = float | str

_PLANES = ("sagittal", "coronal", "axial")  # by the LPS axis that is nearest to the slice normal
_GAUSS_PER_TESLA = 10_000


def read_protocol(loaded: LoadedStudy, header: Attributes | None) -> dict[str, Value]:
    """Returns the acquisition parameters of the assessed pair. A parameter that is unknown is left out.

    `header` belongs to one of the pair's DICOM files.
    """
    if not loaded.scans:
        return {}
    scan, plan = loaded.scans[0], loaded.plan
    used = plan.used if plan else []
    spacing_mm = used[-1].stack.grid.spacing_mm if used else np.sort(scan.subtraction.grid.spacing_mm)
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
        "fat_suppression": "stated" if is_fat_suppressed(stack) else "not stated",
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
