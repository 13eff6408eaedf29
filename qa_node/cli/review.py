"""`qa-node review`"""

from argparse import Namespace
from contextlib import closing

from qa_node.cli.common import show
from qa_node.errors import UsageError
from qa_node.review.server.run import serve
from qa_node.review.server.sources import NodeSource, ResultsSource
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    """Serves the page of a results folder or of a node, until Ctrl+C."""
    if (arguments.results and arguments.data) or not (arguments.results or settings.data):
        raise UsageError("name either a results folder, or a node's folder with --data")

    def announce(address: str) -> None:
        show(f"Open {address}")
        show("Each decision is saved at once. Press Ctrl+C to stop.")

    with closing(ResultsSource(arguments.results) if arguments.results else NodeSource(settings)) as source:
        serve(source, arguments.port, announce)
    return 0
