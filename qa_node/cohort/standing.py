"""Where the review of a study stands, after all that its reviewers have decided.

The offline page needs the same rules without Python. They are in reports/page/standing.js, and a test compares the two.
"""

from collections.abc import Container, Sequence

from qa_node.cohort.decisions import ACCEPT, DUPLICATE, LEFT, REJECT, RIGHT, UNDO, WHOLE_STUDY, Decision

# A standing is ACCEPT, REJECT or one of these.
UNDECIDED = "none"
DISPUTED = "disputed"  # one reviewer accepts, and another rejects
LAPSED = "lapsed"  # the images have changed since every decision


def breast_standing(history: Sequence[Decision], fingerprint: str, side: str | None) -> str:
    """The standing of one breast. `history` is the study's, oldest first, and `fingerprint` that of its images.

    If the breast's `side` is unknown, a decision about either side counts.
    """
    sides = (side,) if side else (LEFT, RIGHT)
    return _standing(_opinions(history, (WHOLE_STUDY, *sides)), fingerprint)


def copy_standing(history: Sequence[Decision], fingerprint: str) -> str:
    """ACCEPT if the study was chosen from among its duplicates, and REJECT if another of them was."""
    return _standing(_opinions(history, (DUPLICATE,)), fingerprint)


def current_notes(history: Sequence[Decision]) -> list[str]:
    """Each reviewer's newest note. An empty note with no decision removes the one before it."""
    newest = {each.reviewer: each.note for each in history if each.note or not each.decision}
    return [note for note in newest.values() if note]


def _opinions(history: Sequence[Decision], applies_to: Container[str]) -> list[Decision]:
    """For each reviewer, the newest decision that was neither taken back nor overruled."""
    in_force: dict[tuple[str, str], Decision] = {}
    for each in history:
        if not each.decision or each.applies_to not in applies_to:
            continue
        key = each.reviewer, each.applies_to
        earlier = in_force.pop(key, None)
        if each.decision != UNDO:
            in_force[key] = each
        elif earlier and earlier.decision == REJECT and not each.reviewer:
            in_force[key] = earlier  # without a name, nothing shows that the same person takes the rejection back
    by_reviewer: dict[str, Decision] = {}
    for each in sorted(in_force.values(), key=lambda decision: decision.decided_at):
        if each.settles:
            by_reviewer.clear()
        by_reviewer[each.reviewer] = each
    return list(by_reviewer.values())


def _standing(opinions: Sequence[Decision], fingerprint: str) -> str:
    words = {each.decision for each in opinions if each.holds_for(fingerprint)}
    if words == {ACCEPT, REJECT}:
        return DISPUTED
    if words:
        return words.pop()
    return LAPSED if opinions else UNDECIDED
