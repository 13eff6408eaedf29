"""What several commands share."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence

from qa_node.errors import ProcessingError

PROCESSING_FAILED = 3  # the exit status after a fault of the machine or of qa-node


def show(line: str = "") -> None:
    """Prints a line. Control characters become "?", so that a header or a file name cannot drive the terminal."""
    printable = ("?" if unicodedata.category(character) in ("Cc", "Cs") else character for character in line)
    print("".join(printable), flush=True)


def show_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Prints rows in aligned columns. None is an empty cell."""
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def exit_status(*, failed: int) -> int:
    """Returns 0 if no study met a fault of the machine or of qa-node. Otherwise it says so, and returns 3."""
    if not failed:
        return 0
    print(f"qa-node: {ProcessingError(failed)}", file=sys.stderr)
    return PROCESSING_FAILED
