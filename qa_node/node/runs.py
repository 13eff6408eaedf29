"""The runs of a study: which one has a finding, and which objects belong to one that was repeated."""

from collections.abc import Collection, Iterable

from qa_node.dce.roles import Role, classify_contrast
from qa_node.dce.timeline import is_before
from qa_node.imaging.series import Stack
from qa_node.node.faults import StudyFault
from qa_node.node.spooled_study import dicom_study
from qa_node.pipeline.study import StudyCheck
from qa_node.runtime.identifiers import short_hash
from qa_node.taxonomy import Finding, Side

# What a scanner or a workstation makes of a dynamic run.
_OF_A_RUN = (Role.T1, Role.COMPONENT, Role.SUBTRACTION, Role.PROJECTION, Role.REFORMAT, Role.MAP)


def name_of(sop_uids: Iterable[str]) -> str:
    """Returns a name for these objects, whatever their order."""
    return short_hash(" ".join(sorted(set(sop_uids))))


def run_name(check: StudyCheck, side: Side | None = None) -> str:
    """Names the assessed run by its first two phases, so that later phases do not change the name.

    If each breast has its own run, `side` chooses one. A study without a run is named by all its images.
    """
    phases = check.plan.used
    if side and len(check.plan.pairings) == 2:
        pairing = check.plan.pairings[side == "right"]
        phases = [pairing.pre, pairing.post]
    if not phases:
        return name_of(each.source.name for each in dicom_study(check).instances if each.frames)
    return name_of(frame.source.name for phase in phases for frame in phase.frames)


def faults_of(findings: Iterable[Finding], check: StudyCheck) -> list[StudyFault]:
    """Returns each finding with the name of its run."""
    return [StudyFault(each.code, each.side, each.phase, run_name(check, each.side)) for each in findings]


def in_run(check: StudyCheck) -> set[str]:
    """Returns the UIDs of the objects of the chosen run."""
    return {source.name for source in check.plan.run_sources}


def in_failed_runs(check: StudyCheck, held_earlier: Collection[str]) -> set[str]:
    """Returns the UIDs of the objects of runs that the chosen one replaces, and of what was made from them.

    The headers show such a run if it was repeated. `held_earlier` has the objects of runs that were held for a fault.
    """
    plan, chosen = check.plan, in_run(check)
    others = [stack for series in plan.series for stack in series.stacks if chosen.isdisjoint(_uids(stack))]
    repeated = [stack for pairing in plan.pairings for stack in pairing.failed]
    failed = [stack for stack in others if stack in repeated or not _uids(stack).isdisjoint(held_earlier)]

    def is_of_failed_run(stack: Stack) -> bool:
        """It began with a failed run or after it, and before the repeat."""
        return (
            classify_contrast(stack).role in _OF_A_RUN
            and any(not is_before(stack, each) for each in failed)
            and any(is_before(stack, pairing.run[0]) for pairing in plan.pairings if pairing.run)
        )

    stacks = [stack for stack in others if stack in failed or is_of_failed_run(stack)]
    return set(held_earlier).union(*map(_uids, stacks)) - chosen


def _uids(stack: Stack) -> set[str]:
    return {frame.source.name for volume in stack.volumes for frame in volume}
