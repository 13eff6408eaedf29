"""Check that a run's pair of phases is whole, number its phases, and note what else is absent from the run."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from qa_node.dce import runs, timeline
from qa_node.dce.coverage import coverage_problem, missing_slices
from qa_node.dce.descriptions import LATE, description_of
from qa_node.dce.phase_plan import Pairing, notes_on_absent_phases
from qa_node.dce.roles import Role, classify_stack, component
from qa_node.imaging.series import Stack, StoredPhase
from qa_node.taxonomy import Code, Finding, Note

_MAX_DISCARDED_SLICES = 8  # a scanner discards up to four slices at each end of a 3D slab, but may count them
_TIME_TOLERANCE = 0.1  # of the time from one phase to the next
_SEND_AGAIN = "Send the series again, complete."


def check_completeness(pairing: Pairing, all_stacks: Sequence[Stack]) -> Pairing:
    """Returns the run with a problem if its pair cannot be used; or else numbered, and with notes on what is absent.

    A later phase that is not whole is left out. `all_stacks` are the whole study's.
    """
    if pairing.problem:
        damage = next((phase.stack.problem for phase in pairing.phases if phase.stack.problem), None)
        return replace(pairing, problem=damage or pairing.problem)
    if problem := _pair_problem(pairing, all_stacks):
        return replace(pairing, problem=problem)
    pre, post, *later = pairing.phases
    # The phases are numbered so that an absent one leaves a gap. If no header states that, uneven steps may show it.
    stated_steps = _steps_by_description(pairing.phases) or _steps_by_counter(pairing.phases)
    numbers = tuple(accumulate(stated_steps or _steps_by_spacing(pairing.phases, all_stacks)))
    is_stated = stated_steps is not None
    if pairing.skips_phases:  # the frames before an ultrafast run's peak, and those that a rule skips, are not absent
        numbers = tuple(number - numbers[0] + 1 for number in numbers)
    gap_notes = notes_on_absent_phases(numbers, post.label)
    partial = [phase for phase in later if phase.problem or missing_slices(phase.stack.grid, pre.stack.grid)]
    pair_doubts = [_fewer_slices_than_stated(pre, post, all_stacks), _starts_at_second_phase(pairing, all_stacks)]
    later_doubts = [_left_out(partial), _fewer_phases_than_stated(pairing)]
    lacks_first_post = is_stated and numbers[0] > 1
    pair_is_in_doubt = pairing.pair_is_in_doubt or any(pair_doubts) or lacks_first_post
    kept = {number: phase for number, phase in zip(numbers, [post, *later], strict=True) if phase not in partial}
    return replace(
        pairing,
        phases=[pre, *kept.values()],
        post_numbers=tuple(kept),
        pair_is_in_doubt=pair_is_in_doubt,
        is_incomplete=pair_is_in_doubt or any(later_doubts) or (is_stated and bool(gap_notes)),
        notes=(*pairing.notes, *gap_notes, *filter(None, pair_doubts + later_doubts)),
    )


def _pair_problem(pairing: Pairing, all_stacks: Sequence[Stack]) -> Finding | None:
    pre, post = pairing.pre, pairing.post
    problem = pre.problem or post.problem or coverage_problem(pre.stack.grid, post.stack.grid, pre.label, post.label)
    return problem or _shorter_than_rest_of_run(pairing, all_stacks) or _holes_in_instance_numbers(pre.stack)


def _shorter_than_rest_of_run(pairing: Pairing, all_stacks: Sequence[Stack]) -> Finding | None:
    """Both phases of the pair lack slices if a later phase, or the scanner's subtraction, has more on their grid."""
    pre, later = pairing.pre.stack, {phase.stack for phase in pairing.phases[2:]}
    for stack in all_stacks:
        if stack.slices <= pre.slices or not missing_slices(pre.grid, stack.grid):
            continue
        if stack in later or classify_stack(stack).role is Role.SUBTRACTION:
            message = f"{pre.label} has {pre.slices} slices, and {stack.label} has {stack.slices} on the same grid."
            return Finding(Code.MISSING_SLICES, f"{message} {_SEND_AGAIN}")
    return None


