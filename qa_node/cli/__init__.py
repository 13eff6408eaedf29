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
from qa_node.cli.common import PROCESSING_FAILED, exit_status
from qa_node.errors import ProcessingError, UsageError
from qa_node.runtime.failures import log_failure
from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.site_key import using_key


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, or on the command line, and returns its exit status."""
    arguments = build_parser().parse_args(argv)
    _set_up_process()
    from qa_node.settings import Settings

    try:
        flags = {name: getattr(arguments, name) for name in arguments.setting_flags}
        settings = Settings.load(arguments.config, **flags)
        with using_key(settings.id_key):
            return import_module(f"qa_node.cli.{arguments.module}").run(arguments, settings)
    except BrokenPipeError:  # piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # as if SIGPIPE had ended the process
    except (UsageError, OSError, sqlite3.OperationalError) as error:
        print(f"qa-node: {error}", file=sys.stderr)
        return 2
    except ProcessingError as error:
        return exit_status(failed=error.failed)
    except KeyboardInterrupt:
        return 130  # as if SIGINT had ended the process


def _set_up_process() -> None:
    set_up_logging(logging.INFO)
    sys.excepthook = _exit_after_unexpected
    # OpenBLAS keeps idle threads busy, and the matrices here are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # In a virtual machine, NumPy's huge pages take longer to get than they save.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    # The libraries load a million lasting objects. Searching those for garbage slows the start and the end.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def _exit_after_unexpected(_type: object, error: BaseException, _traceback: object) -> None:
    """Python would print the error's text, which may name a patient, and exit with the status that --strict uses."""
    log_failure("the command stopped", error)
    sys.exit(PROCESSING_FAILED)
