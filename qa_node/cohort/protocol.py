"""Find a site's usual acquisition parameters, and the studies that differ from them."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from qa_node.pipeline.protocol import Value

MIN_STUDIES = 5
# A value is the usual one only if this many of the studies have it.
_MIN_USUAL_STUDIES = 3
_MIN_USUAL_SHARE = 1 / 3


class Parameter(NamedTuple):
    """How to show and to compare one key of `protocol` in results.json.

    Two numbers count as the same setting if the larger exceeds the smaller by at most the share `tolerance`.
    """

    label: str
    unit: str = ""
    tolerance: float = 0.0

    def text(self, value: Value) -> str:
        """Returns the value with its unit."""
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


class Setting(NamedTuple):
    """A group of studies with about the same value of one parameter. `value` is the median, and `studies` are ids."""

    parameter: str
    value: Value
    studies: list[str]


def settings_of(protocols: Mapping[str, Mapping[str, Value]]) -> Iterator[tuple[Setting, list[Setting]]]:
    """Yields the usual setting and the other settings, for each parameter that has a usual one.

    `protocols` maps the ids of one site's studies to their protocols, oldest first. The largest group is the usual
    one. Of two equally large groups, it is the one that began earlier.
    """
    position = {study: index for index, study in enumerate(protocols)}

    def largest_then_oldest(setting: Setting) -> tuple[int, int]:
        return -len(setting.studies), min(position[study] for study in setting.studies)

    for name in PARAMETERS:
        values = {study: protocol[name] for study, protocol in protocols.items() if name in protocol}
        if len(values) < MIN_STUDIES:
            continue
        usual, *others = sorted(_grouped(name, values), key=largest_then_oldest)
        if len(usual.studies) >= max(_MIN_USUAL_SHARE * len(values), _MIN_USUAL_STUDIES):
            yield usual, others


def _grouped(name: str, values: Mapping[str, Value]) -> list[Setting]:
    """Sorts the studies by value, and starts a new group wherever the step to the next value is too large.

    A value that the scanner adapts to each patient varies in small steps, and so stays in one group.
    """
    ordered = sorted(values, key=lambda study: values[study])
    groups = [ordered[:1]]
    for previous, study in pairwise(ordered):
        if not _are_alike(values[previous], values[study], PARAMETERS[name].tolerance):
            groups.append([])
        groups[-1].append(study)
    return [Setting(name, values[studies[len(studies) // 2]], studies) for studies in groups]


def _are_alike(smaller: Value, larger: Value, tolerance: float) -> bool:
    if isinstance(smaller, str) or isinstance(larger, str):
        return smaller == larger
    return larger <= smaller * (1 + tolerance)
