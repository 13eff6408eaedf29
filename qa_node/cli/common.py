"""What several commands share."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.settings import Settings

if TYPE_CHECKING:
    from qa_node.imaging.study import Study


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


def studies_in(paths: Sequence[Path], out: Path | None = None) -> list["Study"]:
    """An output folder inside the input is not read."""
    from tqdm import tqdm

    from qa_node.imaging.discover import find_studies

    if absent := [str(path) for path in paths if not path.exists()]:
        raise UsageError(f"no such file or folder: {', '.join(absent)}")
    if out and out.resolve() in {path.resolve() for path in paths}:
        raise UsageError(f"--out {out} is also an input; choose another folder")
    with tqdm(desc="Reading headers", unit=" files", disable=None, leave=False) as bar:
        studies = find_studies(paths, skip=out, on_file=bar.update)
    if not studies:
        raise UsageError(f"no DICOM, NIfTI, NRRD or MHA study found in {', '.join(map(str, paths))}")
    return studies


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the folder {folder}: {error.strerror}") from None
    return folder


def open_ledger(settings: Settings) -> Ledger:
    folder = DataFolder(settings.data_folder())
    if not folder.ledger.exists():
        raise UsageError(f"no node has run on the data folder {folder.root}")
    return Ledger(folder.ledger)
