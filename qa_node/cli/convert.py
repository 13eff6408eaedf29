"""`qa-node convert`"""

from argparse import Namespace

from qa_node.cli.common import show
from qa_node.imaging.discover import studies_in
from qa_node.results import Verdict
from qa_node.settings import Settings
from qa_node.workflows.convert import RECORD, convert_all


def run(arguments: Namespace, settings: Settings) -> int:
    out = arguments.out
    entries = convert_all(studies_in(arguments.paths, out), out, settings.rules, shift=arguments.shift)
    for entry in entries:
        if entry["verdict"] != Verdict.PASS:
            show(f"{'converted, but flagged' if entry['folders'] else 'not converted'}: {entry['source']}")
            for finding in entry["findings"]:
                show(f"  {finding['code']}: {finding['message']}")
    show(f"{sum(bool(entry['folders']) for entry in entries)} of {len(entries)} studies converted. See {out / RECORD}")
    return 0
