"""Number the phases of a run, so that an absent phase leaves a gap."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.descriptions import LATE, description_of
from qa_node.imaging.series import Stack, StoredPhase

_TIME_TOLERANCE = 0.1  # of the time from one phase to the next


class Numbering(NamedTuple):
    """The number of each post-contrast phase. `is_stated` is False if the gaps are inferred from uneven steps."""

    post_numbers: tuple[int, ...]
    is_stated: bool


def number_phases(phases: Sequence[StoredPhase], all_stacks: Sequence[Stack]) -> Numbering:
    """Numbers a run's phases, which begin with the pre-contrast one. `all_stacks` are the whole study's."""
    stated_steps = _steps_by_description(phases) or _steps_by_counter(phases)
    steps = stated_steps or _steps_by_spacing(phases, all_stacks)
    return Numbering(tuple(accumulate(steps)), is_stated=stated_steps is not None)


def consecutive_start(phase: StoredPhase) -> int | None:
    """Returns the phase's lowest instance number, if its slices are numbered one by one; and otherwise None."""
    numbers = {frame.timing.instance_number for frame in phase.frames}
    known = [int(number) for number in numbers if number is not None]
    if len(known) < len(phase.frames) or max(known) - min(known) + 1 != len(known):
        return None
    return min(known)


def _steps_by_description(phases: Sequence[StoredPhase]) -> list[int] | None:
    """Returns the step in number from each phase to the next, by descriptions such as "Ph2/" and "3rd pass"."""
    stated = [description_of(phase.stack).post_number for phase in phases[1:]]
    if set(stated) <= {None, LATE}:
        return None
    steps, number = [], 0
    for post_number in stated:
        step = 1 if post_number is None or post_number == LATE else max(post_number - number, 1)
        steps.append(step)
        number += step
    return steps


def _steps_by_counter(phases: Sequence[StoredPhase]) -> list[int] | None:
    """Returns the steps of the first tag that counts the phases one by one, or None if no tag does."""
    timings = [phase.frames[0].timing for phase in phases]
    positions = [timing.temporal_position for timing in timings]
    if steps := _rising_steps(positions):
        return steps
    if steps := _rising_steps(positions[1:]):  # a pre-contrast series of its own is counted by itself
        return [1, *steps]
    acquisitions = [timing.acquisition_number for timing in timings]
    counters: list[Sequence[float | None]] = [acquisitions, [description_of(each.stack).counter for each in phases]]
    if phases[0].stack is phases[-1].stack:
        starts = [consecutive_start(phase) for phase in phases]
        counters.append([None if start is None else start // phases[0].stack.slices for start in starts])
    for values in counters:
        steps = _rising_steps(values)
        # These may also count something else, such as minutes. A step of 1 shows that they count phases.
        if steps and (1 in steps or (values is acquisitions and len(steps) == 1 and values[0] == 1)):
            return steps
    return None


def _rising_steps(values: Sequence[float | None]) -> list[int] | None:
    known = [value for value in values if value is not None]
    steps = [round(after - before) for before, after in pairwise(known)]
    return steps if len(known) == len(values) and steps and min(steps) >= 1 else None


def _steps_by_spacing(phases: Sequence[StoredPhase], all_stacks: Sequence[Stack]) -> list[int]:
    """Infers the steps from start times. Where the phases are separate series, their numbers must show the gap too.

    Series numbers alone prove nothing: sites often leave out the derived series that lie between the phases.
    """
    seconds = timeline.seconds_from_start(phases)
    if seconds is None:
        return [1] * (len(phases) - 1)
    ratios = np.diff(seconds) / np.diff(seconds).min()
    by_time = [round(ratio) if abs(ratio - round(ratio)) < _TIME_TOLERANCE else 1 for ratio in ratios]
    by_number = _steps_by_series_number(phases, all_stacks)
    if by_number is None:
        return [1, *by_time[1:]]  # the first interval includes the pause for the injection
    if phases[0].stack.header.description == phases[1].stack.header.description:
        by_time[0] = max(by_time[0], int(ratios[0]))  # within one protocol, that pause is shorter than a phase
    return list(map(min, by_time, by_number))


def _steps_by_series_number(phases: Sequence[StoredPhase], all_stacks: Sequence[Stack]) -> list[int] | None:
    """Returns each step between series numbers as a multiple of the usual one; None if phases share a series."""
    numbers = [phase.stack.header.number for phase in phases]
    if not (steps := _rising_steps(numbers)):
        return None
    usual = min(steps[1:] if len(steps) > 2 else steps)
    present = {stack.header.number for stack in all_stacks}
    multiples = []
    for number, step in zip(numbers, steps, strict=False):
        # If the study has a series where the next phase would be, the phase is not what is absent.
        is_gap = step % usual == 0 and (number or 0) + usual not in present
        multiples.append(step // usual if is_gap else 1)
    return multiples
