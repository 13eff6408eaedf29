"""`qa-node export`"""

from argparse import Namespace
from collections import Counter
from dataclasses import fields

from qa_node.cli.common import exit_status, show
from qa_node.runtime.memory import keep_freed_memory
from qa_node.settings import Settings
from qa_node.workflows import key_table
from qa_node.workflows.data_set import RECORD
from qa_node.workflows.export import DATA_SHEET, HOSPITALS, ExportRequest, export_results
from qa_node.workflows.export_tables import EXCLUDED, MANIFEST


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    keep_freed_memory()
    request = ExportRequest(**{flag.name: getattr(arguments, flag.name) for flag in fields(ExportRequest)})
    export = export_results(request)
    for remark in export.remarks:
        show(remark)
    for title, rows in (("Left out", export.excluded), ("Kept", export.kept)):
        reasons = Counter(row["reason"].split(" of ")[0] for row in rows)  # "duplicate of X" counts as "duplicate"
        show(f"{title}: {len(rows)}" + "".join(f"; {reason}: {count}" for reason, count in reasons.most_common()))
    show(f"See {request.out / MANIFEST} and {request.out / DATA_SHEET}")
    show(f"The key to the pseudonyms: {request.results / key_table.FILE}")
    show(f"A sheet for each hospital: {request.results / HOSPITALS}")
    private = [name for name in (MANIFEST, EXCLUDED, RECORD) if (request.out / name).exists()]
    show(f"When you pass the data set on, leave out the files with paths and UIDs: {', '.join(private)}")
    return exit_status(failed=export.failed)
