"""`qa-node serve`"""

from argparse import Namespace

from qa_node.settings import Settings
from qa_node.workflows.serve import serve


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the node until it is stopped."""
    serve(settings)
    return 0
