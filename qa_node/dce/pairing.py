"""Within one run, find where the contrast agent arrives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qa_node.dce import timeline
from qa_node.dce.descriptions import LATE
from qa_node.dce.runs import same_voxels, separate_pre, wording
from qa_node.imaging.series import Phase, Stack
from qa_node.taxonomy import Code, Finding, Note

RULE_HINT = "A rule in the settings can name the phases."
MIN_SHARED_FIELD = 0.8
_ULTRAFAST_SECONDS = 25
# A conventional first post-contrast phase is centred 60 to 120 s after the injection, which follows a short baseline.
_PEAK_AFTER_INJECTION_SECONDS = 90
_PEAK_AFTER_START_SECONDS = 120


@dataclass(frozen=True)
class Pairing:
    """`phases` starts with the pre-contrast one. With a `problem` it only lists the candidates.

    `named` means that the headers say outright where the agent arrives; else the earliest phase is taken as pre.
    """

    phases: list[Phase]
    reason: str
    named: bool = False
    ultrafast: bool = False
    notes: tuple[Note, ...] = ()
    problem: Finding | None = None

    @property
    def pre(self) -> Phase:
        return self.phases[0]

    @property
    def post(self) -> Phase:
        return self.phases[1]


def phases_of(stacks: Sequence[Stack]) -> list[Phase]:
    return [Phase(stack, index) for stack in stacks for index in range(len(stack.volumes))]


def ambiguous(stacks: Sequence[Stack], why: str) -> Finding:
    names = "; ".join(stack.label for stack in list(dict.fromkeys(stacks))[:12])
    return Finding(
        Code.AMBIGUOUS_PHASES, f"The phases cannot be told from the headers: {why}. Candidates: {names}. {RULE_HINT}"
    )


def pair_run(run: Sequence[Stack], others: Sequence[Stack]) -> Pairing | None:
    """None if the run has no pre-contrast phase or no post-contrast one. `others` may supply the former."""
    stacks, key = timeline.in_order(run)
    before, after = _split_by_name(stacks)
    if not before and after and wording(after[0]).timing != "both":
        pre = separate_pre(after, others)
        before = [pre] if pre else []
    if not after:
        crowd = phases_of(before)
        return Pairing(crowd, "", problem=ambiguous(before, "all are called pre-contrast")) if len(crowd) > 2 else None
    named_post = wording(after[0]).timing == "post" or (wording(after[0]).with_agent and bool(before))
    if (named_post and not before) or len(phases_of(before + after)) < 2:
        return None
    pairing = _from_names(before, after, ordered=bool(key)) if named_post else _from_order(before, after, key)
    return checked(_at_peak(pairing), before + after)


def _split_by_name(stacks: list[Stack]) -> tuple[list[Stack], list[Stack]]:
    """Those that the descriptions put before the injection, and the rest."""
    said = {stack: wording(stack) for stack in stacks}
    pre = [stack for stack in stacks if said[stack].timing == "pre"]
    post = [stack for stack in stacks if said[stack].timing == "post"]
    plain = [stack for stack in stacks if stack not in pre and stack not in post]
    if not post and not all(said[stack].with_agent for stack in plain):
        post = [stack for stack in plain if said[stack].with_agent and said[stack].timing is None]
        plain = [stack for stack in plain if stack not in post]
    if not post:
        return pre, plain
    counted = all(said[stack].ordinal not in (None, LATE) for stack in post)
    if counted and len(plain) == 1 and not pre and len(plain[0].volumes) == 1 and not _is_later(plain[0], post[0]):
        return plain, post
    # Unmarked series ahead of the first "post" are pre-scans, unless they look like the run itself.
    early = [stack for stack in plain if stacks.index(stack) < stacks.index(post[0])]
    first_named = min(said[stack].ordinal or 1 for stack in post)
    if counted:
        is_the_run = bool(pre and early) and first_named > 1
    else:
        repeats = len(early) > 2 or any(len(stack.volumes) > 1 for stack in early)
        is_the_run = repeats or bool(early and pre) or (len(early) > 1 and first_named == LATE)
    if is_the_run:
        return pre, [stack for stack in stacks if stack not in pre]
    return [s for s in stacks if s in pre or s in early], [s for s in stacks if s not in pre and s not in early]


def _is_later(a: Stack, b: Stack) -> bool:
    """By acquisition times alone: they outrank a description, which series numbers do not."""
    times = timeline.clock([Phase(a, 0), Phase(b, 0)])
    return times is not None and bool(times[0] > times[1])


def _from_names(before: list[Stack], after: list[Stack], *, ordered: bool) -> Pairing:
    numbers = [wording(stack).ordinal for stack in after]
    if None not in numbers:
        after = sorted(after, key=lambda stack: wording(stack).ordinal or 0)
    else:
        after = sorted(after, key=lambda stack: wording(stack).ordinal == LATE)
    first = wording(after[0]).ordinal
    earlier = [stack for stack in before if not _is_later(stack, after[0])]
    earlier = [stack for stack in earlier if timeline.is_before(stack, after[0])] or earlier
    problem = None
    if not earlier:
        problem = ambiguous(before + after, "the series called pre-contrast was acquired after the post-contrast one")
    elif len(earlier[-1].volumes) > 2:
        problem = ambiguous(before + after, "the series called pre-contrast is a dynamic run itself")
    elif first not in (None, LATE) and numbers.count(first) > 1:
        problem = ambiguous(before + after, f"several series are called post-contrast phase {first}")
    elif not ordered and (len(earlier) > 1 or (first is None and len(after) > 1)):
        problem = ambiguous(before + after, "no time or number puts the series in order")
    notes = (late_note(after[0].label),) if first and first > 1 else ()
    phases = [phases_of(earlier or before)[-1], *phases_of(after)]
    return Pairing(phases, "the descriptions name the phases", named=True, notes=notes, problem=problem)


def late_note(label: str) -> Note:
    return Note(
        "late_first_post", f"The first post-contrast phase is absent or has no pre; a later one was used: {label}."
    )


def _from_order(before: list[Stack], after: list[Stack], key: str | None) -> Pairing:
    stacks = before + after
    phases = phases_of(before)[-1:] + phases_of(after)
    tags = [key] if len(after) > 1 and key else [name.replace("_", " ") for name in after[0].ordered_by]
    reason = f"in order of {' and '.join(tags) or 'acquisition'}"
    if key is None:
        return Pairing(phases, reason, problem=ambiguous(stacks, "no time or number puts the series in order"))
    if any(_is_later(stack, after[0]) for stack in before[-1:]) and len(phases_of(after)) == 1:
        return Pairing(phases, reason, problem=ambiguous(stacks, "the series called pre-contrast was acquired last"))
    if start := _first_with_agent(phases):
        return Pairing(phases[start - 1 :], f"{reason}; the contrast agent tags mark the injection", named=True)
    if sum(len(stack.volumes) > 1 for stack in after) > 1:
        return Pairing(phases, reason, problem=ambiguous(after, "the dynamic run was started more than once"))
    if len(phases[0].stack.volumes) == 1 and _has_own_pre(phases[1:], after_named_pre=bool(before)):
        phases = phases[1:]
    positions = [phase.frames[0].timing.temporal_position or 0 for phase in phases[:2]]
    if phases[0].stack is phases[1].stack and phases[0].stack.ordered_by[:1] == ("temporal_position",):
        if positions[0] > 1:
            problem = Finding(
                Code.NO_DCE,
                f"{phases[0].stack.label} begins at temporal position {positions[0]:g}: "
                "its pre-contrast phase is absent. Send the series again, complete.",
            )
            return Pairing(phases, reason, problem=problem)
        if positions[1] - positions[0] > 1:
            return Pairing(phases, reason, notes=(late_note(phases[1].label),))
    return Pairing(phases, reason)


def _first_with_agent(phases: list[Phase]) -> int:
    """The index of the first post-contrast phase by the agent's tags; 0 if they are absent or on every series."""
    injections = {phase.frames[0].injection_time for phase in phases} - {None}
    times = timeline.clock(phases)
    if len(injections) == 1 and times is not None:
        since = (times - (injections.pop() or 0) + 43200) % 86400 - 43200
        given = since > -np.abs(np.diff(times)).min() / 2
        if given[-1] and not given[0]:
            return int(given.argmax())
    marked = [phase.frames[0].has_agent for phase in phases]
    return marked.index(True) if True in marked and marked == sorted(marked) else 0


