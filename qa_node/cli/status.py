"""`qa-node status`"""

import json
from argparse import Namespace
from dataclasses import asdict

from qa_node.cli.common import show_table
from qa_node.node.worklist import StudyStatus, Worklist
from qa_node.settings import Settings

_COLUMNS = ("id", "study_uid", "sender", "state", "instances", "verdict", "delivery")


def run(arguments: Namespace, settings: Settings) -> int:
    """Prints the node's studies as a table, or as JSON."""
    with Worklist(settings.data_folder(), settings) as worklist:
        studies = worklist.studies()
    if arguments.json:
        print(json.dumps({"studies": [asdict(study) for study in studies]}, indent=1, default=str))
    else:
        show_table([[*_COLUMNS, "remarks"], *map(_row, studies)])
    return 0


def _row(study: StudyStatus) -> list[object]:
    remarks = [*study.findings, study.reason, study.delivery_error]
    for route in study.routes:
        remarks.append(f"{route.route}: {route.state}" + (f" ({route.reason})" if route.reason else ""))
    remarks += [f"released by {release.by}" for release in study.releases[-1:]]
    return [*(getattr(study, column) for column in _COLUMNS), "; ".join(filter(None, remarks))]
