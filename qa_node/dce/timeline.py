"""When each phase was acquired, and in which order the series ran."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from qa_node.dce.descriptions import parse_description
from qa_node.imaging.ordering import across_midnight
from qa_node.imaging.series import Phase, Stack


def _earliest(phase: Phase, key: str) -> float | None:
    values = [getattr(frame.timing, key) for frame in phase.frames]
    return (
        None
        if None in values
        else float(across_midnight(np.array(values)).min() if "_time" in key and key != "trigger_time" else min(values))
    )


def _distinct(values: Sequence[float | None]) -> np.ndarray | None:
    return None if None in values or len(set(values)) < len(values) else np.array(values, float)


def clock(phases: Sequence[Phase], key: str = "acquisition_time") -> np.ndarray | None:
    """Each phase's start in seconds of the day, if this tag tells all of them apart."""
    times = _distinct([_earliest(phase, key) for phase in phases])
    return None if times is None else across_midnight(times)


def seconds_from_start(phases: Sequence[Phase]) -> np.ndarray | None:
    """For phases in time order, by the first kind of evidence that agrees with that order."""
    triggers = _distinct([_earliest(phase, "trigger_time") for phase in phases])
    named = _distinct([parse_description(phase.stack.header.description).seconds for phase in phases])
    for times in (clock(phases), None if triggers is None else triggers / 1000, named):
        if times is not None and (np.diff(times) > 0).all():
            return times - times[0]
    return None


def _series_rank(stack: Stack) -> float | None:
    """GE numbers the phases of its series 7 as 700, 701...; Philips numbers all series in hundreds."""
    number = stack.header.number
    if number is not None and number >= 100 and re.search(r"(?i)\bge\b|philips", stack.header.scanner):
        return number / 100
    return number


def is_before(a: Stack, b: Stack) -> bool | None:
    """Whether `a` began before `b`; None if nothing tells."""
    if (times := clock([Phase(a, 0), Phase(b, 0)])) is not None:
        return bool(times[0] < times[1])
    ranks = _distinct([_series_rank(a), _series_rank(b)])
    return None if ranks is None else bool(ranks[0] < ranks[1])


def in_order(stacks: Sequence[Stack]) -> tuple[list[Stack], str | None]:
    """The series of one run, by the first tag that separates them all, and that tag's name."""
    if len(stacks) == 1:
        return list(stacks), "acquisition"
    firsts = [Phase(stack, 0) for stack in stacks]
    keys: dict[str, Callable[[], np.ndarray | None]] = {
        "acquisition time": lambda: clock(firsts),
        "temporal position": lambda: _distinct([_earliest(phase, "temporal_position") for phase in firsts]),
        "trigger time": lambda: _distinct([_earliest(phase, "trigger_time") for phase in firsts]),
        "description": lambda: _distinct([parse_description(stack.header.description).counter for stack in stacks]),
        "content time": lambda: clock(firsts, "content_time"),
        "acquisition number": lambda: _distinct([_earliest(phase, "acquisition_number") for phase in firsts]),
        "series number": lambda: _distinct([_series_rank(stack) for stack in stacks]),
    }
    orders = {name: np.argsort(values).tolist() for name, key in keys.items() if (values := key()) is not None}
    name = next(iter(orders), None)
    # Two mere counters that disagree: one of them has been shuffled, and nothing tells which.
    if name is None or (name == "acquisition number" and orders[name] != orders.get("series number", orders[name])):
        return list(stacks), None
    return [stacks[i] for i in orders[name]], name
