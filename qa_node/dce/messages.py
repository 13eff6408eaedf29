"""Findings and notes that several steps of the planner share."""

from collections.abc import Sequence
from itertools import pairwise

from qa_node.imaging.series import Stack
from qa_node.taxonomy import Code, Finding, Note

_MAX_LISTED_SERIES = 12


def ambiguous_phases(candidates: Sequence[Stack], why: str) -> Finding:
    """Returns the finding that headers do not decide between `candidates`. `why` completes its first sentence."""
    distinct = list(dict.fromkeys(candidates))
    names = "; ".join(stack.label for stack in distinct[:_MAX_LISTED_SERIES])
    return Finding(
        Code.AMBIGUOUS_PHASES,
        f"The phases cannot be told from the headers: {why}. Candidates: {names}. "
        "A rule in the settings can name the phases.",
    )


def late_first_post(label: str) -> Note:
    """Returns the note that the phase called `label` was used in place of the first post-contrast phase."""
    return Note(
        "late_first_post", f"The first post-contrast phase is absent or has no pre; a later one was used: {label}."
    )


def notes_on_absent_phases(post_numbers: Sequence[int], post_label: str) -> tuple[Note, ...]:
    """Returns notes on the gaps in a run that has these post-contrast phases. `post_label` names the first of them."""
    notes = [late_first_post(post_label)] if post_numbers[0] > 1 else []
    gaps = [
        str(before + 1) if after == before + 2 else f"{before + 1} to {after - 1}"
        for before, after in pairwise(post_numbers)
        if after > before + 1
    ]
    if gaps:
        notes.append(Note("missing_phase", f"The run lacks post-contrast phase {' and '.join(gaps)}."))
    return tuple(notes)
