"""List each series or file of a study with its role and the reason, as `inspect` and the report show them."""

from pathlib import Path
from typing import NamedTuple

from qa_node.dce.file_plan import NAME_SAYS_SO
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import Role, SeriesClassification, classify_series, classify_stack
from qa_node.imaging.masks import mask_files
from qa_node.imaging.series import Series, Stack, StoredPhase
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import VolumeFile

_LIKE_A_PHASE = (Role.T1, Role.SUBTRACTION)
_ROLES_IN_A_RUN = (Role.PRE, Role.POST, Role.LATER_POST)
_NAMED_SO = "its name or its folder says so"


class SeriesRow(NamedTuple):
    """One DICOM series, or one volume file. A file has no `number`, and its name is its `description`."""

    number: int | None
    description: str
    role: str
    volumes: int | None
    slices: int | None
    reason: str


def series_table(plan: PhasePlan) -> list[SeriesRow]:
    """Returns a row for each series or file of the plan's study."""
    if isinstance(plan.study, FileStudy):
        return _file_rows(plan, plan.study)
    masks = [SeriesRow(None, name, Role.MASK, 1, None, _NAMED_SO) for name in mask_files(plan.study)]
    return [_series_row(plan, series) for series in plan.series] + masks


def unassessed_files(plan: PhasePlan) -> list[Path]:
    """Returns a case's phases and subtractions that its verdict does not cover. Masks and the like are not listed."""
    if not isinstance(plan.study, FileStudy):
        return []
    phases = [phase for pairing in plan.pairings for phase in pairing.phases]
    assessed = {_path(each) for each in (*phases, plan.subtraction, *plan.stored_subtractions.values()) if each}
    case = plan.study
    converted = [path for path, series in plan.converted.items() if series_role(plan, series).role in _LIKE_A_PHASE]
    return [path for path in (*case.phases.values(), *case.subtractions.values(), *converted) if path not in assessed]


def _path(phase: StoredPhase) -> Path | None:
    return phase.stack.file.path if phase.stack.file else None


def series_role(plan: PhasePlan, series: Series) -> SeriesClassification:
    """Returns the role of a series in the plan, and the reason.

    If the series holds several kinds of image, it gets the most important role, and the reason mentions each kind.
    """
    if not_an_mr_volume := classify_series(series):
        return not_an_mr_volume
    found = sorted((_stack_role(plan, stack) for stack in series.stacks), key=lambda each: list(Role).index(each.role))
    distinct_reasons = dict.fromkeys(each.reason for each in found)
    return SeriesClassification(found[0].role, "; also ".join(distinct_reasons))


def _stack_role(plan: PhasePlan, stack: Stack) -> SeriesClassification:
    for pairing in plan.pairings:
        pre, post, *later = (phase.stack for phase in pairing.phases)
        if pre is stack and post is stack:
            role = Role.DYNAMIC
            what = f"volume {pairing.pre.volume} is pre-contrast and volume {pairing.post.volume} the first post"
        elif pre is stack:
            role, what = Role.PRE, "the pre-contrast phase"
        elif post is stack:
            role, what = Role.POST, "the first post-contrast phase"
        elif stack in later:
            role, what = Role.LATER_POST, "a later phase of the same run"
        else:
            continue
        return SeriesClassification(role, f"{what}: {pairing.reason}")
    if plan.subtraction and plan.subtraction.stack is stack:
        reason = "the scanner's subtraction, assessed since there is no pair of phases"
        return SeriesClassification(Role.SUBTRACTION, reason)
    if repeat := plan.repeats.get(stack):
        what = "a copy" if repeat.is_copy else "another reconstruction"
        return SeriesClassification(Role.T1, f"{what} of series {repeat.original.header.number}")
    return classify_stack(stack)


def _series_row(plan: PhasePlan, series: Series) -> SeriesRow:
    role, reason = series_role(plan, series)
    volumes = slices = None
    if series.stacks:
        volumes, slices = sum(len(stack.volumes) for stack in series.stacks), series.stacks[0].slices
    elif images := [instance for instance in series.instances if instance.has_pixels]:
        volumes, slices = 1, len(images)
    return SeriesRow(series.header.number, series.header.description, role, volumes, slices, reason)


def _file_rows(plan: PhasePlan, case: FileStudy) -> list[SeriesRow]:
    # What the plan says of a file replaces what its name says.
    roles = {each.path: (Role(each.role), _NAMED_SO) for each in case.companions}
    roles |= {path: (_ROLES_IN_A_RUN[min(number, 2)], NAME_SAYS_SO) for number, path in case.phases.items()}
    roles |= dict.fromkeys(case.subtractions.values(), (Role.SUBTRACTION, NAME_SAYS_SO))
    if plan.subtraction and (path := _path(plan.subtraction)):
        roles[path] = Role.SUBTRACTION, "taken as a subtraction, and checked as one"
    for pairing in plan.pairings:
        for place, path in enumerate(dict.fromkeys(filter(None, map(_path, pairing.phases)))):
            role = Role.DYNAMIC if pairing.pre.stack is pairing.post.stack else _ROLES_IN_A_RUN[min(place, 2)]
            roles[path] = role, pairing.reason
    roles |= {path: series_role(plan, series) for path, series in plan.converted.items()}
    rows = []
    for path in case.files:
        role, reason = roles.get(path, (Role.NOT_A_PHASE, "it could not be given a role"))
        header = VolumeFile(path).readable_header
        volumes, slices = (header.volumes, header.grid.size[2]) if header else (1, 0)
        rows.append(SeriesRow(None, path.name, role, volumes, slices, reason))
    return rows
