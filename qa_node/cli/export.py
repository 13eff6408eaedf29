"""`qa-node export`"""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from functools import partial

from qa_node.cli.common import exit_status, show
from qa_node.dataset import key_table
from qa_node.dataset.apply import SET_ASIDE
from qa_node.dataset.export import HOSPITALS
from qa_node.dataset.folder import RECORD
from qa_node.dataset.plan import Action, Step
from qa_node.dataset.tables import DATA_SHEET, EXCLUDED, MANIFEST
from qa_node.runtime.memory import keep_freed_memory
from qa_node.settings import Settings
from qa_node.workflows.export import ExportRequest, export_results


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    keep_freed_memory()
    request = ExportRequest(**{flag.name: getattr(arguments, flag.name) for flag in fields(ExportRequest)})
    export = export_results(request, settings, partial(show_plan, dry_run=request.dry_run))
    for remark in export.remarks:
        show(remark)
    for title, rows in (("Left out", export.excluded), ("Kept", export.kept)):
        reasons = Counter(row["reason"].split(" of ")[0] for row in rows)  # "duplicate of X" counts as "duplicate"
        show(f"{title}: {len(rows)}" + "".join(f"; {reason}: {count}" for reason, count in reasons.most_common()))
    if not request.dry_run:
        show(f"See {request.out / MANIFEST} and {request.out / DATA_SHEET}")
        show(f"The key to the pseudonyms: {request.results / key_table.FILE}")
        show(f"A sheet for each hospital: {request.results / HOSPITALS}")
        show(_on_passing_it_on(request))
    return exit_status(failed=export.failed)


def _on_passing_it_on(request: ExportRequest) -> str:
    if request.results.resolve().is_relative_to(request.out.resolve()):
        return f"Do not pass {request.out} on: it holds the results, which name patients. Export into a new folder."
    private = [name for name in (MANIFEST, EXCLUDED, RECORD, SET_ASIDE) if (request.out / name).exists()]
    return f"When you pass the data set on, leave out what is private: {', '.join(private)}"


def show_plan(plan: Sequence[Step], *, dry_run: bool) -> None:
    """Prints each step that takes a file away or keeps one that is not listed. A dry run prints what it writes too."""
    for step in plan:
        is_routine = step.action is Action.WRITE or (step.action is Action.REPLACE and not step.is_about_an_image)
        if step.action is not Action.UNCHANGED and (dry_run or not is_routine):
            show(str(step))
    counts = Counter(step.action for step in plan)
    show("Files: " + "; ".join(f"{action}: {counts[action]}" for action in Action if counts[action]))
    if dry_run:
        show("This is a dry run. Nothing is changed.")
    elif counts[Action.SET_ASIDE]:
        show(f"What is set aside goes to the folder {SET_ASIDE} in the data set. Delete it if you do not need it.")
