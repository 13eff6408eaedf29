"""`qa-node summary`"""

from argparse import Namespace

from qa_node.cli.common import show
from qa_node.settings import Settings
from qa_node.workflows.summary import PAGE, summarise


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    summary = summarise(arguments.inputs, arguments.out)
    for warning in filter(None, (summary.repeated_names, *summary.differences)):
        show(warning)
    show(f"Studies: {summary.studies}. Sites: {len(summary.sites)}. Open {arguments.out / PAGE}")
    return 0
