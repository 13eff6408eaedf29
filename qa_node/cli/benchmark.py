"""`qa-node benchmark`"""

import math
from argparse import Namespace
from dataclasses import fields

from qa_node.cli.common import show, show_table
from qa_node.errors import needs_extra
from qa_node.settings import Settings

with needs_extra("research", "the benchmark"):
    from qa_node.workflows.benchmark import BenchmarkRequest, run_benchmark

# Those that the suite has are printed.
_COLUMNS = ["group_weighted", "sample_weighted", "held_out", "worst_group", "external_normal", "external_calibrated"]


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the benchmark, and prints each detector's main AUROCs."""
    request = BenchmarkRequest(**{field.name: getattr(arguments, field.name) for field in fields(BenchmarkRequest)})
    summary = run_benchmark(request, settings)
    columns = [column for column in _COLUMNS if column in summary.aurocs]
    rows = [["AUROC", *columns]]
    for detector, aurocs in summary.aurocs[columns].iterrows():
        rows.append([detector, *("absent" if math.isnan(auroc) else f"{auroc:.3f}" for auroc in aurocs)])
    show_table(rows)
    if summary.absent_groups:
        show(f"Absent for lack of data: {', '.join(summary.absent_groups)}.")
    show(summary.caveat)
    show(f"See {request.out / 'report.html'}; the tables lie beside it.")
    return 0
