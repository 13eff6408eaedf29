"""`qa-node retry`, `complete` and `discard`: they change the ledger, and the running node does the rest."""

from argparse import Namespace

from qa_node.cli.common import open_ledger, show
from qa_node.errors import UsageError
from qa_node.settings import Settings

# The states that each command applies to, and the one that it leads to.
_MOVES = {
    "retry": (("failed", "held", "done"), "queued"),
    "complete": (("receiving", "waiting"), "queued"),
    "discard": (("failed", "held", "waiting"), "discarding"),
}


def run(arguments: Namespace, settings: Settings) -> int:
    ledger, (states, new_state) = open_ledger(settings), _MOVES[arguments.command]
    studies = arguments.studies or [study["id"] for study in ledger.overview() if study["state"] == "failed"]
    if arguments.command == "retry":
        ledger.hurry_deliveries()
    refused = [study for study in studies if not ledger.command(study, states, new_state)]
    show(f"{len(studies) - len(refused)} {new_state}.")
    if refused:
        raise UsageError(
            f"`{arguments.command}` takes the id or UID of a study that is {' or '.join(states)} and still has its "
            f"images, which is not so for {', '.join(refused)}; see `qa-node status`"
        )
    return 0
