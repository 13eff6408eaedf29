"""Join a breast's many signals into one score.

A signal is a number that rises with some anomaly, in a unit so small that a difference below 1 means nothing. Its name
is "<part>/<detail>". models/tiles.md describes the parts.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from qa_node.detectors.calibration import Scale, soft_maximum

NETWORK, DISTANCE, WHOLE = "network", "distance", "whole"
_WORST_TILES = 3  # a local fault shows in a few tiles only
_UPPER_QUANTILE = 0.8  # low enough that a few faulty scans do not move it

Signals = Mapping[str, float]
Scales = dict[str, Scale]


def of_worst_tiles(values: np.ndarray) -> np.ndarray:
    """Returns, for each column of (tile, value), the mean over the tiles in which it is highest."""
    return np.sort(values, axis=0)[-_WORST_TILES:].mean(axis=0)


def scales_of(breasts: Sequence[Signals], *, robust: bool = True) -> Scales:
    """Returns the centre and the spread of each signal. The spread is that above the centre, and at least 1.

    A `robust` spread ignores outliers, but a few dozen breasts give it less precisely.
    """
    by_name = defaultdict(list)
    for signals in breasts:
        for name, value in signals.items():
            by_name[name].append(value)
    scales = {}
    for name, values in by_name.items():
        median, upper = np.quantile(values, [0.5, _UPPER_QUANTILE])
        if robust:
            spread = (upper - median) / special.ndtri(_UPPER_QUANTILE)
        else:
            spread = np.sqrt(2 * np.mean(np.maximum(values - median, 0) ** 2))
        scales[name] = Scale(float(median), max(float(spread), 1.0))
    return scales


def standardised(signals: Signals, scales: Scales) -> dict[str, float]:
    """Returns the z-score of each signal that has a scale."""
    return {name: scales[name].standardise(value) for name, value in signals.items() if name in scales}


def by_part(z_scores: Signals) -> dict[str, float]:
    """Returns about the highest z-score of each part."""
    parts = defaultdict(list)
    for name, value in z_scores.items():
        parts[name.partition("/")[0]].append(value)
    return {part: soft_maximum(values) for part, values in parts.items()}


def joined(parts: Signals, scales: Scales) -> float:
    """Returns a breast's score from the result of `by_part`, and the scales of that on normal breasts."""
    return soft_maximum(list(standardised(parts, scales).values()))
