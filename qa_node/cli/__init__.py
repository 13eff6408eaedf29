"""The `qa-node` command. Each subcommand's module is imported only when it runs."""

import atexit
import gc
import io
import logging
import os
import sqlite3
import sys
from collections.abc import Sequence
from importlib import import_module

from qa_node.cli.arguments import build_parser
from qa_node.errors import UsageError
from qa_node.runtime.logs import set_up_logging


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, or on the command line, and returns its exit status."""
    arguments = build_parser().parse_args(argv)
    _set_up_process()
    from qa_node.settings import Settings

    try:
        flags = {name: getattr(arguments, name) for name in arguments.setting_flags}
        return import_module(f"qa_node.cli.{arguments.module}").run(arguments, Settings.load(arguments.config, **flags))
    except BrokenPipeError:  # piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # as if SIGPIPE had ended the process
    except (UsageError, OSError, sqlite3.OperationalError) as error:
        print(f"qa-node: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130  # as if SIGINT had ended the process


def _set_up_process() -> None:
    set_up_logging(logging.INFO)
    # OpenBLAS keeps idle threads busy, and the matrices here are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The libraries load a million lasting objects. Searching those for garbage slows the start and the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
