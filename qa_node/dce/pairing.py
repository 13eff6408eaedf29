"""Within one run, find where the contrast agent arrives, and which phase is the first post-contrast one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.descriptions import LATE, description_of
from qa_node.dce.phase_plan import Pairing, ambiguous_phases, late_first_post
from qa_node.dce.runs import find_separate_pre
from qa_node.imaging.ordering import DAY_SECONDS
from qa_node.imaging.series import Stack, StoredPhase, phases_of
from qa_node.taxonomy import Code, Finding, Note

# A run is ultrafast if it has at least this many frames, and they follow each other faster than this.
_MIN_FRAMES = 8
_MAX_FRAME_SECONDS = 25
# Without times, only the number of frames tells. Fewer are enough if the description names an ultrafast sequence.
MIN_FRAMES_WITHOUT_TIMES = 16
_MIN_FRAMES_WITH_NAME = 10
# A conventional first post-contrast phase is centred 60 to 120 s after the injection, which follows a short baseline.
_PEAK_AFTER_INJECTION_SECONDS = 90
_PEAK_AFTER_START_SECONDS = 120
_NO_ORDER = "no time or number puts the series in order"


def pair_run(run: Sequence[Stack], others: Sequence[Stack]) -> Pairing | None:
    """Returns the phases of a run, or None if it has no pre-contrast phase or no post-contrast phase.

    `others` are the study's other T1-weighted stacks, one of which may be the run's pre-contrast phase.
    """
    stacks, order_tag = timeline.in_time_order(run)
    before, after = _split_by_description(stacks)
    if not after:
        phases = phases_of(before)
        if len(phases) <= 2:
            return None
        return Pairing(phases, "", problem=ambiguous_phases(before, "all are called pre-contrast"))
    first_says = description_of(after[0])
    if not before and first_says.timing != "both" and (pre := find_separate_pre(after, others)):
        before = [pre]
    called_post = first_says.timing == "post" or (first_says.with_agent and bool(before))
    if called_post and not before and _is_whole_run(after[0]):
        return replace(_with_peak_frame(_pair_run_called_post(after, order_tag)), run=tuple(after))
    if (called_post and not before) or len(phases_of(before + after)) < 2:
        return None
    if called_post:
        pairing = _pair_by_description(before, after, ordered=order_tag is not None)
    else:
        pairing = _pair_by_order(before, after, order_tag)
    return replace(_with_peak_frame(pairing), run=(*before, *after))


def _is_whole_run(stack: Stack) -> bool:
    """Returns whether a series that is called post-contrast, and has no other as its pre, may hold the whole run.

    Some sites name a run after how long it goes on, as in "dyn_eTHRIVE_8minPost".
    """
    says = description_of(stack)
    return says.dynamic and says.post_number is None and len(stack.volumes) >= 3


def _pair_run_called_post(stacks: list[Stack], order_tag: str | None) -> Pairing:
    """Unless something shows that the first volume is pre-contrast, a series with that phase may be still to come."""
    pairing = _pair_by_order([], stacks, order_tag)
    first = stacks[0]
    is_philips = "philips" in first.header.scanner.lower()  # these scanners keep a whole run in one series
    has_pause = _has_own_pre(phases_of([first]), follows_series_called_pre=False)
    if pairing.injection_known or description_of(first).states_duration or is_philips or has_pause:
        return pairing
    message = f"{first.label} is called post-contrast, and has no separate pre. Its first volume was taken as that."
    return replace(pairing, pair_is_in_doubt=True, notes=(*pairing.notes, Note("missing_phase", message)))


def _split_by_description(stacks: list[Stack]) -> tuple[list[Stack], list[Stack]]:
    """Splits stacks in time order into those that their descriptions put before the injection, and the rest."""
    says = {stack: description_of(stack) for stack in stacks}
    pre = [stack for stack in stacks if says[stack].timing == "pre"]
    post = [stack for stack in stacks if says[stack].timing == "post"]
    unlabelled = [stack for stack in stacks if stack not in pre and stack not in post]
    if not post and not all(says[stack].with_agent for stack in unlabelled):
        # "+C" marks the post-contrast series only if some other series lacks it.
        post = [stack for stack in unlabelled if says[stack].with_agent and says[stack].timing is None]
        unlabelled = [stack for stack in unlabelled if stack not in post]
    if not post:
        return pre, unlabelled
    only_candidate_for_pre = not pre and len(phases_of(unlabelled)) == 1
    if only_candidate_for_pre and _all_numbered(post) and not timeline.acquired_after(unlabelled[0], post[0]):
        return unlabelled, post  # as with GE's "name", "Ph1/name", "Ph2/name"
    early = [stack for stack in unlabelled if stacks.index(stack) < stacks.index(post[0])]
    before = pre if _belong_to_dynamic_run(early, pre, post) else pre + early
    return [stack for stack in stacks if stack in before], [stack for stack in stacks if stack not in before]


def _all_numbered(posts: Sequence[Stack]) -> bool:
    return all(description_of(stack).post_number not in (None, LATE) for stack in posts)


def _belong_to_dynamic_run(early: Sequence[Stack], pre: Sequence[Stack], post: Sequence[Stack]) -> bool:
    """Returns whether `early`, the unlabelled series before the first "post", are more than pre-contrast scans."""
    lowest_number = min(description_of(stack).post_number or 1 for stack in post)
    if _all_numbered(post):
        return bool(pre and early) and lowest_number > 1
    repeats = len(early) > 2 or any(len(stack.volumes) > 1 for stack in early)
    return repeats or bool(pre and early) or (len(early) > 1 and lowest_number == LATE)


def _pair_by_description(before: list[Stack], after: list[Stack], *, ordered: bool) -> Pairing:
    """Pairs a run whose descriptions say "post". `ordered` says whether a tag has put its series in time order."""
    numbers = [description_of(stack).post_number for stack in after]
    if None in numbers:
        after = sorted(after, key=lambda stack: description_of(stack).post_number == LATE)
    else:
        after = sorted(after, key=lambda stack: description_of(stack).post_number or 0)
    first_number = description_of(after[0]).post_number
    # Acquisition times overrule a description. Series numbers only choose between several pre-contrast series.
    pres = [stack for stack in before if not timeline.acquired_after(stack, after[0])]
    pres = [stack for stack in pres if timeline.is_before(stack, after[0])] or pres
    doubt = None
    if not pres:
        doubt = "the series called pre-contrast was acquired after the post-contrast one"
    elif len(pres[-1].volumes) > 2:
        doubt = "the series called pre-contrast is a dynamic run itself"
    elif first_number not in (None, LATE) and numbers.count(first_number) > 1:
        doubt = f"several series are called post-contrast phase {first_number}"
    elif not ordered and (len(pres) > 1 or (first_number is None and len(after) > 1)):
        doubt = _NO_ORDER
    return Pairing(
        [phases_of(pres or before)[-1], *phases_of(after)],
        "the descriptions name the phases",
        injection_known=True,
        notes=(late_first_post(after[0].label),) if first_number == LATE else (),
        problem=ambiguous_phases(before + after, doubt) if doubt else None,
    )


def _pair_by_order(before: list[Stack], after: list[Stack], order_tag: str | None) -> Pairing:
    """Pairs a run whose descriptions do not say "post". `order_tag` names the tag that has put its series in order."""
    phases = phases_of(before)[-1:] + phases_of(after)
    tags = [order_tag] if len(after) > 1 and order_tag else [tag.replace("_", " ") for tag in after[0].ordered_by]
    reason = f"in order of {' and '.join(tags) or 'acquisition'}"
    if order_tag is None:
        return Pairing(phases, reason, problem=ambiguous_phases(before + after, _NO_ORDER))
    if before and timeline.acquired_after(before[-1], after[0]) and len(phases_of(after)) == 1:
        problem = ambiguous_phases(before + after, "the series called pre-contrast was acquired last")
        return Pairing(phases, reason, problem=problem)
    if first_post := _first_post_by_agent_tags(phases):
        reason += "; the contrast agent tags mark the injection"
        return Pairing(phases[first_post - 1 :], reason, injection_known=True)
    if len([stack for stack in after if len(stack.volumes) > 1]) > 1:
        return Pairing(phases, reason, problem=ambiguous_phases(after, "the dynamic run was started more than once"))
    if len(phases[0].stack.volumes) == 1 and _has_own_pre(phases[1:], follows_series_called_pre=bool(before)):
        phases = phases[1:]
    return Pairing(phases, reason, problem=_begins_too_late(*phases[:2]))


def _begins_too_late(pre: StoredPhase, post: StoredPhase) -> Finding | None:
    """Returns a finding if the temporal positions of a series show that its first phase is absent."""
    position = pre.frames[0].timing.temporal_position or 0
    if pre.stack is not post.stack or pre.stack.ordered_by[:1] != ("temporal_position",) or position <= 1:
        return None
    return Finding(
        Code.NO_DCE,
        f"{pre.stack.label} begins at temporal position {position:g}: "
        "its pre-contrast phase is absent. Send the series again, complete.",
    )


def _first_post_by_agent_tags(phases: list[StoredPhase]) -> int | None:
    """Returns the index of the first post-contrast phase, by the injection time or else by the agent's name.

    It is None if these tags are absent, or mark every phase.
    """
    injection_times = {time for phase in phases if (time := phase.frames[0].injection_time) is not None}
    starts = timeline.start_times(phases)
    if len(injection_times) == 1 and starts is not None:
        half_day = DAY_SECONDS / 2
        since_injection = (starts - injection_times.pop() + half_day) % DAY_SECONDS - half_day
        # A phase is post-contrast if the injection came before its middle.
        half_phase = np.abs(np.diff(starts)).min() / 2
        is_post = since_injection > -half_phase
        if is_post[-1] and not is_post[0]:
            return int(is_post.argmax())
    has_agent = [phase.frames[0].has_agent for phase in phases]
    if has_agent == sorted(has_agent) and has_agent[-1] and not has_agent[0]:
        return has_agent.index(True)
    return None


def _has_own_pre(phases: list[StoredPhase], *, follows_series_called_pre: bool) -> bool:
    """Returns whether a run that follows a separate pre-contrast scan begins with a pre-contrast phase of its own.

    It does if its description names a whole run, as "pre/post" does, or if there is a pause for the injection
    after its first phase. `follows_series_called_pre` says whether the description of that separate scan says "pre".
    """
    if len(phases) < 2:
        return False
    if description_of(phases[0].stack).timing == "both" and follows_series_called_pre:
        return True
    seconds = timeline.seconds_from_start(phases)
    if seconds is None or len(seconds) < 3 or not (follows_series_called_pre or phases[0].stack is phases[1].stack):
        return False
    first_interval, *later_intervals = np.diff(seconds)
    # A pause makes the first interval longer than the usual one by more than 10 % plus 10 seconds.
    return bool(first_interval > 1.1 * np.median(later_intervals) + 10)


def _with_peak_frame(pairing: Pairing) -> Pairing:
    """Returns a conventional run unchanged, and an ultrafast run without the frames before its peak.

    The second frame of an ultrafast run shows no enhancement yet, so it cannot serve as the post-contrast phase.
    """
    phases = pairing.phases
    if pairing.problem:
        return pairing
    seconds = timeline.seconds_from_start(phases)
    if len(phases) < _MIN_FRAMES:
        may_have_just_begun = seconds is not None and seconds[1] < _MAX_FRAME_SECONDS
        return replace(pairing, pair_may_change=True) if may_have_just_begun else pairing
    if seconds is None:
        called_ultrafast = description_of(pairing.post.stack).ultrafast
        if len(phases) < (_MIN_FRAMES_WITH_NAME if called_ultrafast else MIN_FRAMES_WITHOUT_TIMES):
            return pairing
        why = f"an ultrafast run of {len(phases)} volumes has no times"
        return replace(pairing, ultrafast=True, problem=ambiguous_phases([phase.stack for phase in phases], why))
    if np.median(np.diff(seconds)) >= _MAX_FRAME_SECONDS:
        return pairing
    delay = _PEAK_AFTER_INJECTION_SECONDS if pairing.injection_known else _PEAK_AFTER_START_SECONDS
    peak = 1 + int(np.abs(seconds[1:] - (seconds[1] + delay)).argmin())
    note = Note(
        "ultrafast_only",
        f"There is only an ultrafast run; {phases[peak].label}, "
        f"{seconds[peak]:.0f} s after the pre-contrast frame, stands for the first post-contrast phase.",
    )
    from_peak = [phases[0], *phases[peak:]]
    return replace(
        pairing,
        phases=from_peak,
        ultrafast=True,
        skips_phases=True,
        pair_may_change=len(from_peak) == 2,
        notes=(*pairing.notes, note),
    )
