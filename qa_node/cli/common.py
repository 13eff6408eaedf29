"""What several commands share."""

import unicodedata
from collections.abc import Iterable, Sequence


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
