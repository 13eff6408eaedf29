"""How a command is declared, and the flags that several groups of commands share."""

import argparse
import os
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[ArgumentParser]"


class SettingFlag(NamedTuple):
    """A flag that overrides the setting of the same name: `ae_title` becomes `--ae-title`."""

    name: str
    metavar: str
    help: str
    repeatable: bool = False


DATA = SettingFlag("data", "DIR", "the node's folder: received images, ledger and reports")
DASK_SCHEDULER = SettingFlag("dask_scheduler", "ADDRESS", "spread the studies over the workers of this Dask scheduler")
MODEL = SettingFlag("model", "DIR", "a model from `qa-node fit`, used beside the built-in checks")
DEVICE = SettingFlag("device", "NAME", "auto (default), cpu, cuda or cuda:N")
FALSE_ALARM_RATE = SettingFlag(
    "false_alarm_rate", "RATE", "share of normal patients that a model may flag (default: as fitted, or 0.01)"
)
ALLOW_CODE = SettingFlag(
    "allow_code", "MODULE:CLASS", "let a model run this class of another package; may be repeated", repeatable=True
)
PROFILE = SettingFlag("profile", "NAME|FILE", "limits and protocol requirements: default, acr, or a TOML file")
MODEL_FLAGS = (MODEL, DEVICE, FALSE_ALARM_RATE, ALLOW_CODE)


def add_command(
    commands: Commands, name: str, summary: str, settings: Sequence[SettingFlag] = (), *, module: str | None = None
) -> ArgumentParser:
    """Adds a command with `--config` and the flags of `settings`, and returns its parser.

    The command calls `run(arguments, settings)` in `qa_node.cli.<module>`. By default `module` is the command's name.
    """
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(module=module or name, setting_flags=[flag.name for flag in settings])
    for flag in settings:
        action = "append" if flag.repeatable else "store"
        parser.add_argument("--" + flag.name.replace("_", "-"), action=action, metavar=flag.metavar, help=flag.help)
    config = os.environ.get("QA_NODE_CONFIG") or None
    parser.add_argument("--config", type=Path, default=config, metavar="FILE", help="a TOML file of settings")
    return parser


def add_paths(parser: ArgumentParser) -> None:
    """Adds the paths under which the command looks for studies."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="folders, zip archives or files")


def add_out(parser: ArgumentParser, help_text: str) -> None:
    """Adds the required flag `--out`."""
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=help_text)


def add_decisions(parser: ArgumentParser) -> None:
    """Adds `--decisions`."""
    parser.add_argument(
        "--decisions", type=Path, metavar="PATH", help="a decisions.csv, or a results folder that was reviewed"
    )
