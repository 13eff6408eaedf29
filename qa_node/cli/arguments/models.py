"""The commands that make a learned model, and those that evaluate detectors."""

from argparse import ArgumentParser
from pathlib import Path

from qa_node.cli.arguments.common import (
    ALLOW_CODE,
    DASK_SCHEDULER,
    DEVICE,
    FALSE_ALARM_RATE,
    MODEL_FLAGS,
    PROFILE,
    Commands,
    add_command,
    add_decisions,
    add_out,
    add_paths,
)


def add_commands(commands: Commands) -> None:
    """Adds `fit`, `calibrate`, `benchmark` and `datasets`."""
    _add_fit_and_calibrate(commands)
    _add_benchmark_and_datasets(commands)


def _add_fit_and_calibrate(commands: Commands) -> None:
    summary = "learn and calibrate a model from your scans"
    fit = add_command(commands, "fit", summary, [PROFILE, DEVICE, FALSE_ALARM_RATE, DASK_SCHEDULER])
    add_paths(fit)
    add_out(fit, "the model's folder")
    fit.add_argument(
        "--seed", type=int, default=0, help="with the scans, it decides the split and the training (default 0)"
    )
    fit.add_argument("--keep-odd", action="store_true", help="also learn from scans that pass but look unlike the rest")
    add_decisions(fit)
    _add_recipe_flags(fit)

    summary = "adapt a model to a new site, from about ten normal studies"
    calibrate = add_command(commands, "calibrate", summary, [PROFILE, *MODEL_FLAGS], module="fit")
    add_paths(calibrate)
    add_out(calibrate, "the adapted model's folder")
    add_decisions(calibrate)


def _add_benchmark_and_datasets(commands: Commands) -> None:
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
    _add_recipe_flags(benchmark)
    _add_datasets_folder(benchmark)

    datasets = add_command(commands, "datasets", "list the benchmark's public data sets, and download them")
    datasets.add_argument(
        "names", nargs="*", metavar="NAME", help="the data sets to list or download (default: list all)"
    )
    datasets.add_argument("--suite", choices=("open", "paper"), help="all that this suite needs")
    datasets.add_argument("--download", action="store_true", help="fetch what is missing; resumes where it stopped")
    _add_datasets_folder(datasets)


def _add_datasets_folder(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--datasets", type=Path, default=Path("datasets"), metavar="DIR", help="their folder (default: datasets)"
    )


def _add_recipe_flags(parser: ArgumentParser) -> None:
    """Adds the flags that choose which detectors are trained."""
    parser.add_argument(
        "--detector",
        action="append",
        metavar="NAME",
        help="a recipe's name or TOML file; may be repeated (default: `default`)",
    )
    parser.add_argument("--size", choices=("quick", "small", "paper"), help="of the recipes (default: small)")
    parser.add_argument("--backbone", metavar="ID", help="for PatchCore: a Hugging Face id, a folder or MODULE:CLASS")
