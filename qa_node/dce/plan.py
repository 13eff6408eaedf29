"""Choose a DICOM study's pre-contrast and first post-contrast phase, from its headers alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from qa_node.dce import runs, timeline
from qa_node.dce.coverage import side_of
from qa_node.dce.descriptions import LATE
from qa_node.dce.pairing import Pairing, ambiguous, apart, late_note, pair_run
from qa_node.dce.roles import (
    Role,
    SeriesClassification,
    classify_series,
    classify_stack,
    component,
    is_copy,
    names_breast,
)
from qa_node.dce.rules import pair_by_rule
from qa_node.dce.runs import wording
from qa_node.imaging.series import Phase, Series, Stack, label
from qa_node.imaging.study import DicomStudy
from qa_node.settings import Rule
from qa_node.taxonomy import Code, Finding, Note

_COMPONENT_RANK = {"water": 3, "magnitude": 2, "in-phase": 1, "opposed-phase": 0}


@dataclass(frozen=True)
class PhasePlan:
    """Exactly one of `pairings`, `subtraction` and `problem` is set. Two pairings are one for each breast."""

    series: list[Series]
    pairings: tuple[Pairing, ...] = ()
    subtraction: Phase | None = None
    problem: Finding | None = None
    notes: tuple[Note, ...] = ()

    @property
    def lacks_pair(self) -> bool:
        """Whether the rest of the dynamic run may be still to come."""
        return self.problem is not None and self.problem.code is Code.NO_DCE

    @property
    def names_breast(self) -> bool:
        return any(names_breast(series) for series in self.series if series.header.modality == "MR")

    @property
    def may_be_breast_mr(self) -> bool:
        """It has a dynamic run, and its headers name no other part of the body."""
        return self.problem is None and all(
            series.header.body_part in ("", "CHEST", "THORAX") for series in self.series
        )

    @property
    def used(self) -> list[Phase]:
        return [self.subtraction] if self.subtraction else [phase for p in self.pairings for phase in p.phases[:2]]

    def phases_json(self) -> dict[str, Any] | None:
        def place(phase: Phase) -> dict[str, Any]:
            return {"series_number": phase.stack.header.number, "index": phase.volume}

        pairs = [{"pre": place(pairing.pre), "post": place(pairing.post)} for pairing in self.pairings]
        return None if not pairs else pairs[0] if len(pairs) == 1 else pairs[0] | {"other_side": pairs[1]}

    def account(self, series: Series) -> SeriesClassification:
        """A series' role and why; where it holds several kinds of image, each is mentioned."""
        if whole := classify_series(series):
            return whole
        accounts = sorted(map(self._account, series.stacks), key=lambda account: list(Role).index(account.role))
        return SeriesClassification(
            accounts[0].role, "; also ".join(dict.fromkeys(account.reason for account in accounts))
        )

    def _account(self, stack: Stack) -> SeriesClassification:
        for pairing in self.pairings:
            pre, post = pairing.pre, pairing.post
            if pre.stack is stack and post.stack is stack:
                return SeriesClassification(
                    Role.DYNAMIC,
                    f"volume {pre.volume} is pre-contrast and volume {post.volume} the first post: {pairing.reason}",
                )
            if pre.stack is stack:
                return SeriesClassification(Role.PRE, f"the pre-contrast phase: {pairing.reason}")
            if post.stack is stack:
                return SeriesClassification(Role.POST, f"the first post-contrast phase: {pairing.reason}")
            if any(phase.stack is stack for phase in pairing.phases):
                return SeriesClassification(Role.LATER_POST, f"a later phase of the same run: {pairing.reason}")
        if self.subtraction and self.subtraction.stack is stack:
            return SeriesClassification(
                Role.SUBTRACTION, "the scanner's subtraction, assessed since there is no pair of phases"
            )
        return classify_stack(stack)


def plan_study(study: DicomStudy, rules: Sequence[Rule] = ()) -> PhasePlan:
    plan = PhasePlan(study.series, notes=_set_aside(study.series))
    if problem := study.problem():
        return replace(plan, problem=problem)
    stacks = [stack for series in study.series if not classify_series(series) for stack in series.stacks]
    roles = {stack: classify_stack(stack).role for stack in stacks}
    candidates = [stack for stack in stacks if roles[stack] is Role.T1]
    if any(stack.header.description for stack in candidates):
        # Where the scanner names its series, a nameless one was made at a workstation.
        candidates = [s for s in candidates if s.header.description or "ORIGINAL" in s.protocol.image_type]
    by_rule = pair_by_rule(rules, study.sender, candidates, stacks)
    if pairings := [by_rule] if by_rule else _choose(candidates):
        if problem := next((pairing.problem for pairing in pairings if pairing.problem), None):
            return replace(plan, problem=problem)
        notes = tuple(note for pairing in pairings for note in pairing.notes)
        if not by_rule and not notes and _follows_another_post(pairings, candidates):
            notes = (late_note(pairings[0].post.label),)
        return replace(plan, pairings=tuple(pairings), notes=plan.notes + notes)
    if problem := next((stack.problem for stack in candidates if stack.problem), None) or _out_of_place(candidates):
        return replace(plan, problem=problem)
    if subtractions := [stack for stack in stacks if roles[stack] is Role.SUBTRACTION and stack.slices >= 8]:
        first = timeline.in_order(subtractions)[0][0]
        note = Note(
            "scanner_subtraction", f"There is no pair of phases; the scanner's subtraction was assessed: {first.label}."
        )
        return (
            replace(plan, problem=first.problem)
            if first.problem
            else replace(plan, subtraction=Phase(first, 0), notes=(*plan.notes, note))
        )
    return replace(plan, problem=_nothing_to_subtract(study.series, candidates))


