"""How a study was acquired: `protocol` and `requirements` in results.json."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import is_fat_suppressed
from qa_node.dce.scan import Scan
from qa_node.imaging.attributes import Attributes
from qa_node.quality.acquisition import field_tesla, plane_of, read_acquisitions
from qa_node.quality.profile import Profile
from qa_node.quality.requirements import compare, violations
from qa_node.quality.score import THRESHOLD
from qa_node.results import Assessment, BreastResult, Requirement

Value = float | str


def read_protocol(plan: PhasePlan, scans: Sequence[Scan], header: Attributes | None) -> dict[str, Value]:
    """Returns the acquisition parameters of the assessed pair. A parameter that is unknown is left out.

    `header` belongs to one of the pair's DICOM files.
    """
    if not scans:
        return {}
    scan, used = scans[0], plan.used
    spacing_mm = used[-1].stack.grid.spacing_mm if used else np.sort(scan.subtraction.grid.spacing_mm)
    values: dict[str, Value | None] = {
        "plane": plane_of(scan.native_direction),
        "pixel_mm": float(spacing_mm[:2].mean()),
        "slice_mm": float(spacing_mm[2]),
    }
    if plan.pairings:
        values["phases"] = len(plan.pairings[0].phases)
    if used and header:
        values |= _dicom_parameters(plan, header)
    return {name: value if isinstance(value, str) else round(value, 3) for name, value in values.items() if value}


def _dicom_parameters(plan: PhasePlan, header: Attributes) -> dict[str, Value | None]:
    stack = plan.used[-1].stack
    values: dict[str, Value | None] = {
        "repetition_ms": stack.protocol.repetition_ms,
        "echo_ms": stack.protocol.echo_ms,
        "flip_degrees": stack.protocol.flip_degrees,
        "field_tesla": field_tesla(header),
        "fat_suppression": "stated" if is_fat_suppressed(stack) else "not stated",
    }
    if plan.pairings:
        seconds = timeline.seconds_from_start(plan.pairings[0].phases[:2])
        values["delay_seconds"] = None if seconds is None else float(seconds[1])
    return values


def requirements_of(plan: PhasePlan, scans: Sequence[Scan], profile: Profile) -> tuple[Requirement, ...]:
    """Compares the study with each protocol requirement of the profile. Without scans, every one is unknown."""
    if not profile.requirements:
        return ()
    return compare(profile.requirements, read_acquisitions(plan, scans))


def with_requirements(assessment: Assessment, requirements: tuple[Requirement, ...], profile: Profile) -> Assessment:
    """Returns the assessment with the profile's requirements, and with a finding for each one that is not met."""
    findings = violations(requirements, profile.name)
    if not findings or assessment.score is None:
        return replace(assessment, requirements=requirements)
    return replace(
        assessment,
        requirements=requirements,
        findings=(*assessment.findings, *findings),
        score=max(assessment.score, THRESHOLD),
        breasts=tuple(map(_with_violation, assessment.breasts)),
    )


def _with_violation(breast: BreastResult) -> BreastResult:
    """The score becomes the lowest that a finding can have, so that faults of the images are listed first."""
    grades = breast.grades._replace(protocol=max(breast.grades.protocol or 0, 1))
    return replace(breast, score=max(breast.score, THRESHOLD), grades=grades)
