"""Which repair is for which fault, and whether a study can probably be repaired. This is quick, and changes nothing."""

from collections.abc import Callable, Sequence
from enum import StrEnum

from qa_node.dce.absent_slices import depth_share, plan_with_stand_ins
from qa_node.dce.scan import Scan
from qa_node.imaging.study import Study
from qa_node.repairs.slices import blank_slices
from qa_node.taxonomy import Code, Finding

_LIKELY_END_SHARE = 0.06  # of the slices, at each end. Beyond that, a slice most often shows a breast.


class Repair(StrEnum):
    """The kinds of repair, in the order in which they are made. Each fault hides those of the later ones."""

    MISSING_SLICES = "missing_slices"
    ORIENTATION = "orientation"
    PHASE_ORDER = "phase_order"
    SCALE = "scale"
    MOTION = "motion"
    SUBTRACTION = "subtraction"


REPAIR_OF = {
    Code.MISSING_SLICES: Repair.MISSING_SLICES,
    Code.BLANK_SLICES: Repair.MISSING_SLICES,
    Code.WRONG_ORIENTATION: Repair.ORIENTATION,
    Code.REVERSED_SUBTRACTION: Repair.PHASE_ORDER,
    Code.SCALE_MISMATCH: Repair.SCALE,
    Code.MISREGISTRATION: Repair.MOTION,
    Code.SUBTRACTION_MISMATCH: Repair.SUBTRACTION,
}


def likely_repairs(findings: Sequence[Finding], is_likely: Callable[[Finding], bool]) -> tuple[str, ...]:
    """Returns the repairs that will probably make the study pass. There are none unless each finding has one."""
    if not all(finding.code in REPAIR_OF and is_likely(finding) for finding in findings):
        return ()
    return tuple(kind.value for kind in Repair if kind in {REPAIR_OF[finding.code] for finding in findings})


def repair_is_likely(study: Study, scans: Sequence[Scan], finding: Finding) -> bool:
    """Whether the repair for this finding, whose code must have one, will probably work."""
    if finding.code is Code.MISSING_SLICES:
        completed = plan_with_stand_ins(study)
        return completed is not None and completed.depth_share <= _LIKELY_END_SHARE
    scan = next(each for each in scans if finding.side is None or finding.side in each.sides)
    if finding.code is Code.BLANK_SLICES:
        blank, count = blank_slices(scan), scan.subtraction.voxels.shape[scan.slice_axis]
        return blank.size > 0 and depth_share(blank, count) <= _LIKELY_END_SHARE
    if finding.code is Code.WRONG_ORIENTATION:
        return len(scan.sides) == 2
    if finding.code is Code.SUBTRACTION_MISMATCH:
        return finding.measurement == ("subtraction_error_percent" if scan.pre else "overflow_percent")
    # The other faults of a lone subtraction, or of one that is stored without its phase, cannot be undone.
    is_of_phases = scan.pre is not None and finding.phase not in [each.name for each in scan.stored_subtractions]
    return is_of_phases or (finding.code is Code.REVERSED_SUBTRACTION and scan.pre is None)