def _set_aside(all_series: Sequence[Series]) -> tuple[Note, ...]:
    return tuple(
        Note(
            "object_set_aside",
            f"{label(series.header)}: {len(loose)} of its files have no position in the patient and were set "
            f"aside, first {loose[0].source.name}.",
        )
        for series in all_series
        if series.stacks and (loose := [instance for instance in series.instances if not instance.frames])
    )


def _rank(pairing: Pairing) -> tuple[float, ...]:
    """How well a run fits "the study's dynamic acquisition, as it was scanned"."""
    stack = pairing.phases[-1].stack if pairing.problem else pairing.post.stack
    said = wording(stack)
    called_dynamic = said.dynamic or said.ordinal not in (None, LATE) or said.timing == "both"
    repeats = len(pairing.phases) > 2
    return (
        not pairing.ultrafast,
        called_dynamic or repeats or pairing.named,
        not is_copy(stack),
        called_dynamic or (repeats and pairing.named),
        repeats,
        _COMPONENT_RANK[component(stack)],
        "orig" in said.stem,  # GE's name for the unfiltered twin of a series
    )


def _choose(candidates: Sequence[Stack]) -> list[Pairing]:
    """The best run and, if it covers one breast, the best of the other side."""
    pairings = [
        pairing
        for run in runs.group_into_runs(candidates)
        if (pairing := pair_run(run, [stack for stack in candidates if stack not in run]))
    ]
    if not pairings:
        return []
    best = _best(pairings)
    side = side_of(best.pre.stack.grid)
    opposite = [
        p
        for p in pairings
        if side and side_of(p.pre.stack.grid) not in (None, side) and _rank(p)[:3] >= _rank(best)[:3]
    ]
    return sorted([best, _best(opposite)], key=lambda p: -p.pre.stack.grid.centre_mm[0]) if opposite else [best]


def _best(pairings: Sequence[Pairing]) -> Pairing:
    top = max(map(_rank, pairings))
    best, *rivals = (pairing for pairing in pairings if _rank(pairing) == top)
    for rival in rivals:
        ours, theirs = best.phases[:2][-1].stack, rival.phases[:2][-1].stack
        if {side_of(ours.grid), side_of(theirs.grid)} == {"left", "right"}:
            continue
        if ours.header.uid == theirs.header.uid:  # two echoes of one acquisition; stacks come shortest echo first
            continue
        # There is one injection, so of two runs that both span it, the first post-contrast phase is the earlier.
        both_span = all(p.named or wording(p.pre.stack).timing for p in (best, rival)) or best.pre == rival.pre
        order = timeline.is_before(theirs, ours)
        if not both_span or order is None:
            stacks = [phase.stack for pairing in (best, rival) for phase in pairing.phases[:2]]
            return replace(best, problem=ambiguous(stacks, "there is more than one dynamic run"))
        best = rival if order else best
    return best


def _follows_another_post(pairings: Sequence[Pairing], candidates: Sequence[Stack]) -> bool:
    """As when the dynamic run is sagittal and cannot be paired, and the chosen axial pair was scanned around it."""
    used = {phase.stack for pairing in pairings for phase in pairing.phases}
    posts = [
        stack for stack in candidates if stack not in used and wording(stack).timing == "post" and not is_copy(stack)
    ]
    return any(
        all(timeline.is_before(p.pre.stack, stack) and timeline.is_before(stack, p.post.stack) for p in pairings)
        for stack in posts
    )


def _out_of_place(candidates: Sequence[Stack]) -> Finding | None:
    """Two phases of one sequence that miss each other, other than one on each breast."""
    for a, b in combinations(candidates, 2):
        timings = {wording(a).timing, wording(b).timing}
        if (
            wording(a).stem == wording(b).stem
            and timings not in ({"pre"}, {"post"})
            and runs.same_contrast(a, b)
            and (a.grid.size == b.grid.size or timings == {"pre", "post"})
            and not runs.overlap(a, b)
            and {side_of(a.grid), side_of(b.grid)} != {"left", "right"}
        ):
            return apart(a.label, b.label, a.grid.share_inside(b.grid))
    return None


def _nothing_to_subtract(all_series: Sequence[Series], candidates: Sequence[Stack]) -> Finding:
    accounts = [(series, classify_series(series)) for series in all_series]
    foreign = sorted(
        {series.header.modality for series, account in accounts if account and account.role is Role.OTHER_MODALITY}
    )
    if foreign and all(account for _, account in accounts):
        return Finding(
            Code.WRONG_MODALITY,
            f"The study holds {' and '.join(foreign)} images and no MR. Send the patient's breast MR study.",
        )
    for series in all_series:
        if (
            series.header.modality == "MR"
            and not series.stacks
            and len(series.instances) >= 16
            and series.instances[0].has_pixels
        ):
            return Finding(
                Code.GEOMETRY_MISMATCH,
                f"{label(series.header)} has no valid position, orientation or pixel spacing (see file "
                f"{series.instances[0].source.name}). Export it again with these attributes kept.",
            )
    found = "; ".join(stack.label for stack in candidates[:8]) or "none"
    return Finding(
        Code.NO_DCE,
        f"The study has no pre-contrast and post-contrast pair of one sequence. Possible T1-weighted volumes: {found}. "
        "Send the whole dynamic run, or name its phases with a rule in the settings.",
    )
