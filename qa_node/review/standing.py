"""Where the review of a study stands, after all that its reviewers have decided."""

from collections.abc import Container, Sequence

from qa_node.dataset.fates import Opinion, Review, Standing, Study
from qa_node.pipeline.privacy import WITHHELD
from qa_node.review.decision_log import Histories
from qa_node.review.decisions import DUPLICATE, LEFT, REJECT, REPAIR, REVERT, RIGHT, UNDO, WHOLE_STUDY, Decision
from qa_node.taxonomy import Side


def review_of(studies: Sequence[Study], histories: Histories) -> Review:
    """What the decisions say about these studies, which are as in results.json."""
    standings = {
        study["id"]: standing_of(study, histories[study["id"]]) for study in studies if study["id"] in histories
    }
    rejected_elsewhere = {
        fingerprint
        for name, history in histories.items()
        if name not in standings
        for fingerprint in {each.fingerprint for each in history if each.fingerprint}
        if standing_of_images(fingerprint, history).is_refused
    }
    return Review(standings, rejected_elsewhere)


def standing_of(study: Study, history: Sequence[Decision]) -> Standing:
    """The standing of one study. `history` has its decisions, oldest first."""
    history, fingerprint = _without_reverted(history), study["fingerprint"]
    words = {side: _sum_of(_opinions(history, _bearing_on(side)), fingerprint) for side in _sides(study)}
    return Standing(
        breasts={side: Opinion.ACCEPT if word == REPAIR else word for side, word in words.items()},
        use_repair=REPAIR in words.values(),
        copy=_sum_of(_opinions(history, (DUPLICATE,)), fingerprint),
        note="; ".join(_notes(history)),
        reviewer="; ".join({each.person: each.reviewer for each in history if each.reviewer}.values()),
        decided_at=history[-1].decided_at if history else "",
    )


def standing_of_images(fingerprint: str, history: Sequence[Decision]) -> Standing:
    """The standing of both breasts in the images with this fingerprint, which the results may no longer have."""
    return standing_of({"fingerprint": fingerprint, "breasts": [{"side": LEFT}, {"side": RIGHT}]}, history)


def _without_reverted(history: Sequence[Decision]) -> list[Decision]:
    """The history as if the actions that their reviewers have reverted had never been made."""
    reverted = {(each.person, each.applies_to) for each in history if each.decision == REVERT}
    return [each for each in history if each.decision != REVERT and (each.person, each.decided_at) not in reverted]


def _notes(history: Sequence[Decision]) -> list[str]:
    """Each reviewer's newest note. An empty note with no decision removes the one before it."""
    newest = {each.person: each.note for each in history if each.note != WITHHELD and (each.note or not each.decision)}
    return [note for note in newest.values() if note]


def remarks_on(histories: Histories, studies: Sequence[Study]) -> list[str]:
    """Sentences that count the decisions which cannot be applied."""
    standings = review_of(studies, histories).standings
    opinions = [set(each.breasts.values()) for each in standings.values()]
    counts = {
        "Decisions that name no study of this cohort": sum(
            not standing_of({"fingerprint": "", "breasts": []}, history).is_undecided
            for name, history in histories.items()
            if name not in standings
        ),
        "Studies whose images changed after their decision, and which need a new one": sum(
            Opinion.LAPSED in each for each in opinions
        ),
        "Studies on which the reviewers disagree": sum(Opinion.DISPUTED in each for each in opinions),
    }
    return [f"{what}: {count}." for what, count in counts.items() if count]


def _sides(study: Study) -> list[Side | None]:
    return [breast["side"] for breast in study["breasts"]] or [None]


def _bearing_on(side: Side | None) -> tuple[str, ...]:
    """The values of `applies_to` that count for a breast. If its side is unknown, either side does."""
    return (WHOLE_STUDY, side) if side else (WHOLE_STUDY, LEFT, RIGHT)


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


def _sum_of(opinions: Sequence[Decision], fingerprint: str) -> str:
    words = {each.decision for each in opinions if each.holds_for(fingerprint)}
    if len(words) > 1:
        return Opinion.DISPUTED
    if words:
        return words.pop()
    return Opinion.LAPSED if opinions else Opinion.UNDECIDED