def _has_own_pre(phases: list[Phase], *, after_named_pre: bool) -> bool:
    """Whether a run that follows a separate pre-scan begins with a pre-contrast phase of its own."""
    if len(phases) < 2:
        return False
    if wording(phases[0].stack).timing == "both" and after_named_pre:
        return True
    times = timeline.seconds_from_start(phases)
    if times is None or len(times) < 3 or not (after_named_pre or phases[0].stack is phases[1].stack):
        return False
    gaps = np.diff(times)
    return bool(gaps[0] > 1.1 * np.median(gaps[1:]) + 10)  # the pause for the injection


def _at_peak(pairing: Pairing) -> Pairing:
    """In an ultrafast run the next frame is not yet enhanced: take the one that a conventional run would show."""
    phases = pairing.phases
    if pairing.problem or len(phases) < 8:
        return pairing
    times = timeline.seconds_from_start(phases)
    if times is None:
        if len(phases) < (10 if wording(pairing.post.stack).fast else 16):
            return pairing
        problem = ambiguous(
            [phase.stack for phase in phases], f"an ultrafast run of {len(phases)} volumes has no times"
        )
        return replace(pairing, ultrafast=True, problem=problem)
    if np.median(np.diff(times)) >= _ULTRAFAST_SECONDS:
        return pairing
    wait = _PEAK_AFTER_INJECTION_SECONDS if pairing.named else _PEAK_AFTER_START_SECONDS
    index = 1 + int(np.abs(times[1:] - times[1] - wait).argmin())
    note = Note(
        "ultrafast_only",
        f"There is only an ultrafast run; {phases[index].label}, "
        f"{times[index]:.0f} s after the pre-contrast frame, stands for the first post-contrast phase.",
    )
    return replace(pairing, phases=[phases[0], *phases[index:]], ultrafast=True, notes=(*pairing.notes, note))


