"""The errors that reach the user."""

from collections.abc import Iterator
from contextlib import contextmanager


class UsageError(Exception):
    """A wrong call or setting. The command line prints the message and exits with status 2."""


class ProcessingError(Exception):
    """Some studies met a fault of the machine or of qa-node. The command line exits with status 3.

    The run went on with the other studies, and `result` is what the function would have returned.
    """

    def __init__(self, failed: int, result: object = None) -> None:
        super().__init__(failed, result)
        self.failed, self.result = failed, result

    def __str__(self) -> str:
        return (
            f"Studies that could not be processed: {self.failed}. The fault lies with this machine or with qa-node, "
            "and not with the scans. See the log, and run it again."
        )


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Turns a failed import in the block into a UsageError that says which `extra` to install for `what`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f'{what} needs {error.name}: run `pip install ".[{extra}]"` in the qa-node folder') from None
