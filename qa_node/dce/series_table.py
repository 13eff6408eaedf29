"""List each series or file of a study with its role and the reason, as `inspect` and the report show them."""

from pathlib import Path
from typing import NamedTuple

from qa_node.dce.companions import mask_files
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import Role, SeriesClassification, classify_series, classify_stack
from qa_node.imaging.series import Series, Stack
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import VolumeFile

_LIKE_A_PHASE = (Role.T1, Role.SUBTRACTION)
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
    assessed = {each.file.path for each in (*phases, plan.subtraction, *plan.stored_subtractions.values()) if each}
    case = plan.study
    converted = [path for path, series in plan.converted.items() if series_role(plan, series).role in _LIKE_A_PHASE]
    return [path for path in (*case.phases.values(), *case.subtractions.values(), *converted) if path not in assessed]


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
        pre, post, *later = map(plan.stack_of, pairing.phases)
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
    if plan.subtraction and plan.stack_of(plan.subtraction) is stack:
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
    rows = []
    for path in case.files:
        role, reason = _file_role(plan, case, path)
        header = VolumeFile(path).readable_header
        volumes, slices = (header.volumes, header.grid.size[2]) if header else (1, 0)
        rows.append(SeriesRow(None, path.name, role, volumes, slices, reason))
    return rows


def _file_role(plan: PhasePlan, case: FileStudy, path: Path) -> SeriesClassification:
    if path in plan.converted:
        return series_role(plan, plan.converted[path])
    for pairing in plan.pairings:
        pre, post, *later = (phase.file.path for phase in pairing.phases)
        if path in (pre, post, *later):
            role = Role.DYNAMIC if pre == post == path else {pre: Role.PRE, post: Role.POST}.get(path, Role.LATER_POST)
            return SeriesClassification(role, pairing.reason)
    if plan.subtraction and plan.subtraction.file.path == path:
        return SeriesClassification(Role.SUBTRACTION, "taken as a subtraction, and checked as one")
    if path in case.subtractions.values():
        return SeriesClassification(Role.SUBTRACTION, "its file name says so")
    for number, phase_path in case.phases.items():
        if phase_path == path:
            role = {0: Role.PRE, 1: Role.POST}.get(number, Role.LATER_POST)
            return SeriesClassification(role, "its file name says so")
    for companion in case.companions:
        if companion.path == path:
            return SeriesClassification(Role(companion.role), _NAMED_SO)
    return SeriesClassification(Role.NOT_A_PHASE, "it could not be given a role")