def checked(pairing: Pairing, stacks: Sequence[Stack]) -> Pairing:
    """With the first reason why the run is not whole, or its pair cannot be subtracted."""
    used = [stack for stack in stacks if any(phase.stack is stack for phase in pairing.phases)]
    problem = (
        next((stack.problem for stack in used if stack.problem), None) or pairing.problem or _misfit(pairing, used)
    )
    return replace(pairing, problem=problem)


def _misfit(pairing: Pairing, stacks: Sequence[Stack]) -> Finding | None:
    pre, post = pairing.pre.stack, pairing.post.stack
    for stack in stacks:
        short, full = sorted((pre, stack), key=lambda stack: stack.slices)
        if short.slices < full.slices and same_voxels(short, full):
            start = full.grid.to_index(short.grid.affine[:3, 3])
            if np.allclose(start, np.round(start), atol=0.05) and short.grid.share_inside(full.grid) == 1:
                return Finding(
                    Code.MISSING_SLICES,
                    f"{short.label} has {short.slices} slices, and {full.label} has {full.slices} on the same grid; "
                    f"it runs from file {short.volumes[0][0].source.name} to {short.volumes[0][-1].source.name}. "
                    "Send the series again, complete.",
                )
    if (shared := pre.grid.share_inside(post.grid)) < MIN_SHARED_FIELD:
        return apart(pre.label, post.label, shared)
    return None


def apart(pre: str, post: str, shared: float) -> Finding:
    return Finding(
        Code.GEOMETRY_MISMATCH,
        f"{post} covers only {shared:.0%} of {pre}, so they cannot be subtracted. "
        "Check that the table and the field of view stayed in place.",
    )
