"""`qa-node serve`"""

from argparse import Namespace

from qa_node.errors import UsageError
from qa_node.flows.launch import children
from qa_node.node.server import serve
from qa_node.settings import Settings


def _on_worker_exit(status: int) -> None:
    if status == 2:
        raise UsageError("the worker cannot start with these settings; see its message above")


def run(arguments: Namespace, settings: Settings) -> int:
    serve(settings, lambda: children(settings, _on_worker_exit))
    return 0
