"""Choose the phases of a case of volume files, from the files' names."""

from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.imaging.study import FilePhase, FileStudy
from qa_node.taxonomy import Code, Finding, Note


def plan_files(case: FileStudy) -> PhasePlan[FilePhase]:
    """Returns the plan of a case: its pair of phases, or else its stored subtraction.

    If the first post-contrast phase is absent, the stored subtraction is preferred to a later phase.
    """
    if case.clash:
        names = " and ".join(path.name for path in case.clash)
        return PhasePlan(case, problem=Finding(Code.AMBIGUOUS_PHASES, f"Files {names} claim the same phase. Keep one."))
    phases = [FilePhase(path, number) for number, path in sorted(case.phases.items())]
    has_pair = 0 in case.phases and len(phases) > 1
    if has_pair and (1 in case.phases or not case.subtraction):
        pairing = Pairing(phases, "its file name says so", injection_known=True)
        first_post = pairing.post.number
        late = Note("late_first_post", f"The first post-contrast phase is absent; phase {first_post} was used.")
        return PhasePlan(case, (pairing,), notes=(late,) if first_post > 1 else ())
    if case.subtraction:
        return PhasePlan(case, subtraction=FilePhase(case.subtraction, 1))
    names = ", ".join(path.name for path in case.phases.values())
    absent = "post" if 0 in case.phases else "pre"
    message = f"The case has {names}, but no {absent}-contrast phase and no subtraction. Add one."
    return PhasePlan(case, problem=Finding(Code.NO_DCE, message))
