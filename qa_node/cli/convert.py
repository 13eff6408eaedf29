"""`qa-node convert`"""

from argparse import Namespace

from qa_node.cli.common import exit_status, show
from qa_node.results import Verdict
from qa_node.runtime.memory import keep_freed_memory
from qa_node.settings import Settings
from qa_node.workflows.convert import convert_paths, count_failed
from qa_node.workflows.data_set import RECORD
from qa_node.workflows.study_images import ImageOptions


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    keep_freed_memory()
    options = ImageOptions(shift=arguments.shift, repair=arguments.repair, tissue_map=arguments.tissue_map)
    entries = convert_paths(arguments.paths, arguments.out, settings, options)
    for entry in entries:
        if entry["repairs"]:
            kinds = dict.fromkeys(repair["kind"] for repair in entry["repairs"])
            show(f"repaired ({', '.join(kinds)}): {entry['source']}")
        if entry["verdict"] != Verdict.PASS:
            show(f"{'converted, but flagged' if entry['folders'] else 'not converted'}: {entry['source']}")
            for finding in entry["findings"]:
                show(f"  {finding['code']}: {finding['message']}")
            if entry.get("not_repaired"):
                show(f"  not repaired: {entry['not_repaired']}")
        if entry["omitted"]:
            names = ", ".join(entry["omitted"])
            show(f"not written, being unreadable, incomplete or misplaced: {names} of {entry['source']}")
    converted = sum(bool(entry["folders"]) for entry in entries)
    show(f"{converted} of {len(entries)} studies converted. See {arguments.out / RECORD}")
    return exit_status(failed=count_failed(entries))
