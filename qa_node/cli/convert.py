"""`qa-node convert`"""

from argparse import Namespace
from functools import partial

from qa_node.cli.common import exit_status, show
from qa_node.cli.export import show_plan
from qa_node.dataset.folder import RECORD
from qa_node.dataset.images import ImageOptions, omissions
from qa_node.results import Verdict
from qa_node.runtime.memory import keep_freed_memory
from qa_node.settings import Settings
from qa_node.workflows.convert import convert_paths, count_failed


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    keep_freed_memory()
    options = ImageOptions(shift=arguments.shift, repair=arguments.repair, tissue_map=arguments.tissue_map)
    dry_run, announce = arguments.dry_run, partial(show_plan, dry_run=arguments.dry_run)
    entries = convert_paths(arguments.paths, arguments.out, settings, options, dry_run=dry_run, announce=announce)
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
        for name, cause in omissions(entry):
            show(f"not written, since {cause}: {name} of {entry['source']}")
    if not dry_run:
        converted = sum(bool(entry["folders"]) for entry in entries)
        show(f"{converted} of {len(entries)} studies converted. See {arguments.out / RECORD}")
    return exit_status(failed=count_failed(entries))
