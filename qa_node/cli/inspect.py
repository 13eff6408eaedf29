"""`qa-node inspect`"""

import json
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from typing import Any

from qa_node.assess import Examination
from qa_node.cli.common import show, show_table
from qa_node.dce.accounts import SeriesRow, series_rows
from qa_node.imaging.discover import studies_in
from qa_node.imaging.leads import Lead
from qa_node.settings import Settings
from qa_node.spread import on_all_cores, one_by_one

_STUDIES_FOR_ALL_CORES = 30


def run(arguments: Namespace, settings: Settings) -> int:
    leads, studies = studies_in(arguments.paths), list[dict[str, Any]]()
    spread = on_all_cores if len(leads) >= _STUDIES_FOR_ALL_CORES else one_by_one
    spread("Reading headers", partial(_describe, settings=settings), leads, lambda _, each: studies.append(each or {}))
    if arguments.json:
        print(json.dumps({"studies": studies}, indent=1))
        return 0
    for study in filter(None, studies):
        show(f"{study['id']}  {study['source']}")
        show_table([SeriesRow._fields, *(list(series.values()) for series in study["series"])], "  ")
        for remark in study["findings"] + study["notes"]:
            show(f"  {remark['code']}: {remark['message']}")
        show()
    return 0


def _describe(lead: Lead, settings: Settings) -> dict[str, Any]:
    examination = Examination(lead.read(), settings.rules).plan_phases()
    return {
        "id": lead.id,
        "source": lead.source,
        "phases": examination.phases,
        "series": [row._asdict() for row in series_rows(examination.study, examination.plan, examination.phases)],
        "findings": [asdict(examination.problem)] if examination.problem else [],
        "notes": [asdict(note) for note in examination.notes],
    }
