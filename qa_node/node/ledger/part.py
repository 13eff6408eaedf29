"""What the parts of the ledger share."""

from collections.abc import Callable

from qa_node.runtime.database import Database

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 2, 300


def retry_seconds(attempts: int) -> int:
    """Returns the pause after this many failed attempts to send something. It doubles each time, up to a limit."""
    return min(FIRST_RETRY_SECONDS << min(attempts - 1, 10), LONGEST_RETRY_SECONDS)


class LedgerPart:
    """The base of one part of the ledger. `clock` returns the node's time in seconds."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._run, self._transaction, self._clock = database.run, database.transaction, clock
        self._change = database.change
