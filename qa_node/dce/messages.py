"""Findings and notes that several steps of the planner share."""

from collections.abc import Sequence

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
