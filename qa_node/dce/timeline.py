"""When each phase was acquired, and in which order the series ran."""

import re
from collections.abc import Sequence

import numpy as np

from qa_node.dce.descriptions import description_of
from qa_node.imaging.ordering import TIMES_OF_DAY, across_midnight
from qa_node.imaging.series import Stack, StoredPhase

_NUMBERS_SERIES_IN_HUNDREDS = re.compile(r"\bge\b|philips", re.IGNORECASE)


def _earliest(phase: StoredPhase, tag: str) -> float | None:
    """Returns the lowest value of a field of `Timing` among the phase's frames; None if any frame lacks it."""
    values = [getattr(frame.timing, tag) for frame in phase.frames]
    if None in values:
        return None
    return float(across_midnight(np.array(values)).min() if tag in TIMES_OF_DAY else min(values))


def _if_all_distinct(values: Sequence[float | None]) -> np.ndarray | None:
    """Returns the values as an array; None if any is absent, or if two are equal."""
    if None in values or len(set(values)) < len(values):
        return None
    return np.array(values, float)


def _tag_values(phases: Sequence[StoredPhase], tag: str) -> np.ndarray | None:
    return _if_all_distinct([_earliest(phase, tag) for phase in phases])


def start_times(phases: Sequence[StoredPhase], tag: str = "acquisition_time") -> np.ndarray | None:
    """Returns when each phase began, in seconds after midnight; None unless the tag gives each a time of its own."""
    times = _tag_values(phases, tag)
    return None if times is None else across_midnight(times)


def seconds_from_start(phases: Sequence[StoredPhase]) -> np.ndarray | None:
    """Returns when each phase began, in seconds after the first; None if the headers do not tell.

    `phases` must be in time order. Acquisition times, trigger times and times in the descriptions are tried in turn,
    and the first that agree with that order are used.
    """
    trigger_ms = _tag_values(phases, "trigger_time")
    trigger_seconds = None if trigger_ms is None else trigger_ms / 1000
    described_seconds = _if_all_distinct([description_of(phase.stack).seconds for phase in phases])
    for times in (start_times(phases), trigger_seconds, described_seconds):
        if times is not None and (np.diff(times) > 0).all():
            return times - times[0]
    return None


def _series_rank(stack: Stack) -> float | None:
    """Returns the series number, on a scale that follows the order of acquisition.

    GE numbers the phases of its series 7 as 700, 701 and so on. Philips numbers all series in hundreds.
    """
    number = stack.header.number
    if number is not None and number >= 100 and _NUMBERS_SERIES_IN_HUNDREDS.search(stack.header.scanner):
        return number / 100
    return number


def acquired_after(a: Stack, b: Stack) -> bool:
    """Returns whether acquisition times show that `a` began after `b`. Series numbers do not count."""
    times = start_times([StoredPhase(a, 0), StoredPhase(b, 0)])
    return times is not None and bool(times[0] > times[1])


def is_before(a: Stack, b: Stack) -> bool | None:
    """Returns whether `a` began before `b`, by acquisition time or else by series number; None if neither tells."""
    order = start_times([StoredPhase(a, 0), StoredPhase(b, 0)])
    if order is None:
        order = _if_all_distinct([_series_rank(a), _series_rank(b)])
    return None if order is None else bool(order[0] < order[1])


def in_time_order(stacks: Sequence[Stack]) -> tuple[list[Stack], str | None]:
    """Sorts the series of one run by the most trusted tag that separates all of them.

    Returns the sorted stacks and the name of that tag. If no tag does, the name is None and the order is unchanged.
    """
    if len(stacks) == 1:
        return list(stacks), "acquisition"
    firsts = [StoredPhase(stack, 0) for stack in stacks]
    values_by_tag = {
        "acquisition time": start_times(firsts),
        "temporal position": _tag_values(firsts, "temporal_position"),
        "trigger time": _tag_values(firsts, "trigger_time"),
        "description": _if_all_distinct([description_of(stack).counter for stack in stacks]),
        "content time": start_times(firsts, "content_time"),
        "acquisition number": _tag_values(firsts, "acquisition_number"),
        "series number": _if_all_distinct([_series_rank(stack) for stack in stacks]),
    }
    orders = {tag: np.argsort(values).tolist() for tag, values in values_by_tag.items() if values is not None}
    if not orders:
        return list(stacks), None
    tag, order = next(iter(orders.items()))
    if tag == "acquisition number" and order != orders.get("series number", order):
        # Both are only counters. One of them has been shuffled, and nothing tells which.
        return list(stacks), None
    return [stacks[index] for index in order], tag
