"""What several commands share."""

import unicodedata
from collections.abc import Iterable, Sequence

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.settings import Settings


def show(line: str = "") -> None:
    """Headers and file names are printed as text: no escape sequence in them reaches the terminal."""
    print(
        "".join("?" if unicodedata.category(character) in ("Cc", "Cs") else character for character in line), flush=True
    )


def show_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        show(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def open_ledger(settings: Settings) -> Ledger:
    folder = DataFolder(settings.data_folder())
    if not folder.ledger.exists():
        raise UsageError(f"no node has run on the data folder {folder.root}")
    return Ledger(folder.ledger)
