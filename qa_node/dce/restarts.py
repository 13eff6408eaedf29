"""Recognise a dynamic run that failed, and was repeated later in the same study."""

from collections.abc import Sequence

from qa_node.dce import timeline
from qa_node.dce.descriptions import LATE, description_of
from qa_node.imaging.series import Phase, Stack, phases_of
from qa_node.taxonomy import Note

# It takes at least this long to place a new cannula and start again. Phases of one run follow each other sooner.
_MIN_PAUSE_SECONDS = 600


def follows_after_pause(earlier: Phase, later: Phase) -> bool:
    """Returns whether acquisition times show that `later` began ten minutes or more after `earlier`."""
    times = timeline.start_times([earlier, later])
    if times is None:  # not every volume of a series need have a time
        times = timeline.start_times([Phase(earlier.stack, 0), later])
    return times is not None and bool(times[1] - times[0] >= _MIN_PAUSE_SECONDS)


def split_at_restart(run: Sequence[Stack]) -> tuple[list[Stack], list[Stack]]:
    """Returns the stacks of the failed attempts, if there are any, and those of the last attempt."""
    stacks, _ = timeline.in_time_order(run)
    attempt_start = 0
    for index in range(1, len(stacks)):
        earlier, later = phases_of(stacks[attempt_start:index]), phases_of(stacks[index:])
        if follows_after_pause(earlier[-1], later[0]) and _starts_again(earlier, later):
            attempt_start = index
    return stacks[:attempt_start], stacks[attempt_start:]


def _starts_again(earlier: Sequence[Phase], later: Sequence[Phase]) -> bool:
    """Returns whether the phases after a pause are a new attempt, and not the delayed phases of the same run."""
    first_says = description_of(later[0].stack)
    earlier_say = [description_of(phase.stack) for phase in earlier]
    if all(says.timing == "pre" for says in earlier_say):
        return False  # the pause is the one for the injection
    if first_says.post_number not in (None, LATE):
        return any(says.post_number == first_says.post_number for says in earlier_say)
    if min(len(earlier), len(later)) < 2 or first_says.timing == "post":
        return False
    if first_says.timing == "pre" or (earlier[-1].volume > 0 and len(later[0].stack.volumes) > 1):
        return True
    # What remains are unlabelled series of one volume each.
    first_count, last_count, new_count = (
        phase.frames[0].timing.acquisition_number for phase in (earlier[0], earlier[-1], later[0])
    )
    if first_count != last_count:
        return new_count == first_count
    # Two scans before a longer run may both be pre-contrast.
    return len(later) == len(earlier) or len(later) > len(earlier) > 2


def note_on_repeat(failed: Stack) -> Note:
    """Returns the note that the run which began with `failed` was not used."""
    return Note(
        "repeated_run", f"The dynamic run was repeated. The later run was used, and not that of {failed.label}."
    )
