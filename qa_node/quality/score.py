"""The scale from 0 to 1 on which all measurements and detectors are compared."""

import math

THRESHOLD = 0.5  # a score from here on is a finding


def to_score(value: float, *, typical: float, limit: float) -> float:
    """Returns about 0.1 at the `typical` value of normal scans, and THRESHOLD at the `limit`.

    The score never reaches 0 or 1, so even gross faults keep their order.
    """
    return 0.5 + math.atan(3 * (value - limit) / (limit - typical)) / math.pi
