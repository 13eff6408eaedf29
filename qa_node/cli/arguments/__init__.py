"""The commands and their flags, with one file for each group of commands.

Nothing here imports NumPy or another slow library, so `qa-node --help` answers at once.
"""

from argparse import ArgumentParser

from qa_node import __version__
from qa_node.cli.arguments import cohort, models, node


def build_parser() -> ArgumentParser:
    """Returns the parser of the `qa-node` command."""
    parser = ArgumentParser(
        prog="qa-node",
        description="Technical QA of breast DCE-MRI, for research and data curation. Not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"qa-node {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group in (node, cohort, models):
        group.add_commands(commands)
    return parser
