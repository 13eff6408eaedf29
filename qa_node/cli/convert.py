"""`qa-node convert`"""

from argparse import Namespace

from qa_node.cli.common import exit_status, show
from qa_node.results import Verdict
from qa_node.settings import Settings
from qa_node.workflows.convert import convert_paths, count_failed
from qa_node.workflows.data_set import RECORD


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    entries = convert_paths(arguments.paths, arguments.out, settings, shift=arguments.shift)
    for entry in entries:
        if entry["verdict"] != Verdict.PASS:
            show(f"{'converted, but flagged' if entry['folders'] else 'not converted'}: {entry['source']}")
            for finding in entry["findings"]:
                show(f"  {finding['code']}: {finding['message']}")
        if entry["omitted"]:
            show(f"not written, being unreadable or incomplete: {', '.join(entry['omitted'])} of {entry['source']}")
    converted = sum(bool(entry["folders"]) for entry in entries)
    show(f"{converted} of {len(entries)} studies converted. See {arguments.out / RECORD}")
    return exit_status(failed=count_failed(entries))
