"""Choose the phases among the files that dcm2niix made from one study, as if they were still DICOM series."""

from collections.abc import Sequence
from dataclasses import replace

from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.roles import Role, classify_contrast
from qa_node.dce.series_plan import plan_series
from qa_node.imaging.dcm2niix import series_of
from qa_node.imaging.series import Phase
from qa_node.imaging.study import FilePhase, FileStudy
from qa_node.imaging.volume_files import VolumeFile
from qa_node.settings import Rule


def plan_converted(case: FileStudy, rules: Sequence[Rule]) -> PhasePlan[FilePhase]:
    """Returns the plan of a case whose files are `converted`."""
    series = {file: series_of(file) for file in map(VolumeFile, case.converted)}
    for (stack,) in (each.stacks for each in series.values()):
        if stack.problem and classify_contrast(stack).role is Role.T1:  # a damaged localiser does no harm
            return PhasePlan(case, problem=stack.problem)
    file_of = {each.stacks[0]: file for file, each in series.items()}

    def in_file(phase: Phase) -> FilePhase:
        return FilePhase(file_of[phase.stack], phase.volume, phase.volume, phase.stack.header.number)

    def in_files(pairing: Pairing) -> Pairing[FilePhase]:
        return replace(pairing, phases=[in_file(phase) for phase in pairing.phases])

    plan: PhasePlan = plan_series(case, sorted(series.values(), key=lambda each: each.header.number or 0), rules, "")
    return replace(
        plan,
        pairings=tuple(map(in_files, plan.pairings)),
        subtraction=in_file(plan.subtraction) if plan.subtraction else None,
        converted={file.path: each for file, each in series.items()},
    )
