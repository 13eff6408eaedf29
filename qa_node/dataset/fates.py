"""Which studies and breasts a data set gets, and why. No file is read, so the review page can show the same."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from qa_node.cohort.leaks import Leak
from qa_node.results import Verdict
from qa_node.runtime.groups import grouped
from qa_node.taxonomy import Code, Side

Study = Mapping[str, Any]  # as in results.json

# Faults that can spoil one breast and leave the other sound. Any other fault has a cause that reaches both, even where
# only one breast is past the limit.
_LOCAL_FAULTS = {
    *(Code.IMPLANT, Code.MASTECTOMY, Code.METAL_ARTEFACT, Code.MISREGISTRATION, Code.FAT_SUPPRESSION_FAILURE),
    *(Code.SIGNAL_LOSS, Code.WRAP_AROUND, Code.WRONG_CROP, Code.UNEXPLAINED),
}


class Opinion(StrEnum):
    """What the decisions of all reviewers add up to."""

    UNDECIDED = "none"
    ACCEPT = "accept"
    REJECT = "reject"
    DISPUTED = "disputed"  # one reviewer accepts, and another rejects
    LAPSED = "lapsed"  # the images have changed since every decision


@dataclass(frozen=True)
class Standing:
    """Where the review of one study stands.

    Attributes:
        breasts: The `Opinion` on each breast, by side. A study that was not assessed has one, for None.
        use_repair: Whether a reviewer wants the repaired images in place of the original ones.
        copy: ACCEPT if the study was chosen from among its duplicates, and REJECT if another of them was.
    """

    breasts: Mapping[Side | None, str] = field(default_factory=dict)
    use_repair: bool = False
    copy: str = Opinion.UNDECIDED
    note: str = ""
    reviewer: str = ""
    decided_at: str = ""

    @property
    def is_undecided(self) -> bool:
        """Whether no decision about the study or one of its breasts is in force or has lapsed."""
        return not self.use_repair and set(self.breasts.values()) <= {Opinion.UNDECIDED}

    @property
    def is_refused(self) -> bool:
        """Whether a reviewer rejects one of its breasts, or both."""
        return bool({Opinion.REJECT, Opinion.DISPUTED} & set(self.breasts.values()))


class Review(NamedTuple):
    """The standing of each study that has a decision, by its id.

    A volume file gets a new id when it moves. So `rejected_elsewhere` has the fingerprints of the images that were
    rejected under an id which is not in the cohort.
    """

    standings: Mapping[str, Standing] = {}
    rejected_elsewhere: Collection[str] = ()

    @property
    def uses_a_repair(self) -> bool:
        """Whether a reviewer wants a repaired study. An export then writes images, unless it is told otherwise."""
        return any(standing.use_repair for standing in self.standings.values())

    def of(self, study_id: str) -> Standing:
        """Returns the standing of any study."""
        return self.standings.get(study_id, Standing())


class Fate(NamedTuple):
    """Whether a study is kept, and why."""

    kept: bool
    cause: str
    sides: tuple[Side, ...] | None = None  # the breasts that are kept, or None if that is the whole study
    accepted: bool = False  # a reviewer has accepted all that is kept
    repair: bool = False  # it is kept only as its repair leaves it
    other: str = ""  # the id of the study that it is a copy of

    @property
    def reason(self) -> str:
        """The text for manifest.csv and excluded.csv."""
        return f"{_NAMING_THE_OTHER[self.cause]} {self.other}" if self.other else self.cause

    @property
    def sentence(self) -> str:
        """The text for a reviewer."""
        if not self.kept:
            return f"Left out: {_IN_WORDS.get(self.cause, self.cause)}"
        start = f"Only the {self.sides[0]} breast will be exported" if self.sides else "Will be exported"
        return f"{start} after repair" if self.repair else start


DUPLICATE, COPY_OF_REJECTED = "duplicate", "copy of a rejected study"
_NAMING_THE_OTHER = {DUPLICATE: "duplicate of", COPY_OF_REJECTED: "copy of the rejected study"}
_IN_WORDS = {DUPLICATE: "another copy is exported", Verdict.FLAG: "flagged", Verdict.NOT_ASSESSED: "not assessed"}
REFUSALS = {
    Opinion.DISPUTED: "reviewers disagree",
    Opinion.LAPSED: "changed since its review",
    Opinion.REJECT: "rejected",
}


def fates(
    studies: Sequence[Study],
    duplicates: Sequence[Sequence[str]],
    leaks: Sequence[Leak],
    review: Review,
    *,
    by_breast: bool = True,
    repair: bool = False,
    reviewed_only: bool = False,
    one_copy: bool = True,
    with_masks: Container[str] = (),
    with_labels: Container[str] = (),
    repaired: Mapping[str, Study] | None = None,
    unavailable: Mapping[str, str] | None = None,
) -> dict[str, Fate]:
    """Returns the fate of each study, by its id. `studies` and `duplicates` are as in results.json.

    Args:
        by_breast: Whether a sound breast is kept although its study is flagged.
        repair: Whether flagged studies without a decision are repaired. Those with `use_repair` always are.
        one_copy: Whether only one of several duplicates is kept even if no reviewer has chosen among them.
        with_masks, with_labels: The ids of the studies that have those. Among duplicates they are preferred.
        repaired: The assessments after the repairs that counted, by id. None stands for the time before any repair
            was tried. Then a study is expected to pass if it is `repairable`, or if a reviewer has seen its repair.
        unavailable: The reason why a study's images cannot be had, by its id. Another copy then stands in.
    """
    found = {}
    for study in studies:
        name, standing, after = study["id"], review.of(study["id"]), None
        if is_to_be_repaired(study, standing, repair=repair and not reviewed_only):
            after = _expected_repair(study, standing) if repaired is None else repaired.get(name)
        found[name] = own_fate(study, standing, after, reviewed_only=reviewed_only, by_breast=by_breast)

    def leave_out(reasons: Mapping[str, Fate]) -> None:
        found.update({name: fate for name, fate in reasons.items() if found[name].kept})

    # A reviewer has looked at these studies and wants them, so nothing is presumed about them from other studies.
    chosen = {name for name in found if review.of(name).copy == Opinion.ACCEPT}
    wanted = chosen | {name for name, fate in found.items() if fate.accepted}
    set_aside = {name for name in found if review.of(name).copy == Opinion.REJECT}

    def best_first(name: str) -> tuple[bool, ...]:
        fate = found[name]
        return name in set_aside, name not in with_masks, name not in with_labels, bool(fate.sides), fate.repair

    leave_out({name: fate for name, fate in _copies_of_rejected(studies, duplicates, review) if name not in wanted})
    leave_out(dict.fromkeys(set_aside.difference(wanted, *duplicates), Fate(False, "another copy was chosen")))
    for leak in leaks:
        members = [name for name in leak.studies if found[name].kept]
        picked = [name for name in members if name in chosen] or [name for name in members if name in wanted]
        is_resolved = len(picked) == 1 and len(leak.studies) > 1
        leaked = [name for name in members if not (is_resolved and name in picked)]
        leave_out(dict.fromkeys(leaked, Fate(False, f"leak between {' and '.join(leak.splits)}")))
    leave_out({name: Fate(False, reason) for name, reason in (unavailable or {}).items()})
    for group in duplicates:
        copies = sorted((name for name in group if found[name].kept), key=best_first)
        best = [name for name in copies if name in chosen]
        if one_copy:
            best = best or [name for name in copies if name in wanted] or copies[:1]
        leave_out({name: Fate(False, DUPLICATE, other=best[0]) for name in copies if best and name not in best})
    return found


def refused_in_review(studies: Sequence[Study], duplicates: Sequence[Sequence[str]], review: Review) -> set[str]:
    """Returns the ids of the studies whose files, as they are, are left out wholly or in part because of decisions."""
    passing = [{**study, "verdict": Verdict.PASS} for study in studies]
    found = fates(passing, duplicates, [], review, one_copy=False)
    return {name for name, fate in found.items() if not fate.kept or fate.sides or fate.repair}


def is_to_be_repaired(study: Study, standing: Standing, *, repair: bool) -> bool:
    """Returns whether the study's fate depends on its repair. To accept a study says that it needs none."""
    return standing.use_repair or (repair and study["verdict"] != Verdict.PASS and standing.is_undecided)


