"""`qa-node inspect`"""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from qa_node.assess import Examination
from qa_node.cli.common import show, show_table, studies_in
from qa_node.dce.plan import Plan
from qa_node.dce.roles import Role
from qa_node.imaging.series import Series
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import count_slices
from qa_node.settings import Settings

_COLUMNS = ("number", "description", "role", "volumes", "slices", "reason")


def run(arguments: Namespace, settings: Settings) -> int:
    studies = [_describe(Examination(study, settings.rules).plan_phases()) for study in studies_in(arguments.paths)]
    if arguments.json:
        print(json.dumps({"studies": studies}, indent=1))
        return 0
    for study in studies:
        show(f"{study['id']}  {study['source']}")
        show_table([_COLUMNS, *([series[column] for column in _COLUMNS] for series in study["series"])], "  ")
        for remark in study["findings"] + study["notes"]:
            show(f"  {remark['code']}: {remark['message']}")
        show()
    return 0


def _describe(examination: Examination) -> dict[str, Any]:
    study, plan = examination.study, examination.plan
    if isinstance(study, FileStudy):
        series = _files(study, examination.phases)
    else:
        series = [_series(plan, each) for each in plan.series] if plan else []
    return {
        "id": study.id,
        "source": study.source,
        "phases": examination.phases,
        "series": series,
        "findings": [asdict(examination.problem)] if examination.problem else [],
        "notes": [asdict(note) for note in examination.notes],
    }


def _series(plan: Plan, series: Series) -> dict[str, Any]:
    role, reason = plan.account(series)
    images = sum(instance.has_pixels for instance in series.instances)
    volumes, slices = (1, images) if images else (None, None)
    if series.stacks:
        volumes, slices = sum(len(stack.volumes) for stack in series.stacks), series.stacks[0].slices
    return dict(
        zip(_COLUMNS, (series.header.number, series.header.description, role, volumes, slices, reason), strict=True)
    )


def _files(case: FileStudy, phases: dict | None) -> list[dict[str, Any]]:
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
    return [
        dict(zip(_COLUMNS, (None, path.name, role, 1, count_slices(path), reason), strict=True))
        for path, role, reason in rows
    ]
