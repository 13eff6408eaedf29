"""Skip pre-contrast scans that were repeated, where the headers do not show it.

A run that begins with a series of its own may have several pre-contrast scans. Only in that case do the pixels choose
the pair. The pair moves forwards in time, past phases that show no enhancement; its two phases are never swapped.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from qa_node.checks import run_checks
from qa_node.checks.view import View
from qa_node.dce import subtract
from qa_node.dce.pairing import Pairing
from qa_node.dce.scan import Scan
from qa_node.imaging.series import Phase
from qa_node.taxonomy import Code, Note

_MAX_REPEATED_PRES = 2


class SubtractedPair(NamedTuple):
    """A scan, the pairing that it was made from, and the notes on that choice."""

    pairing: Pairing
    scan: Scan
    notes: tuple[Note, ...]


def subtract_first_enhanced_pair(pairing: Pairing) -> SubtractedPair:
    """Subtracts the planned pair, or a later one if the planned post-contrast phase is a repeated pre-contrast scan."""
    notes = tuple(subtract.scale_notes(pairing.phases))
    planned = SubtractedPair(pairing, subtract.subtract_phases(pairing.phases), notes)
    if pairing.named or not _may_repeat_pre(pairing.phases):
        return planned
    phases, scan, codes = pairing.phases, planned.scan, _finding_codes(planned.scan)
    for _ in range(_MAX_REPEATED_PRES):
        # A subtraction of zeros comes from a copied series, and not from a repeated scan.
        if not (_may_repeat_pre(phases) and codes == {Code.NO_ENHANCEMENT} and scan.subtraction.voxels.any()):
            break
        phases = phases[1:]
        scan = subtract.subtract_phases(phases)
        codes = _finding_codes(scan)
        if not codes & {Code.NO_ENHANCEMENT, Code.REVERSED_SUBTRACTION}:
            message = (
                f"{pairing.post.label} shows no contrast agent yet, so the pair starts later, at {phases[0].label}."
            )
            return SubtractedPair(replace(pairing, phases=phases), scan, (*notes, Note("repeated_pre", message)))
    return planned


def _may_repeat_pre(phases: Sequence[Phase]) -> bool:
    """Whether the first phase is a series of its own, with at least two phases after it."""
    return len(phases) > 2 and phases[0].stack is not phases[1].stack


def _finding_codes(scan: Scan) -> set[Code]:
    return {evidence.finding.code for evidence in run_checks(View(scan)) if evidence.finding}
