"""The commands with which a physicist validates qa-node at her site, and compares sites."""

from pathlib import Path

from qa_node.cli.arguments.common import Commands, add_command, add_out


def add_commands(commands: Commands) -> None:
    """Adds `validate` and `summary`."""
    validate = add_command(
        commands, "validate", "draw a sample to rate blind, or compare the verdicts with the ratings"
    )
    validate.add_argument("results", type=Path, metavar="RESULTS", help="a folder that `check` or `report` wrote")
    step = validate.add_mutually_exclusive_group()
    step.add_argument("--sample", type=int, metavar="N", help="draw N studies, which `qa-node review` then shows blind")
    step.add_argument("--decisions", type=Path, metavar="PATH", help="a table of ratings, with `id` and `decision`")

    summary = add_command(
        commands, "summary", "write figures about no single patient, or compare those of several sites"
    )
    summary.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a results folder, or a summary.json")
    add_out(summary, "where to write summary.json and summary.html")
