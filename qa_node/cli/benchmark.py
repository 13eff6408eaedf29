"""`qa-node benchmark`"""

import math
from argparse import Namespace
from dataclasses import fields

from qa_node.cli.common import show, show_table
from qa_node.errors import needs_extra
from qa_node.settings import Settings

with needs_extra("research", "the benchmark"):
    from qa_node.workflows.benchmark import BenchmarkRequest, run_benchmark


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the benchmark, and prints each detector's main AUROCs and sensitivities."""
    request = BenchmarkRequest(**{field.name: getattr(arguments, field.name) for field in fields(BenchmarkRequest)})
    results = run_benchmark(request, settings, as_flow=True)
    overview = results.overview()
    rows = [["AUROC", *overview.columns]]
    for detector, values in overview.iterrows():
        rows.append([detector, *("absent" if math.isnan(value) else f"{value:.3f}" for value in values)])
    show_table(rows)
    if results.absent_groups:
        show(f"Absent for lack of data: {', '.join(results.absent_groups)}.")
    show(results.caveat)
    show(f"See {request.out / 'report.html'}; the tables lie beside it.")
    return 0
