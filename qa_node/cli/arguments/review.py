"""The command that serves the review page."""

from argparse import BooleanOptionalAction
from pathlib import Path

from qa_node.cli.arguments.common import DATA, Commands, add_command


def add_commands(commands: Commands) -> None:
    """Adds `review`."""
    summary = "view the images and decide about them in a browser; with --data, also work through a node's studies"
    review = add_command(commands, "review", summary, [DATA])
    review.add_argument(
        "results", nargs="?", type=Path, metavar="RESULTS", help="a folder that `check` or `report` wrote"
    )
    review.add_argument(
        "--blind", action=BooleanOptionalAction, help="rate the sample of `validate` (default: while it lacks ratings)"
    )
    review.add_argument("--port", type=int, metavar="N", help="on 127.0.0.1 (default: the first free one from 8642)")
