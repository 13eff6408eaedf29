"""`qa-node check`"""

import sys
from argparse import Namespace
from dataclasses import fields

from qa_node.cli.audits import show_audit
from qa_node.cli.common import exit_status
from qa_node.results import Verdict
from qa_node.runtime.memory import keep_freed_memory
from qa_node.settings import Settings
from qa_node.workflows.check import CheckRequest, check_cohort


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    request = CheckRequest(**{each.name: getattr(arguments, each.name) for each in fields(CheckRequest)})
    keep_freed_memory()
    try:
        audit = check_cohort(request, settings)
    except KeyboardInterrupt:
        print("qa-node: interrupted; the same command goes on from here", file=sys.stderr)
        raise
    show_audit(audit, request.out)
    all_pass = all(entry.assessment.verdict is Verdict.PASS for entry in audit.entries)
    return exit_status(failed=audit.failed) or (1 if arguments.strict and not all_pass else 0)
