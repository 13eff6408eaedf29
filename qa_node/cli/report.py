"""`qa-node report`"""

from argparse import Namespace

from qa_node.cli.audits import show_audit
from qa_node.settings import Settings
from qa_node.workflows.report import default_report_folder, report_node


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    out = arguments.out or default_report_folder(settings)
    show_audit(report_node(settings, out, arguments.decisions, arguments.profile), out)
    return 0