def sound_sides(study: Study) -> list[Side | None]:
    """Returns the sides of the study's breasts that no finding concerns."""
    has_two_runs = "other_side" in (study["phases"] or {})  # then no fault of one run reaches the other breast
    faulty = {each["side"] if has_two_runs or each["code"] in _LOCAL_FAULTS else None for each in study["findings"]}
    return [] if None in faulty else [breast["side"] for breast in study["breasts"] if breast["side"] not in faulty]


def has_no_scan(study: Study) -> bool:
    """Returns whether a finding has kept its phases from being read. Those with an unknown geometry were read."""
    return not study["breasts"] and any(each["code"] != Code.UNKNOWN_GEOMETRY for each in study["findings"])


def is_learned(finding: Mapping[str, Any]) -> bool:
    """Returns whether a fitted model or `--learn` made a finding. Only such a finding outlasts every repair."""
    return finding["code"] == Code.UNEXPLAINED and not finding.get("measurement")


def may_turn(study: Study, standing: Standing) -> bool:
    """A turn may exchange left and right. So nothing that outlasts it may name a breast as it was before."""
    is_wanted = standing.is_undecided or (standing.use_repair and not standing.is_refused)
    return is_wanted and not any(map(is_learned, study["findings"]))


def _expected_repair(study: Study, standing: Standing) -> Study | None:
    """Returns the study as its repair will probably leave it."""
    needs_a_turn = any(each["code"] == Code.WRONG_ORIENTATION for each in study["findings"])
    if not (standing.use_repair or study["repairable"]) or (needs_a_turn and not may_turn(study, standing)):
        return None
    left = list(filter(is_learned, study["findings"]))
    return {**study, "findings": left, "verdict": Verdict.FLAG if left else Verdict.PASS}


