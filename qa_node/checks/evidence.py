"""What a check returns: how strongly the image shows one fault."""

import math
from dataclasses import dataclass

from qa_node.taxonomy import Code, Finding, Side

THRESHOLD = 0.5


@dataclass(frozen=True)
class Evidence:
    """`strength` runs from 0 to 1, and makes a finding from THRESHOLD on. No side means the whole scan."""

    code: Code
    strength: float
    message: str
    side: Side | None = None

    @property
    def finding(self) -> Finding | None:
        return Finding(self.code, self.message, self.side) if self.strength >= THRESHOLD else None


def strength(value: float, *, normal: float, limit: float) -> float:
    """Puts a measurement on the common scale: about 0.05 at a typical `normal` value, and THRESHOLD at `limit`."""
    return 0.5 + 0.5 * math.tanh(1.5 * (value - limit) / (limit - normal))
