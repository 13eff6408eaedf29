"""Turn a detector's raw scores into standardised scores, conformal p-values and thresholds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qa_node.runtime.statistics import robust_spread

DEFAULT_FALSE_ALARM_RATE = 0.01
_ROUNDING = 1e-9  # keeps floating-point error from moving a whole number to its neighbour


class Scale(NamedTuple):
    """The median and the robust standard deviation of one detector's scores on normal breasts."""

    centre: float
    spread: float

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Scale":
        """A few scores may lie close together by chance, so the spread has a floor that falls with their number."""
        centre = float(np.median(scores))
        floor = max(abs(centre) * 0.1 / len(scores), 1e-9)
        return cls(centre, max(robust_spread(scores), floor))

    def standardise(self, score: float) -> float:
        """Returns how many spreads the score lies above the centre."""
        return (score - self.centre) / self.spread


def soft_maximum(z_scores: ArrayLike) -> float:
    """Returns the maximum, and a little more if several values are near it."""
    return float(np.logaddexp.reduce(2 * np.asarray(z_scores)) / 2)


def auroc(normal: ArrayLike, other: ArrayLike) -> float:
    """Returns the probability that a score of `other` is higher than a score of `normal`. A tie counts half."""
    ordered = np.sort(normal)
    lower = np.searchsorted(ordered, other, "left")
    lower_or_equal = np.searchsorted(ordered, other, "right")
    return float((lower + lower_or_equal).mean() / 2 / len(ordered))


def patients_needed(false_alarm_rate: float) -> int:
    """Returns how many calibration patients it takes before a p-value can be as small as the rate."""
    return math.ceil(1 / false_alarm_rate - _ROUNDING) - 1


def p_value(normals: Sequence[float], score: float) -> float:
    """Returns the conformal p-value: the probability that a normal patient scores at least this high.

    `normals` holds the score of each calibration patient. No distribution is assumed, only that new patients are
    like those.
    """
    return (1 + sum(normal >= score for normal in normals)) / (len(normals) + 1)


def threshold(normals: Sequence[float], false_alarm_rate: float) -> float | None:
    """Returns the score above which the p-value is at most the rate, or None if there are too few patients."""
    allowed_above = math.floor(false_alarm_rate * (len(normals) + 1) + _ROUNDING)
    return sorted(normals)[-allowed_above] if allowed_above else None


class Split(NamedTuple):
    """The patients to learn from, to stop training and set the scales with, and to calibrate p-values with."""

    train: list[str]
    validation: list[str]
    calibration: list[str]


def split_patients(patients: Sequence[str], false_alarm_rate: float, seed: int) -> Split:
    """Splits the patients at random.

    Calibration gets as many as the rate needs, and at least a fifth. If that would leave less than a third to learn
    from, the rate is out of reach, and calibration gets a quarter. A seventh of the rest is for validation.
    """
    distinct = list(dict.fromkeys(patients))
    shuffled = [str(patient) for patient in np.random.default_rng(seed).permutation(distinct)]
    total, needed = len(shuffled), patients_needed(false_alarm_rate)
    calibration = max(needed, total // 5) if needed <= 2 * total // 3 else total // 4
    rest = shuffled[calibration:]
    validation = min(math.ceil(len(rest) / 7), len(rest) - 1)
    return Split(rest[validation:], rest[:validation], shuffled[:calibration])