def own_fate(
    study: Study, standing: Standing, after: Study | None = None, *, reviewed_only: bool = False, by_breast: bool = True
) -> Fate:
    """Returns the fate of a study that has no copy and is in no leak. `after` is the study after a repair that counts.

    A decision overrules the verdict. An undecided breast follows the verdict of its study, or its own findings.
    """
    judged = after or study
    all_sides = [breast["side"] for breast in judged["breasts"]] or [None]
    opinions = {side: standing.breasts.get(side, standing.breasts.get(None, Opinion.UNDECIDED)) for side in all_sides}
    passes = judged["verdict"] == Verdict.PASS
    sound = all_sides if passes else sound_sides(judged) if by_breast else []

    def is_kept(side: Side | None) -> bool:
        if standing.use_repair:  # the reviewer has accepted the repaired images, and not the fault
            return side in sound and opinions[side] not in REFUSALS
        return opinions[side] == Opinion.ACCEPT or (
            opinions[side] == Opinion.UNDECIDED and side in sound and not reviewed_only
        )

    sides = [side for side in all_sides if is_kept(side)]
    if not sides:
        refusals = [cause for opinion, cause in REFUSALS.items() if opinion in opinions.values()]
        return Fate(False, refusals[0] if refusals else "not reviewed" if passes else str(study["verdict"]))
    accepted = standing.use_repair or all(opinions[side] == Opinion.ACCEPT for side in sides)
    if len(sides) < len(all_sides):
        return Fate(True, f"{sides[0]} breast only", tuple(filter(None, sides)), accepted, bool(after))
    return Fate(True, "repaired" if after else "accepted" if accepted else "pass", None, accepted, bool(after))


def _copies_of_rejected(
    studies: Sequence[Study], duplicates: Sequence[Sequence[str]], review: Review
) -> Iterator[tuple[str, Fate]]:
    """Yields the id and the fate of each study that shows the same scan as one that a reviewer has rejected.

    A rejected study may have a finding that its copy lacks. That explains the rejection, so the copy stays.
    """
    codes = {study["id"]: {each["code"] for each in study["findings"]} for study in studies}
    # The fingerprint of a study without a scan stands only for its number of files.
    fingerprints = {
        each["id"]: each["fingerprint"] for each in studies if each["fingerprint"] and not has_no_scan(each)
    }
    identical = grouped(fingerprints, fingerprints.__getitem__)
    elsewhere = {name for fingerprint in review.rejected_elsewhere for name in identical.get(fingerprint, ())}
    yield from ((name, Fate(False, "rejected under another path")) for name in elsewhere)
    for group in (*identical.values(), *duplicates):
        for rejected in (name for name in group if name in elsewhere or review.of(name).is_refused):
            copies = (name for name in group if name != rejected and name not in elsewhere)
            fate = Fate(False, COPY_OF_REJECTED, other=rejected)
            yield from ((name, fate) for name in copies if codes[rejected] <= codes[name])
