"""`qa-node status`"""

import json
from argparse import Namespace
from dataclasses import asdict
from datetime import datetime

from qa_node.cli.common import show, show_table
from qa_node.node.worklist import StudyStatus, Worklist
from qa_node.settings import Settings

_COLUMNS = ("state", "instances", "verdict", "delivery")


def run(arguments: Namespace, settings: Settings) -> int:
    """Prints the node's studies as a table, or as JSON."""
    with Worklist(settings.data_folder(), settings) as worklist:
        studies, is_running, is_shadow = worklist.studies(), worklist.is_running(), worklist.is_shadow()
    if arguments.json:
        node = {"running": is_running, "shadow": is_shadow}
        print(json.dumps(node | {"studies": [asdict(study) for study in studies]}, indent=1, default=str))
        return 0
    show_table([["id", "received", "scanner", *_COLUMNS, "remarks"], *map(_row, studies)])
    show(f"The node is {'running' if is_running else 'not running'}{', and is set to shadow mode' * is_shadow}.")
    if would_hold := sum(any(route.would_hold for route in study.routes) for study in studies):
        show(f"Shadow mode would have held {would_hold} of {len(studies)} studies.")
    return 0


def _row(study: StudyStatus) -> list[object]:
    findings = [str(fault) for fault in study.faults if fault.code in study.findings]
    remarks = [*dict.fromkeys(findings), study.reason, study.delivery_error]
    for route in study.routes:
        remarks.append(f"{route.route}: {route.state}" + (f" ({route.reason})" if route.reason else ""))
        remarks.append(route.would_hold and f"would have been held ({route.would_hold})")
    remarks += [f"released by {release.by} on {_minute(release.at)}" for release in study.releases[-1:]]
    first = [study.id, study.received_at and _minute(study.received_at), study.site or study.sender]
    return [*first, *(getattr(study, column) for column in _COLUMNS), "; ".join(filter(None, remarks))]


def _minute(iso_time: str) -> str:
    return f"{datetime.fromisoformat(iso_time):%Y-%m-%d %H:%M}"
