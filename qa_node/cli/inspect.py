"""`qa-node inspect`"""

import json
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from typing import Any

from qa_node.cli.common import show, show_table
from qa_node.dce.series_table import SeriesRow, series_rows
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.study import Examination
from qa_node.runtime.parallel import map_on_processes, map_serially
from qa_node.settings import Settings

_STUDIES_FOR_ALL_CORES = 30


def run(arguments: Namespace, settings: Settings) -> int:
    study_refs, studies = studies_in(arguments.paths), list[dict[str, Any]]()
    spread = map_on_processes if len(study_refs) >= _STUDIES_FOR_ALL_CORES else map_serially
    spread(
        "Reading headers", partial(_describe, settings=settings), study_refs, lambda _, each: studies.append(each or {})
    )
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


def _describe(study_ref: StudyRef, settings: Settings) -> dict[str, Any]:
    examination = Examination(study_ref.read(), settings.rules).plan_phases()
    return {
        "id": study_ref.id,
        "source": study_ref.source,
        "phases": examination.phases,
        "series": [row._asdict() for row in series_rows(examination.study, examination.plan, examination.phases)],
        "findings": [asdict(examination.problem)] if examination.problem else [],
        "notes": [asdict(note) for note in examination.notes],
    }
