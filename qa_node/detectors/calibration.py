"""From raw scores to one fused score and a conformal p-value."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Scale(NamedTuple):
    """Where one detector's scores of normal breasts lie."""

    centre: float
    spread: float

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Scale":
        centre = float(np.median(scores))
        spread = 1.4826 * float(np.median(np.abs(np.subtract(scores, centre))))
        # A handful of breasts underestimates the spread, by any amount.
        return cls(centre, max(spread, abs(centre) * 0.1 / len(scores), 1e-9))

    def standardise(self, score: float) -> float:
        return (score - self.centre) / self.spread


def auroc(normal: ArrayLike, other: ArrayLike) -> float:
    """How often one of `other` scores above one of `normal`; a tie counts half."""
    ordered = np.sort(normal)
    below = np.searchsorted(ordered, other, "left") + np.searchsorted(ordered, other, "right")
    return float(below.mean() / 2 / len(ordered))


def patients_needed(false_alarm_rate: float) -> int:
    return math.ceil(1 / false_alarm_rate - 1e-9) - 1


def p_value(normals: Sequence[float], score: float) -> float:
    """How often a normal patient scores this high; valid for any distribution, if patients are exchangeable."""
    return (1 + sum(normal >= score for normal in normals)) / (len(normals) + 1)


def threshold(normals: Sequence[float], false_alarm_rate: float) -> float | None:
    """The score above which the p-value is at most the rate. None if there are too few patients for that rate."""
    allowed = math.floor(false_alarm_rate * (len(normals) + 1) + 1e-9)
    return sorted(normals)[-allowed] if allowed else None


class Split(NamedTuple):
    train: list[str]
    validation: list[str]
    calibration: list[str]


def split_patients(patients: Sequence[str], false_alarm_rate: float, seed: int) -> Split:
    """Calibration gets as many patients as the rate needs, if that leaves a third of them; else a quarter."""
    order = [str(patient) for patient in np.random.default_rng(seed).permutation(list(dict.fromkeys(patients)))]
    needed = patients_needed(false_alarm_rate)
    held = max(needed, len(order) // 5) if needed <= 2 * len(order) // 3 else len(order) // 4
    rest = order[held:]
    validation = min(math.ceil(len(rest) / 7), len(rest) - 1)
    return Split(rest[validation:], rest[:validation], order[:held])
