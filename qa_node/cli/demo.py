"""`qa-node demo`"""

from argparse import Namespace

from qa_node.cli.common import show, show_table
from qa_node.settings import Settings
from qa_node.workflows.demo import run_demo


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the demo and prints its verdicts. Returns 1 if a study did not get the expected findings."""
    folder, results = run_demo(arguments.out, show)
    rows = [
        (name, status.verdict or status.reason, " ".join(status.findings), status.report) for name, status, _ in results
    ]
    show()
    show_table([("phantom study", "verdict", "findings", "Structured Report"), *rows])
    show()
    show(f"The reports are in {folder.reports}.")
    show(f"To see the images and findings on a page: qa-node report --data {folder.root}")
    show(f"To see the runs in Prefect: qa-node serve --data {folder.root}")
    return 0 if all(result.as_expected for result in results) else 1
