"""`qa-node export`"""

from argparse import Namespace
from collections import Counter

from qa_node.cli.common import exit_status, show
from qa_node.settings import Settings
from qa_node.workflows.export import MANIFEST, export_results


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    export = export_results(
        arguments.results,
        arguments.out,
        layout=arguments.layout,
        decisions_file=arguments.decisions,
        reviewed_only=arguments.reviewed_only,
        shift=arguments.shift,
    )
    for remark in export.remarks:
        show(remark)
    for title, rows in (("Left out", export.excluded), ("Kept", export.kept)):
        reasons = Counter(row["reason"].split(" of ")[0] for row in rows)  # "duplicate of X" counts as "duplicate"
        show(f"{title}: {len(rows)}" + "".join(f"; {reason}: {count}" for reason, count in reasons.most_common()))
    show(f"See {arguments.out / MANIFEST}")
    return exit_status(failed=export.failed)
