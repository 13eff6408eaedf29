"""`qa-node doctor`"""

from argparse import Namespace

from qa_node.cli.common import show_table
from qa_node.settings import Settings
from qa_node.workflows.doctor import check_machine


def run(arguments: Namespace, settings: Settings) -> int:
    """Prints one line for each check. Returns 1 if any failed."""
    results = check_machine(settings)
    show_table(("ok" if result.ok else "FAIL", result.name, result.text) for result in results)
    return 0 if all(result.ok for result in results) else 1
