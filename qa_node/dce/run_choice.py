"""Choose a study's dynamic run, where several runs have a pair of phases."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qa_node.dce import timeline
from qa_node.dce.coverage import on_opposite_sides, side_of
from qa_node.dce.descriptions import LATE, description_of
from qa_node.dce.messages import ambiguous_phases
from qa_node.dce.pairing import pair_run
from qa_node.dce.phase_plan import Pairing
from qa_node.dce.restarts import follows_after_pause, note_on_repeat, split_at_restart
from qa_node.dce.roles import component, is_processed_copy, lacks_distortion_correction
from qa_node.dce.runs import group_into_runs, same_contrast
from qa_node.imaging.series import Phase, Stack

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


def _rank(pairing: Pairing[Phase]) -> _Rank:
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


def choose_runs(candidates: Sequence[Stack]) -> list[Pairing[Phase]]:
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


def _pair_last_attempt(run: Sequence[Stack], others: Sequence[Stack]) -> Pairing[Phase] | None:
    failed, last_attempt = split_at_restart(run)
    if failed and (pairing := pair_run(last_attempt, others)):
        return replace(pairing, failed=tuple(failed), notes=(*pairing.notes, note_on_repeat(failed[0])))
    return pair_run(run, others)


def _best(pairings: Sequence[Pairing[Phase]]) -> Pairing[Phase]:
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


def _repeated_run(earlier: Pairing[Phase], later: Pairing[Phase]) -> Pairing[Phase] | None:
    """Returns `later` with a note if it repeats `earlier` under another name, and otherwise None."""
    if same_contrast(earlier.pre.stack, later.pre.stack) and follows_after_pause(earlier.phases[-1], later.pre):
        failed = (*later.failed, *earlier.failed, *earlier.run)
        return replace(later, failed=failed, notes=(*later.notes, note_on_repeat(earlier.pre.stack)))
    return None


def _spans_injection(pairing: Pairing[Phase]) -> bool:
    return pairing.injection_known or description_of(pairing.pre.stack).timing is not None
