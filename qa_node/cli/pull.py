"""`qa-node pull`"""

from argparse import Namespace

from qa_node.cli.common import show
from qa_node.settings import Settings
from qa_node.workflows.pull import PullRequest, pull_studies


def run(arguments: Namespace, settings: Settings) -> int:
    """Pulls the studies and prints what went wrong. Returns 1 if anything did."""
    request = PullRequest(**{name: getattr(arguments, name) for name in PullRequest._fields})
    result = pull_studies(request, settings, show)
    for problem in result.problems:
        show(problem)
    return 1 if result.problems else 0
