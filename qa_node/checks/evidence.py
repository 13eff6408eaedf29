"""What a check returns: how strongly the image shows one fault."""

import math
from dataclasses import dataclass

import numpy as np

from qa_node.taxonomy import Code, Finding, Side

THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """`strength` runs from 0 to 1, and makes a finding from THRESHOLD on. No side means the whole scan.

    `heat` shows where, on the view's grid; without it, the fault concerns all the tissue.
    """

    code: Code
    strength: float
    message: str
    side: Side | None = None
    heat: np.ndarray | None = None

    @property
    def finding(self) -> Finding | None:
        return Finding(self.code, self.message, self.side) if self.strength >= THRESHOLD else None


def strength(value: float, *, normal: float, limit: float) -> float:
    """Puts a measurement on the common scale: about 0.1 at a typical `normal` value, and THRESHOLD at `limit`.

    It never saturates, so that even gross faults keep their order.
    """
    return 0.5 + math.atan(3 * (value - limit) / (limit - normal)) / math.pi
