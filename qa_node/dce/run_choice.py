"""Choose a study's dynamic run, where several runs have a pair of phases, or a run failed and was repeated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qa_node.dce import timeline
from qa_node.dce.coverage import on_opposite_sides, side_of
from qa_node.dce.descriptions import LATE, description_of
from qa_node.dce.pairing import pair_run
from qa_node.dce.phase_plan import Pairing, ambiguous_phases
from qa_node.dce.roles import component, is_processed_copy, lacks_distortion_correction
from qa_node.dce.runs import group_into_runs, same_contrast
from qa_node.imaging.series import Stack, StoredPhase, phases_of
from qa_node.taxonomy import Note

# It takes at least this long to place a new cannula and start again. Phases of one run follow each other sooner.
_MIN_PAUSE_SECONDS = 600
_COMPONENT_PREFERENCE = {"water": 3, "magnitude": 2, "in-phase": 1, "opposed-phase": 0}


class _Rank(NamedTuple):
    """How well a run fits "the dynamic acquisition, as it was scanned". Higher is better; earlier fields count more."""

    conventional: bool
    may_be_dynamic: bool
    original: bool
    surely_dynamic: bool
    has_later_phases: bool
    component: int
    distortion_corrected: bool
    unfiltered: bool

    @property
    def kind(self) -> tuple[bool, bool, bool]:
        """The fields in which the run of the other breast must be at least as good."""
        return self.conventional, self.may_be_dynamic, self.original


def _rank(pairing: Pairing) -> _Rank:
    stack = pairing.phases[-1].stack if pairing.problem else pairing.post.stack
    says = description_of(stack)
    called_dynamic = says.dynamic or says.post_number not in (None, LATE) or says.timing == "both"
    has_later_phases = len(pairing.phases) > 2
    return _Rank(
        conventional=not pairing.ultrafast,
        may_be_dynamic=called_dynamic or has_later_phases or pairing.injection_known,
        original=not is_processed_copy(stack),
        surely_dynamic=called_dynamic or (has_later_phases and pairing.injection_known),
        has_later_phases=has_later_phases,
        component=_COMPONENT_PREFERENCE[component(stack)],
        distortion_corrected=not lacks_distortion_correction(stack),
        unfiltered="orig" in says.stem,  # GE's name for the unfiltered copy of a series
    )


def choose_runs(candidates: Sequence[Stack]) -> list[Pairing]:
    """Returns the best run among the T1-weighted `candidates`, or nothing if no run has a pair of phases.

    If that run covers one breast, the best run of the other breast is returned too, and the left one comes first.
    """
    pairings = []
    for run in group_into_runs(candidates):
        if pairing := _pair_last_attempt(run, [stack for stack in candidates if stack not in run]):
            pairings.append(pairing)
    if not pairings:
        return []
    best = _best(pairings)
    other_side = [
        pairing
        for pairing in pairings
        if on_opposite_sides(best.pre.stack.grid, pairing.pre.stack.grid) and _rank(pairing).kind >= _rank(best).kind
    ]
    if not other_side:
        return [best]
    return sorted([best, _best(other_side)], key=lambda pairing: side_of(pairing.pre.stack.grid) == "right")


def _pair_last_attempt(run: Sequence[Stack], others: Sequence[Stack]) -> Pairing | None:
    failed, last_attempt = _split_at_restart(run)
    if failed and (pairing := pair_run(last_attempt, others)):
        return _as_repeat_of(pairing, failed, failed[0])
    return pair_run(run, others)


def _follows_after_pause(earlier: StoredPhase, later: StoredPhase) -> bool:
    """Returns whether acquisition times show that `later` began ten minutes or more after `earlier`."""
    times = timeline.start_times([earlier, later])
    if times is None:  # not every volume of a series need have a time
        times = timeline.start_times([StoredPhase(earlier.stack, 0), later])
    return times is not None and bool(times[1] - times[0] >= _MIN_PAUSE_SECONDS)


def _split_at_restart(run: Sequence[Stack]) -> tuple[list[Stack], list[Stack]]:
    """Returns the stacks of the failed attempts, if there are any, and those of the last attempt."""
    stacks, _ = timeline.in_time_order(run)
    attempt_start = 0
    for index in range(1, len(stacks)):
        earlier, later = phases_of(stacks[attempt_start:index]), phases_of(stacks[index:])
        if _follows_after_pause(earlier[-1], later[0]) and _starts_again(earlier, later):
            attempt_start = index
    return stacks[:attempt_start], stacks[attempt_start:]


def _starts_again(earlier: Sequence[StoredPhase], later: Sequence[StoredPhase]) -> bool:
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


def _as_repeat_of(pairing: Pairing, failed: Sequence[Stack], first: Stack) -> Pairing:
    message = f"The dynamic run was repeated. The later run was used, and not that of {first.label}."
    return replace(pairing, failed=(*pairing.failed, *failed), notes=(*pairing.notes, Note("repeated_run", message)))


def _best(pairings: Sequence[Pairing]) -> Pairing:
    """Returns the run of the highest rank. It has a problem if nothing decides between two such runs."""
    top_rank = max(map(_rank, pairings))
    best, *rivals = (pairing for pairing in pairings if _rank(pairing) == top_rank)
    for rival in rivals:
        best_post, rival_post = best.post.stack, rival.post.stack
        if on_opposite_sides(best_post.grid, rival_post.grid):
            continue
        if best_post.header.uid == rival_post.header.uid:
            continue  # two echoes of one acquisition, of which `best` has the shorter
        if repeat := _repeated_run(best, rival) or _repeated_run(rival, best):
            best = repeat
            continue
        # There is one injection. If both runs span it, the earlier post-contrast phase is the first.
        both_span_injection = best.pre == rival.pre or (_spans_injection(best) and _spans_injection(rival))
        rival_is_earlier = timeline.is_before(rival_post, best_post)
        if not both_span_injection or rival_is_earlier is None:
            stacks = [best.pre.stack, best_post, rival.pre.stack, rival_post]
            return replace(best, problem=ambiguous_phases(stacks, "there is more than one dynamic run"))
        if rival_is_earlier:
            best = rival
    return best


def _repeated_run(earlier: Pairing, later: Pairing) -> Pairing | None:
    """Returns `later` with a note if it repeats `earlier` under another name, and otherwise None."""
    if same_contrast(earlier.pre.stack, later.pre.stack) and _follows_after_pause(earlier.phases[-1], later.pre):
        return _as_repeat_of(later, (*earlier.failed, *earlier.run), earlier.pre.stack)
    return None


def _spans_injection(pairing: Pairing) -> bool:
    return pairing.injection_known or description_of(pairing.pre.stack).timing is not None
