"""A CUSUM control chart on ranks. It finds lasting shifts in a series of values, whatever their distribution.

Each value is ranked among the first values of the series, and the rank becomes a normal score. So one patient with
an extreme value counts little, and the rate of false alarms is the same for every measurement.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import NormalDist, median
from typing import NamedTuple

import numpy as np

MIN_REFERENCE = 12  # values, before the chart starts
_MAX_REFERENCE = 100  # values. A reference that went on growing would follow a slow drift.
# In standard deviations. With about 25 charts for a scanner, these give under one false alarm in 1,000 studies.
_ALLOWANCE = 0.75
_DECISION_INTERVAL = 7.5
_normal_score = NormalDist().inv_cdf


class Shift(NamedTuple):
    """`start` is the index of the first shifted value. `before` and `after` are medians."""

    start: int
    before: float
    after: float


def lasting_shifts(values: Sequence[float], min_size: float) -> list[Shift]:
    """Returns the shifts of at least `min_size`. Steps in one direction that follow each other are one shift."""
    edges = [0, *alarms(values, min_size), len(values)]
    levels = [median(values[start:end]) for start, end in pairwise(edges)]
    shifts: list[Shift] = []
    for start, (before, after) in zip(edges[1:], pairwise(levels), strict=False):
        if abs(after - before) < min_size:  # it did not last
            continue
        if shifts and (after > before) == (shifts[-1].after > shifts[-1].before):
            shifts[-1] = shifts[-1]._replace(after=after)
        else:
            shifts.append(Shift(start, before, after))
    return shifts


def alarms(values: Sequence[float], min_size: float) -> Iterator[int]:
    """Yields the start of the shift behind each alarm. After an alarm, the shifted values are the new reference."""
    start = 0
    while (offset := _first_shift(values[start:], min_size)) is not None:
        start += offset
        yield start


def _first_shift(values: Sequence[float], min_size: float) -> int | None:
    reference = sorted(values[:MIN_REFERENCE])
    sums, starts = {1: 0.0, -1: 0.0}, {1: MIN_REFERENCE, -1: MIN_REFERENCE}  # by direction
    for index in range(MIN_REFERENCE, len(values)):
        rank = (bisect_left(reference, values[index]) + bisect_right(reference, values[index]) + 1) / 2
        score = _normal_score(rank / (len(reference) + 1))
        for direction in sums:
            sums[direction] += direction * score - _ALLOWANCE
            if sums[direction] > _DECISION_INTERVAL:
                run = np.array(values[starts[direction] : index + 1])
                before, after = median(reference), np.median(run)
                if abs(after - before) >= min_size:
                    # The run may begin with values that were high by chance. They are nearer to the old level.
                    gain_from_here_on = np.cumsum((abs(run - before) - abs(run - after))[::-1])[::-1]
                    return starts[direction] + int(gain_from_here_on.argmax())
                sums[direction] = 0
            if sums[direction] <= 0:
                sums[direction], starts[direction] = 0, index + 1
        # A value joins the reference only once it can no longer be the start of a shift.
        while len(reference) < min(_MAX_REFERENCE, *starts.values()):
            insort(reference, values[len(reference)])
    return None
