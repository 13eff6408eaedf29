"""`qa-node inspect`: print the role of each series, and the chosen phases."""

import json
from argparse import Namespace
from typing import Any

from qa_node.cli.common import exit_status, show, show_table
from qa_node.dce.series_table import SeriesRow
from qa_node.settings import Settings
from qa_node.workflows.inspect import count_failed, inspect_studies


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    studies = inspect_studies(arguments.paths, settings)
    if arguments.json:
        print(json.dumps({"studies": studies}, indent=1))
    else:
        for study in studies:
            _show_study(study)
    return exit_status(failed=count_failed(studies))


def _show_study(study: dict[str, Any]) -> None:
    show(f"{study['id']}  {study['source']}")
    show_table([SeriesRow._fields, *(list(series.values()) for series in study["series"])], "  ")
    for remark in study["findings"] + study["notes"]:
        show(f"  {remark['code']}: {remark['message']}")
    show()
