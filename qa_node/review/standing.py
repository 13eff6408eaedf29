"""Where the review of a study stands, after all that its reviewers have decided."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from qa_node.review.decision_log import Histories
from qa_node.review.decisions import DUPLICATE, LEFT, REJECT, REPAIR, REVERT, RIGHT, UNDO, WHOLE_STUDY, Decision

# The standing of a breast is ACCEPT, REPAIR, REJECT or one of these.
UNDECIDED = "none"
DISPUTED = "disputed"  # the reviewers have decided differently
LAPSED = "lapsed"  # the images have changed since every decision


@dataclass(frozen=True)
class Standing:
    """What the reviewers' decisions say about one study.

    Attributes:
        sides: The standing of each breast, by its side. A study that was not assessed has one entry, for None.
        copy: ACCEPT if the study was chosen from among its duplicates, and REJECT if another of them was.
        rejected_as: The id of another study that has the same images, and was rejected. It may not be in the results.
        opinions: The decisions in force: for each reviewer, the newest on each breast and on the choice of a copy.
        note: Each reviewer's newest note, joined with semicolons. `reviewer` has their names in the same way.
        decided_at: The time of the newest decision or note.
    """

    sides: Mapping[str | None, str]
    copy: str = UNDECIDED
    rejected_as: str | None = None
    opinions: Sequence[Decision] = ()
    note: str = ""
    reviewer: str = ""
    decided_at: str = ""

    @property
    def is_undecided(self) -> bool:
        """Whether no decision about the study or one of its breasts is in force or has lapsed."""
        return set(self.sides.values()) == {UNDECIDED}

    @property
    def is_rejected(self) -> bool:
        """Whether a breast is rejected or disputed."""
        return not {REJECT, DISPUTED}.isdisjoint(self.sides.values())

    @property
    def wants_repair(self) -> bool:
        """Whether the reviewers have chosen the repaired images."""
        return REPAIR in self.sides.values()


def standings(studies: Iterable[Mapping[str, Any]], histories: Histories) -> dict[str, Standing]:
    """The standing of each study, by its id. `studies` are as in results.json."""
    found, fingerprints = {}, {}
    for study in studies:
        name, sides = study["id"], [breast["side"] for breast in study["breasts"]]
        found[name] = standing_of(histories.get(name, ()), study["fingerprint"], sides)
        fingerprints[name] = study["fingerprint"]
    rejected = dict(_rejected_images(histories, fingerprints))
    return {
        name: standing
        if (other := rejected.get(fingerprints[name], name)) == name
        else replace(standing, rejected_as=other)
        for name, standing in found.items()
    }


def standing_of(history: Sequence[Decision], fingerprint: str, sides: Sequence[str | None]) -> Standing:
    """The standing of one study. `history` is oldest first, and `fingerprint` is that of the study's images now.

    If a breast's side is None, a decision about either side counts.
    """
    sides, history = sides or [None], without_reverted(history)
    if not history:
        return Standing(dict.fromkeys(sides, UNDECIDED))
    on_sides = {side: _opinions(history, (WHOLE_STUDY, *([side] if side else [LEFT, RIGHT]))) for side in sides}
    on_copy = _opinions(history, (DUPLICATE,))
    in_force = {each for opinions in (*on_sides.values(), on_copy) for each in opinions if each.holds_for(fingerprint)}
    return Standing(
        {side: _standing(opinions, fingerprint) for side, opinions in on_sides.items()},
        _standing(on_copy, fingerprint),
        opinions=[each for each in history if each in in_force],
        note="; ".join(each.note for each in current_notes(history)),
        reviewer="; ".join({each.person: each.reviewer for each in history if each.reviewer}.values()),
        decided_at=history[-1].decided_at,
    )


def without_reverted(history: Sequence[Decision]) -> list[Decision]:
    """The history as if the actions that their reviewers have reverted had never been made."""
    reverted = {(each.person, each.applies_to) for each in history if each.decision == REVERT}
    return [each for each in history if each.decision != REVERT and (each.person, each.decided_at) not in reverted]


def current_notes(history: Sequence[Decision]) -> list[Decision]:
    """The row that has each reviewer's newest note. An empty note with no decision removes the one before it."""
    newest = {each.person: each for each in without_reverted(history) if each.note or not each.decision}
    return [each for each in newest.values() if each.note]


def remarks_on(histories: Histories, studies: Sequence[Mapping[str, Any]]) -> list[str]:
    """Sentences that count the decisions which cannot be applied. `studies` are as in results.json."""
    found = standings(studies, histories)
    words = [{*each.sides.values(), each.copy} for each in found.values()]
    counts = {
        "Decisions that name no study of this cohort": sum(
            not standing_of(history, "", []).is_undecided for name, history in histories.items() if name not in found
        ),
        "Studies whose images changed after their decision, and which need a new one": sum(
            LAPSED in each for each in words
        ),
        "Studies on which the reviewers disagree": sum(DISPUTED in each for each in words),
    }
    return [f"{what}: {count}." for what, count in counts.items() if count]


def _rejected_images(histories: Histories, fingerprints: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields the fingerprint and the id of each rejected study. `fingerprints` has those of the present studies."""
    for name, history in histories.items():
        # A volume file gets a new id when it moves, so the rejected study may be absent.
        candidates = {fingerprints[name]} if name in fingerprints else {each.fingerprint for each in history}
        for fingerprint in filter(None, candidates):
            if standing_of(history, fingerprint, (LEFT, RIGHT)).is_rejected:
                yield fingerprint, name


def _opinions(history: Sequence[Decision], applies_to: Container[str]) -> list[Decision]:
    """For each reviewer, the newest decision that was neither taken back nor overruled."""
    in_force: dict[tuple[str, str], Decision] = {}
    for each in history:
        if not each.decision or each.applies_to not in applies_to:
            continue
        key = each.person, each.applies_to
        earlier = in_force.pop(key, None)
        if each.decision != UNDO:
            in_force[key] = each
        elif earlier and earlier.decision == REJECT and not each.reviewer:
            in_force[key] = earlier  # without a name, nothing shows that the same person takes the rejection back
    by_person: dict[str, Decision] = {}
    for each in sorted(in_force.values(), key=lambda decision: decision.decided_at):
        if each.settles:
            by_person.clear()
        by_person[each.person] = each
    return list(by_person.values())


def _standing(opinions: Sequence[Decision], fingerprint: str) -> str:
    words = {each.decision for each in opinions if each.holds_for(fingerprint)}
    if len(words) > 1:
        return DISPUTED
    if words:
        return words.pop()
    return LAPSED if opinions else UNDECIDED
