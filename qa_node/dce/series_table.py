"""List each series or file of a study with its role and the reason, as `inspect` and the report show them."""

from typing import NamedTuple

from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import Role, SeriesClassification, classify_series, classify_stack
from qa_node.imaging.series import Series, Stack
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import count_slices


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
    return [_series_row(plan, series) for series in plan.series]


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
        pre, post = pairing.pre, pairing.post
        if pre.stack is stack and post.stack is stack:
            role, what = Role.DYNAMIC, f"volume {pre.volume} is pre-contrast and volume {post.volume} the first post"
        elif pre.stack is stack:
            role, what = Role.PRE, "the pre-contrast phase"
        elif post.stack is stack:
            role, what = Role.POST, "the first post-contrast phase"
        elif any(phase.stack is stack for phase in pairing.phases):
            role, what = Role.LATER_POST, "a later phase of the same run"
        else:
            continue
        return SeriesClassification(role, f"{what}: {pairing.reason}")
    if plan.subtraction and plan.subtraction.stack is stack:
        reason = "the scanner's subtraction, assessed since there is no pair of phases"
        return SeriesClassification(Role.SUBTRACTION, reason)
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
    first_post = plan.pairings[0].post.number if plan.pairings else 1
    roles = {0: Role.PRE, first_post: Role.POST}
    files = [
        (path, roles.get(number, Role.LATER_POST), "its file name says so")
        for number, path in sorted(case.phases.items())
    ]
    if case.subtraction:
        reason = "taken as a subtraction, and checked as one"
        if plan.pairings:
            reason = "not used, since both phases are there"
        files.append((case.subtraction, Role.SUBTRACTION, reason))
    files += [(path, Role.NOT_A_PHASE, "its file name names no phase") for path in case.others]
    return [SeriesRow(None, path.name, role, 1, count_slices(path), reason) for path, role, reason in files]
