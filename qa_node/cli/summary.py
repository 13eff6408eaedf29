"""`qa-node summary`"""

from argparse import Namespace

from qa_node.cli.common import show
from qa_node.settings import Settings
from qa_node.workflows.summary import PAGE, summarise


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    summary = summarise(arguments.inputs, arguments.out)
    for difference in summary.differences:
        show(difference)
    show(f"Studies: {summary.studies}. Sites: {len(summary.sites)}. Open {arguments.out / PAGE}")
    return 0