def _images_per_volume(stack: Stack) -> int | None:
    """Returns the step in instance number from the first volume to the second, if each is numbered slice by slice."""
    if len(stack.volumes) < 2:
        return None
    first, second = _consecutive_start(StoredPhase(stack, 0)), _consecutive_start(StoredPhase(stack, 1))
    return None if first is None or second is None else second - first


def _holes_in_instance_numbers(stack: Stack) -> Finding | None:
    """Finds slices that are absent from the same end of every volume, as after an aborted transfer.

    A step that is a multiple of the slices proves nothing: other components or echoes may have those numbers.
    """
    step = _images_per_volume(stack)
    if step is None or step < stack.slices or step % stack.slices == 0 or stack.is_slab:
        return None
    message = f"{stack.label} has {stack.slices} slices in each volume, but its instance numbers count {step}."
    return Finding(Code.MISSING_SLICES, f"{message} {_SEND_AGAIN}")


def _fewer_slices_than_stated(pre: StoredPhase, post: StoredPhase, all_stacks: Sequence[Stack]) -> Note | None:
    """Returns a note if headers suggest that the pair lacks slices. Scanners differ in these tags, so it may err."""
    stack, counts = pre.stack, pre.frames[0].counts
    if stack.is_slab:
        return None
    # Images in Acquisition may count one volume, or all of them.
    images = counts.images if counts.images and counts.images % stack.slices else None
    expected = counts.slices or images or 0
    is_alone_in_series = [other.header for other in all_stacks].count(stack.header) == 1
    if is_alone_in_series and component(stack) == "magnitude" and _has_regular_volume_steps(stack):
        expected = max(expected, _images_per_volume(stack) or 0)
    start = _consecutive_start(pre)
    if start and start == _consecutive_start(post) and stack is not post.stack:
        expected = max(expected, stack.slices + (start - 1) % stack.slices)  # both lack their first slices
    if expected <= stack.slices + _MAX_DISCARDED_SLICES:
        return None
    message = f"{stack.label} has {stack.slices} slices, and its headers count {expected}. Slices may be absent."
    return Note("incomplete_run", message)


def _has_regular_volume_steps(stack: Stack) -> bool:
    """Returns whether the third volume's instance numbers follow the second's as those follow the first's."""
    starts = [_consecutive_start(StoredPhase(stack, index)) for index in range(min(len(stack.volumes), 3))]
    known = [start for start in starts if start is not None]
    return len(known) == 3 and known[2] - known[1] == known[1] - known[0]


def _starts_at_second_phase(pairing: Pairing, all_stacks: Sequence[Stack]) -> Note | None:
    """Returns a note if the phase that was taken as pre-contrast is counted as the second of its run."""
    pre, post = (phase.frames[0].timing for phase in (pairing.pre, pairing.post))
    counts = [(pre.temporal_position, post.temporal_position), (pre.acquisition_number, post.acquisition_number)]
    if pairing.injection_known or (2, 3) not in counts or (1, 2) in counts:
        return None
    first = pairing.pre.stack
    if any(runs.same_name(stack, first) and timeline.is_before(stack, first) for stack in all_stacks):
        return None
    message = f"{pairing.pre.label} is counted as the second phase of its run. The pre-contrast phase may be absent."
    return Note("missing_phase", message)


def _left_out(partial: Sequence[StoredPhase]) -> Note | None:
    if not partial:
        return None
    labels = "; ".join(dict.fromkeys(phase.label for phase in partial))
    return Note("incomplete_run", f"These later phases are not whole, and were left out: {labels}.")


def _fewer_phases_than_stated(pairing: Pairing) -> Note | None:
    """Only a series of several volumes is judged: sites often send just the first of a run's separate series."""
    last = pairing.phases[-1]
    stated, volumes = last.frames[0].counts.temporal_positions, len(last.stack.volumes)
    if not stated or volumes == 1:
        return None
    if last.stack is not pairing.pre.stack:
        volumes += 1  # the count may include the pre-contrast series
    reached = max(volumes, int(last.frames[0].timing.temporal_position or 0))
    if reached >= stated:
        return None
    return Note("missing_phase", f"{last.stack.label} ends after {reached} of its {stated} phases.")


def _consecutive_start(phase: StoredPhase) -> int | None:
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
        starts = [_consecutive_start(phase) for phase in phases]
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
