"""Skip pre-contrast scans that were repeated, where the headers do not show it.

A run that begins with a series of its own may have several pre-contrast scans. Only in that case do the pixels choose
the pair. The pair moves forwards in time, past phases that show no enhancement; its two phases are never swapped.
"""

from typing import NamedTuple

from qa_node.checks import run_checks
from qa_node.checks.view import View
from qa_node.dce.load import load_pair
from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.scan import Scan
from qa_node.taxonomy import Code, Note

_MAX_REPEATED_PRES = 2


class SubtractedPair(NamedTuple):
    """A scan, the pairing that it was made from, and the notes on that choice."""

    pairing: Pairing
    scan: Scan
    notes: tuple[Note, ...]


def subtract_first_enhanced_pair(plan: PhasePlan, pairing: Pairing) -> SubtractedPair:
    """Subtracts the planned pair, or a later one if the planned post-contrast phase is a repeated pre-contrast scan."""
    planned = SubtractedPair(pairing, load_pair(plan, pairing), ())
    if not pairing.may_repeat_pre:
        return planned
    later, scan, codes = pairing, planned.scan, _finding_codes(planned.scan)
    for _ in range(_MAX_REPEATED_PRES):
        # A subtraction of zeros comes from a copied series, and not from a repeated scan.
        if not (later.may_repeat_pre and codes == {Code.NO_ENHANCEMENT} and scan.subtraction.voxels.any()):
            break
        later = later.from_next_phase()
        scan = load_pair(plan, later)
        codes = _finding_codes(scan)
        if not codes & {Code.NO_ENHANCEMENT, Code.REVERSED_SUBTRACTION}:
            message = (
                f"{pairing.post.label} shows no contrast agent yet, so the pair starts later, at {later.pre.label}."
            )
            return SubtractedPair(later, scan, (Note("repeated_pre", message),))
    return planned


def _finding_codes(scan: Scan) -> set[Code]:
    return {evidence.finding.code for evidence in run_checks(View(scan)) if evidence.finding}
