"""From verdicts and the reviewers' decisions to the studies and breasts that `export` and `fit` use."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from qa_node.dataset.fates import Opinion, Standing, _copies_of_rejected
from qa_node.results import Verdict
from qa_node.review.decision_log import Histories
from qa_node.review.decisions import ACCEPT, REJECT
from qa_node.review.standing import review_of, standing_of
from qa_node.taxonomy import Code

DISPUTED, LAPSED, UNDECIDED = Opinion.DISPUTED, Opinion.LAPSED, Opinion.UNDECIDED
Study = Mapping[str, Any]  # as in results.json

_OTHER_STUDY = re.compile(r"(?: of)? [ks][0-9a-f]{15}\w*$")
_REASONS = {DISPUTED: "reviewers disagree", LAPSED: "changed since its review", REJECT: "rejected"}
# Faults that can spoil one breast and leave the other sound. Any other fault has a cause that reaches both, even where
# only one breast is past the limit.
_LOCAL_FAULTS = {
    *(Code.IMPLANT, Code.MASTECTOMY, Code.METAL_ARTEFACT, Code.MISREGISTRATION, Code.FAT_SUPPRESSION_FAILURE),
    *(Code.SIGNAL_LOSS, Code.WRAP_AROUND, Code.WRONG_CROP, Code.UNEXPLAINED),
}


class ExportDecision(NamedTuple):
    """Whether a study is kept, and why."""

    kept: bool
    reason: str
    sides: tuple[str, ...] | None = None  # the breasts that are kept, or None if that is the whole study
    accepted: bool = False  # a reviewer has accepted all that is kept
    note: str = ""
    reviewer: str = ""
    decided_at: str = ""

    @property
    def cause(self) -> str:
        """The reason, without the id of another study."""
        return _OTHER_STUDY.sub("", self.reason)


def export_decisions(
    studies: Sequence[Study],
    duplicates: Sequence[Sequence[str]],
    leaks: Sequence[Mapping[str, Any]],
    histories: Histories,
    *,
    reviewed_only: bool = False,
    one_copy: bool = True,
    by_breast: bool = False,
    annotated: Sequence[Container[str]] = (),
) -> dict[str, ExportDecision]:
    """What to do with each study, by its id. `studies`, `duplicates` and `leaks` are as in results.json.

    With `one_copy`, only one of several duplicates is kept even if no reviewer has chosen among them.
    With `by_breast`, a sound breast is kept although its study is flagged. A study that has `repairs` was repaired.
    `annotated` has the ids of the studies with masks, and those with labels. Such a copy is preferred.
    Each step below can only leave more out. docs/review.md states the rules for users.
    """
    stands = {study["id"]: standing_of(study, histories.get(study["id"], ())) for study in studies}
    found = {study["id"]: _by_itself(study, stands[study["id"]].breasts, reviewed_only, by_breast) for study in studies}
    repaired = {study["id"] for study in studies if study.get("repairs")}
    copies = {name: each.copy for name, each in stands.items()}
    # A reviewer has looked at these studies and wants them, so nothing is presumed about them from other studies.
    wanted = {name for name, each in found.items() if each.accepted or copies[name] == ACCEPT}

    def leave_out(reasons: Mapping[str, str]) -> None:
        found.update({name: ExportDecision(False, reason) for name, reason in reasons.items() if found[name].kept})

    def best_first(name: str) -> tuple[bool, ...]:
        lacks = (name not in ids for ids in annotated)
        return (name not in wanted, *lacks, found[name].sides is not None, name in repaired)

    leave_out(_copies_not_chosen(duplicates, copies))
    leave_out(
        {name: why for name, why in _rejected_copies(studies, duplicates, histories).items() if name not in wanted}
    )
    for leak in leaks:
        remaining = [name for name in leak["studies"] if found[name].kept and name in wanted]
        is_resolved = len(remaining) == 1 and len(leak["studies"]) > 1
        leaked = [name for name in leak["studies"] if not (is_resolved and name in remaining)]
        leave_out(dict.fromkeys(leaked, f"leak between {' and '.join(leak['splits'])}"))
    for group in duplicates if one_copy else ():
        kept = sorted((name for name in group if found[name].kept), key=best_first)
        leave_out({name: f"duplicate of {kept[0]}" for name in kept[1:] if name not in wanted})
    return {name: _with_history(each, stands[name]) for name, each in found.items()}


def sound_sides(study: Study) -> list[str | None]:
    """Returns the sides of the study's breasts that no finding concerns."""
    has_two_runs = "other_side" in (study["phases"] or {})  # then no fault of one run reaches the other breast
    faulty = {each["side"] if has_two_runs or each["code"] in _LOCAL_FAULTS else None for each in study["findings"]}
    return [] if None in faulty else [breast["side"] for breast in study["breasts"] if breast["side"] not in faulty]


def is_undecided(study: Study, histories: Histories) -> bool:
    """Returns whether no reviewer's decision about the study or one of its breasts is in force or has lapsed."""
    return standing_of(study, histories.get(study["id"], ())).is_undecided


def refused_in_review(studies: Sequence[Study], duplicates: Sequence[Sequence[str]], histories: Histories) -> set[str]:
    """The ids of the studies that `export` leaves out, whole or in part, because of decisions alone."""
    passing = [{**study, "verdict": Verdict.PASS} for study in studies]
    choices = export_decisions(passing, duplicates, [], histories, one_copy=False)
    return {name for name, choice in choices.items() if not choice.kept or choice.sides}


def _by_itself(study: Study, standings: Mapping[Any, str], reviewed_only: bool, by_breast: bool) -> ExportDecision:
    """A decision overrules the verdict. An undecided breast follows the verdict of its study, or its own findings."""
    passes = study["verdict"] == Verdict.PASS
    sound = list(standings) if passes else sound_sides(study) if by_breast else []
    sides = tuple(
        side
        for side, standing in standings.items()
        if standing == ACCEPT or (standing == UNDECIDED and side in sound and not reviewed_only)
    )
    if not sides:
        reasons = [reason for standing, reason in _REASONS.items() if standing in standings.values()]
        return ExportDecision(False, reasons[0] if reasons else "not reviewed" if passes else study["verdict"])
    accepted = all(standings[side] == ACCEPT for side in sides)
    if len(sides) < len(standings):
        return ExportDecision(True, f"{sides[0]} breast only", sides, accepted)
    reason = "repaired" if study.get("repairs") else "pass" if passes and not accepted else "accepted"
    return ExportDecision(True, reason, None, accepted)


def _copies_not_chosen(duplicates: Sequence[Sequence[str]], copies: Mapping[str, str]) -> dict[str, str]:
    """The reason to leave out each study of which another copy was chosen. `copies` has each `copy_standing`."""
    reasons = {name: "another copy was chosen" for name, standing in copies.items() if standing == REJECT}
    for group in duplicates:
        if chosen := [name for name in group if copies[name] == ACCEPT]:
            reasons |= {name: f"duplicate of {chosen[0]}" for name in group if name in reasons}
    return reasons | {name: _REASONS[DISPUTED] for name, standing in copies.items() if standing == DISPUTED}


def _rejected_copies(
    studies: Sequence[Study], duplicates: Sequence[Sequence[str]], histories: Histories
) -> dict[str, str]:
    """The reason to leave out each study that shows the same scan as one that a reviewer has rejected."""
    return {name: fate.reason for name, fate in _copies_of_rejected(studies, duplicates, review_of(studies, histories))}


def _with_history(decision: ExportDecision, standing: Standing) -> ExportDecision:
    return decision._replace(note=standing.note, reviewer=standing.reviewer, decided_at=standing.decided_at)
