"""One value of one measurement."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qa_node.quality.artefacts import Artefact
from qa_node.quality.regions import NotMeasurable
from qa_node.taxonomy import Code, Side

_DIGITS = 4  # significant ones. A verdict rests on the value as it is reported.


@dataclass(frozen=True)
class Reading:
    """A value, or None and the `reason`. No `side` means the whole scan, and no `phase` means all phases.

    The other attributes are for the anomaly score:
        artefacts: Those that the score counts.
        cause: What the network takes the fault for.
        extent: Whether the fault is local (1) or fills the breast (2).
        unless: The score does not count if one of these codes is a finding in this breast.
    """

    name: str
    value: float | None
    side: Side | None = None
    phase: str | None = None
    reason: str = ""
    artefacts: tuple[Artefact, ...] = ()
    cause: Code | None = None
    extent: int | None = None
    unless: tuple[Code, ...] = ()

    def touches(self, side: Side | None) -> bool:
        """Whether it concerns the breast on this side. Every reading concerns the whole scan, which is None."""
        return None in (self.side, side) or self.side == side


def read(name: str, measurement: Callable[..., float], *arguments: object) -> Reading:
    """Calls a measurement, which returns a number or raises NotMeasurable."""
    try:
        with np.errstate(all="ignore"):
            value = float(measurement(*arguments))
    except NotMeasurable as error:
        return Reading(name, None, reason=str(error))
    if not math.isfinite(value):
        return Reading(name, None, reason="the image has no signal there")
    return Reading(name, float(f"{value:.{_DIGITS}g}"))
