"""The commands that audit and review studies, build a data set, and validate or compare sites."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from qa_node.cli.arguments.common import (
    ALLOW_CODE,
    DASK_SCHEDULER,
    DATA,
    MODEL_FLAGS,
    PROFILE,
    Commands,
    SettingFlag,
    add_command,
    add_decisions,
    add_out,
    add_paths,
)

FALSE_DISCOVERY_RATE = SettingFlag(
    "false_discovery_rate", "RATE", "with --learn: rough share of its flags that may be false (default 0.1)"
)


def add_commands(commands: Commands) -> None:
    """Adds `check`, `report`, `export`, `inspect`, `convert`, `review`, `validate` and `summary`."""
    _add_check(commands)
    _add_report(commands)
    _add_export(commands)
    _add_inspect(commands)
    _add_convert(commands)
    _add_review(commands)
    _add_validate_and_summary(commands)


def _add_check(commands: Commands) -> None:
    summary = "assess studies on disk, compare them, and write a report; a rerun does only what changed"
    check = add_command(commands, "check", summary, [PROFILE, *MODEL_FLAGS, FALSE_DISCOVERY_RATE, DASK_SCHEDULER])
    add_paths(check)
    add_out(check, "where to write results and reports")
    check.add_argument("--strict", action="store_true", help="exit with status 1 if any study does not pass")
    check.add_argument("--learn", action="store_true", help="also flag what is unlike the rest of the cohort")
    check.add_argument("--site-level", type=int, metavar="N", help="sites are the folders N levels below PATH")
    check.add_argument("--site-header", metavar="KEYWORD", help="sites come from this header, such as StationName")
    check.add_argument("--sites", type=Path, metavar="CSV", help="a table with each study's or patient's `site`")
    check.add_argument("--split", type=Path, metavar="CSV", help="a table with each one's `split`, to find leaks")
    add_decisions(check)


def _add_report(commands: Commands) -> None:
    report = add_command(commands, "report", "write the report of all that a node has received", [DATA])
    report.add_argument("--out", type=Path, metavar="DIR", help="default: `report` in the node's folder")
    report.add_argument("--profile", metavar="NAME|FILE", help="judge again by these limits; the node is not changed")
    add_decisions(report)


def _add_export(commands: Commands) -> None:
    export = add_command(commands, "export", "write the studies that are accepted, or that pass", [ALLOW_CODE])
    export.add_argument("results", type=Path, metavar="RESULTS", help="the folder that `check` or `report` wrote")
    add_out(export, "the data set's folder")
    export.add_argument(
        "--layout",
        type=str.lower,
        choices=("manifest", "odelia", "nnunet"),
        help="tables alone, or with the images as NIfTI (default: manifest; with --repair or --tissue-map, odelia)",
    )
    export.add_argument("--reviewed-only", action="store_true", help="keep no study that was not accepted")
    _add_image_flags(export)
    add_decisions(export)
    export.add_argument("--labels", type=Path, metavar="CSV", help="a table with labels for each study or breast")
    export.add_argument(
        "--label-columns", nargs="+", default=(), metavar="NAME", help="the labels to export, beside ODELIA's own"
    )
    export.add_argument("--split", type=Path, metavar="CSV", help="your split (default: that of `check`, or a new one)")
    export.add_argument("--test-percent", type=int, metavar="N", help="the test set of a new split (default 20)")
    export.add_argument(
        "--channels",
        nargs="+",
        default=(),
        metavar="NAME",
        help="for nnunet (default: Pre Post_1 Sub_1, and T2 if all have it)",
    )
    export.add_argument("--target", metavar="MASK", help="for nnunet: the mask to learn (default: the most common one)")


def _add_inspect(commands: Commands) -> None:
    inspect = add_command(commands, "inspect", "show each series' role and why, from headers alone")
    add_paths(inspect)
    inspect.add_argument("--json", action="store_true", help="print JSON")


def _add_convert(commands: Commands) -> None:
    convert = add_command(commands, "convert", "write studies as NIfTI in ODELIA's layout", [PROFILE])
    add_paths(convert)
    add_out(convert, "the data set's folder")
    _add_image_flags(convert)


def _add_image_flags(parser: ArgumentParser) -> None:
    """Adds the flags that say how images are written."""
    parser.add_argument("--dry-run", action="store_true", help="print what would be written and deleted, and stop")
    parser.add_argument("--repair", action="store_true", help="correct what can be corrected, and assess it again")
    parser.add_argument("--tissue-map", action="store_true", help="also write the labels of the tissue network")
    parser.add_argument(
        "--shift", action="store_true", help="shift Sub_1 by its minimum as ODELIA does (default: signed)"
    )


def _add_review(commands: Commands) -> None:
    summary = "view the images and decide about them in a browser; with --data, also work through a node's studies"
    review = add_command(commands, "review", summary, [DATA])
    review.add_argument(
        "results", nargs="?", type=Path, metavar="RESULTS", help="a folder that `check` or `report` wrote"
    )
    review.add_argument(
        "--blind", action=BooleanOptionalAction, help="rate the sample of `validate` (default: while it lacks ratings)"
    )
    review.add_argument("--port", type=int, metavar="N", help="on 127.0.0.1 (default: the first free one from 8642)")


def _add_validate_and_summary(commands: Commands) -> None:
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
