"""Each series or file of a study, with its role and the reason, as `inspect` and the report show them."""

from typing import NamedTuple

from qa_node.dce.plan import PhasePlan
from qa_node.dce.roles import Role
from qa_node.imaging.series import Series
from qa_node.imaging.study import FileStudy, Study
from qa_node.imaging.volume_files import count_slices


class SeriesRow(NamedTuple):
    number: int | None
    description: str
    role: str
    volumes: int | None
    slices: int | None
    reason: str


def series_rows(study: Study, plan: PhasePlan | None, phases: dict | None) -> list[SeriesRow]:
    if isinstance(study, FileStudy):
        return _files(study, phases)
    return [_series(plan, each) for each in plan.series] if plan else []


def _series(plan: PhasePlan, series: Series) -> SeriesRow:
    role, reason = plan.account(series)
    images = sum(instance.has_pixels for instance in series.instances)
    volumes, slices = (1, images) if images else (None, None)
    if series.stacks:
        volumes, slices = sum(len(stack.volumes) for stack in series.stacks), series.stacks[0].slices
    return SeriesRow(series.header.number, series.header.description, role, volumes, slices, reason)


def _files(case: FileStudy, phases: dict | None) -> list[SeriesRow]:
    first_post = phases["post"]["index"] if phases else 1
    roles = {
        path: Role.PRE if n == 0 else Role.POST if n == first_post else Role.LATER_POST
        for n, path in sorted(case.phases.items())
    }
    rows = [(path, role, "its file name says so") for path, role in roles.items()]
    if case.subtraction:
        reason = "not used, since both phases are there" if phases else "taken as a subtraction, and checked as one"
        rows.append((case.subtraction, Role.SUBTRACTION, reason))
    rows += [(path, Role.NOT_A_PHASE, "its file name names no phase") for path in case.others]
    return [SeriesRow(None, path.name, role, 1, count_slices(path), reason) for path, role, reason in rows]
