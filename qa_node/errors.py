"""The error that a user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager


class UsageError(Exception):
    """A wrong call or setting. The command line prints the message and exits with status 2."""


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Turns a failed import in the block into a UsageError that says which `extra` to install for `what`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f'{what} needs {error.name}: run `pip install ".[{extra}]"` in the qa-node folder') from None
