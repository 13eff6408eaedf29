"""The commands that evaluate detectors."""

from argparse import ArgumentParser
from pathlib import Path

from qa_node.cli.arguments.common import (
    ALLOW_CODE,
    DASK_SCHEDULER,
    DEVICE,
    Commands,
    add_command,
    add_out,
    add_recipe_flags,
)


def add_commands(commands: Commands) -> None:
    """Adds `benchmark` and `datasets`."""
    summary = "train detectors and evaluate them"
    benchmark = add_command(commands, "benchmark", summary, [DEVICE, ALLOW_CODE, DASK_SCHEDULER])
    add_out(benchmark, "where to write tables and models")
    benchmark.add_argument("--suite", choices=("phantom", "folder", "slices", "open", "paper"), help="default: phantom")
    benchmark.add_argument("--quick", action="store_true", help="tiny networks, few faults and one seed")
    benchmark.add_argument(
        "--ensemble", action="store_true", help="also rate the built-in checks, alone and with the default detector"
    )
    benchmark.add_argument("--seeds", type=int, metavar="N", help="default: 5")
    benchmark.add_argument("--normal", nargs="+", type=Path, metavar="PATH", help="folder suite: your normal scans")
    benchmark.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="folder suite: real scans of one anomaly group, or external_normal",
    )
    benchmark.add_argument("--slices", type=Path, metavar="NPZ", help="slices suite: arrays of real normal slices")
    benchmark.add_argument(
        "--external",
        action="append",
        default=[],
        metavar="PREFIX",
        help="slices suite: patients whose names start with this are of an external site",
    )
    benchmark.add_argument("--cases", type=Path, metavar="CSV", help="paper suite: ODELIA's implants and mastectomies")
    benchmark.add_argument(
        "--model", action="append", default=[], type=Path, metavar="DIR", help="rate this fitted model; may be repeated"
    )
    add_recipe_flags(benchmark)
    _add_datasets_folder(benchmark)

    datasets = add_command(commands, "datasets", "list the benchmark's public data sets, and download them")
    datasets.add_argument("names", nargs="*", metavar="NAME")
    datasets.add_argument("--suite", choices=("open", "paper"), help="all that this suite needs")
    datasets.add_argument("--download", action="store_true", help="fetch what is missing; resumes where it stopped")
    _add_datasets_folder(datasets)


def _add_datasets_folder(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--datasets", type=Path, default=Path("datasets"), metavar="DIR", help="their folder (default: datasets)"
    )
