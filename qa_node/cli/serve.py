"""`qa-node serve`"""

from argparse import Namespace

from qa_node.flows.launch import children
from qa_node.node.peers import tls_context
from qa_node.node.server import serve
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    settings.check_exposure()
    tls_context(settings, server=False)  # a bad certificate is better found now than at the first delivery
    serve(settings, lambda: children(settings))
    return 0
