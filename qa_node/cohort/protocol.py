"""How each study was acquired, and where that differs from its site's usual way."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.descriptions import normalised, words
from qa_node.dce.roles import component
from qa_node.dce.runs import wording
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.series import Stack
from qa_node.imaging.study import FileStudy
from qa_node.pipeline.study import Examination

Value = float | str
MIN_STUDIES = 5


class Parameter(NamedTuple):
    """Values count as one setting while each is within `tolerance` of the next, as a share."""

    label: str
    unit: str = ""
    tolerance: float = 0.0

    def text(self, value: Value) -> str:
        return value if isinstance(value, str) else f"{value:.4g}{self.unit}"


PARAMETERS = {
    "repetition_ms": Parameter("TR", " ms", 0.1),
    "echo_ms": Parameter("TE", " ms", 0.1),
    "flip_degrees": Parameter("Flip angle", "°", 0.08),
    "field_tesla": Parameter("Field strength", " T", 0.1),
    "plane": Parameter("Plane"),
    "pixel_mm": Parameter("Pixel size", " mm", 0.12),
    "slice_mm": Parameter("Slice spacing", " mm", 0.12),
    "fat_suppression": Parameter("Fat suppression"),
    "delay_seconds": Parameter("Delay from pre to first post", " s", 0.4),
    "phases": Parameter("Number of phases"),
}
_FAT_OPTIONS = re.compile(r"S?FS.?|WE|WEX|SPIR|SPAIR|FAT.*")
_FAT_WORDS = words(r"fs|fat ?(?:sat|supp?)\w*|spai?r|vibrant|e?thrive|special")


def read_protocol(examination: Examination, header: Attributes | None) -> dict[str, Value]:
    """What is known of PARAMETERS, for the pair that was judged. `header` is one of its files'."""
    if not examination.scans:
        return {}
    scan, study, plan = examination.scans[0], examination.study, examination.plan
    spacing = np.sort(scan.subtraction.grid.spacing_mm) if plan is None else plan.used[-1].stack.grid.spacing_mm
    values: dict[str, Value | None] = {
        "plane": ("sagittal", "coronal", "axial")[int(np.abs(scan.native_direction[:, 2]).argmax())],
        "pixel_mm": float(spacing[:2].mean()),
        "slice_mm": float(spacing[2]),
    }
    if isinstance(study, FileStudy):
        values["phases"] = len(study.phases)
    elif plan and header:
        stack, field = plan.used[-1].stack, header.number("MagneticFieldStrength") or 0
        values |= {name: getattr(stack.protocol, name) for name in ("repetition_ms", "echo_ms", "flip_degrees")}
        values["field_tesla"] = field / 10_000 if field > 100 else field  # older GE scanners give gauss
        values["fat_suppression"] = _fat_suppression(stack, header)
        for pairing in plan.pairings[:1]:
            seconds = timeline.seconds_from_start(pairing.phases[:2])
            values |= {"phases": len(pairing.phases), "delay_seconds": None if seconds is None else float(seconds[1])}
    return {name: value if isinstance(value, str) else round(value, 3) for name, value in values.items() if value}


def _fat_suppression(stack: Stack, header: Attributes) -> str:
    stated = (
        any(_FAT_OPTIONS.fullmatch(option.upper()) for option in stack.protocol.options)
        or "FAT" in header.text("SpectrallySelectedSuppression")
        or component(stack) == "water"
        or (_FAT_WORDS.search(normalised(stack.header.description)) and not wording(stack).no_fat_suppression)
    )
    return "stated" if stated else "not stated"


class Setting(NamedTuple):
    """One way in which a site's studies were acquired. `studies` holds their ids."""

    parameter: str
    value: Value
    studies: list[str]


def settings_of(protocols: Mapping[str, Mapping[str, Value]]) -> Iterator[tuple[Setting, list[Setting]]]:
    """For each parameter with a usual value: that, and the others. `protocols` is one site's, oldest first."""
    order = {study: place for place, study in enumerate(protocols)}
    for name in PARAMETERS:
        known = {study: protocol[name] for study, protocol in protocols.items() if name in protocol}
        if len(known) < MIN_STUDIES:
            continue
        usual, *others = sorted(
            _clusters(name, known), key=lambda each: (-len(each.studies), min(map(order.__getitem__, each.studies)))
        )
        if len(usual.studies) >= max(len(known) / 3, 3):
            yield usual, others


def _clusters(name: str, known: Mapping[str, Value]) -> Sequence[Setting]:
    """A value that a scanner adapts to each patient leaves no gaps, and so stays one setting."""
    groups: defaultdict[Value, list[str]] = defaultdict(list)
    first = previous = None
    for study in sorted(known, key=known.__getitem__):
        value = known[study]
        near = not isinstance(value, str) and previous and value <= float(previous) * (1 + PARAMETERS[name].tolerance)
        first, previous = first if near and first is not None else value, value
        groups[first].append(study)
    return [Setting(name, known[studies[len(studies) // 2]], studies) for studies in groups.values()]
