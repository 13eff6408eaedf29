"""Choose the phases of a case of volume files, from the files' names and headers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from qa_node.dce.coverage import coverage_problem, notes_on_overlap
from qa_node.dce.pairing import MIN_FRAMES_WITHOUT_TIMES
from qa_node.dce.phase_plan import Pairing, PhasePlan, notes_on_absent_phases
from qa_node.imaging.dcm2niix import series_of
from qa_node.imaging.series import StoredPhase, phases_of
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import VolumeFile
from qa_node.taxonomy import Code, NotAssessable, Note

NAME_SAYS_SO = "its file name says so"
_REASONS = {
    "named": NAME_SAYS_SO,
    "counted": NAME_SAYS_SO,
    "guessed": "it looks like a phase, and the names suggest this order; `check` tests that on the pixels",
    "unknown": "it looks like a phase; the names give no order, so `check` takes that from the pixels",
}


def plan_files(case: FileStudy) -> PhasePlan:
    """Returns the plan of a case whose names give the roles, or of one file that stands alone.

    It is the pair of phases, or else the stored subtraction. If the first post-contrast phase is absent, its stored
    subtraction is preferred to a later phase.
    """
    try:
        return _plan_files(case)
    except NotAssessable as error:
        return PhasePlan(case, problem=error.finding)


def _plan_files(case: FileStudy) -> PhasePlan:
    if case.clash:
        names = " and ".join(path.name for path in case.clash)
        raise NotAssessable(Code.AMBIGUOUS_PHASES, f"Files {names} claim the same phase. Keep one.")
    if case.single:  # a 4D file is taken as a whole run, and a 3D file as a subtraction
        if len(volumes := _volumes_in(case.single)) > 1:
            return _plan_pair(
                case, dict(enumerate(volumes)), "volume 0 is pre-contrast and volume 1 the first post", {}
            )
        problem = volumes[0].problem
        return PhasePlan(case, subtraction=None if problem else volumes[0], problem=problem)
    phases, subtractions = _by_number(case.phases), _by_number(case.subtractions)
    has_pair = 0 in phases and len(phases) > 1
    if has_pair and (1 in phases or 1 not in subtractions):
        return _plan_pair(case, phases, _REASONS[case.order], subtractions)
    if not subtractions:
        raise NotAssessable(Code.NO_DCE, _why_no_pair(case))
    first = subtractions.pop(min(subtractions))
    notes = []
    if phases:
        names = ", ".join(path.name for path in case.phases.values())
        message = f"There is no pair of phases, so only {first.label} was assessed, and not {names}."
        notes.append(Note("not_assessed_files", message))
    return PhasePlan(case, subtraction=first, stored_subtractions=subtractions, notes=tuple(notes))


def _volumes_in(path: Path) -> list[StoredPhase]:
    return phases_of(series_of(VolumeFile(path), is_converted=False).stacks)


def _by_number(paths: Mapping[int, Path]) -> dict[int, StoredPhase]:
    """Returns the phases in these files, sorted by number.

    A 4D file holds the phase with its own number and those after it. If it is called pre-contrast, its last volume is
    the pre-contrast phase.
    """
    phases: dict[int, StoredPhase] = {}
    for number, path in sorted(paths.items()):
        if number in phases:
            message = f"Files {phases[number].stack.label} and {path.name} both hold phase {number}. Keep one."
            raise NotAssessable(Code.AMBIGUOUS_PHASES, message)
        volumes = _volumes_in(path)
        for index, phase in enumerate(volumes if number else volumes[-1:], number):
            phases[index] = replace(phase, index=index)
    return phases


def _plan_pair(
    case: FileStudy, phases: Mapping[int, StoredPhase], reason: str, subtractions: dict[int, StoredPhase]
) -> PhasePlan:
    if len(phases) >= MIN_FRAMES_WITHOUT_TIMES:
        raise NotAssessable(
            Code.AMBIGUOUS_PHASES,
            f"The case has {len(phases)} volumes, as an ultrafast run does, and no times. Keep the pre-contrast "
            "volume as Pre, and the one about 90 s after the injection as Post_1.",
        )
    _, *post_numbers = phases
    is_named = case.order == "named"
    pairing = Pairing(list(phases.values()), reason, injection_known=is_named, post_numbers=tuple(post_numbers))
    pre, post = pairing.pre, pairing.post
    pre_grid, post_grid = pre.stack.grid, post.stack.grid
    if problem := pre.problem or post.problem or coverage_problem(pre_grid, post_grid, pre.label, post.label):
        return PhasePlan(case, problem=problem)
    notes = (*notes_on_absent_phases(post_numbers, post.label), *notes_on_overlap(pre_grid, post_grid))
    return PhasePlan(case, (pairing,), stored_subtractions=subtractions, notes=notes)


def _why_no_pair(case: FileStudy) -> str:
    names = ", ".join(path.name for path in case.files)
    if not case.phases:
        return f"{names} is named as a mask, but no case with a matching name was found. Name it after its case."
    absent = "post" if 0 in case.phases else "pre"
    return f"The case has {names}, but no {absent}-contrast phase and no subtraction. Add one."
