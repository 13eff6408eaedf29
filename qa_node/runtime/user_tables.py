"""Tables that users supply, as spreadsheets really save them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from qa_node.errors import UsageError

MAX_BYTES = 64 * 2**20
_TITLE_ROWS = 20
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")


def _name(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell).casefold()


def key(identifier: str) -> str:
    """For matching identifiers, whose letter case and leading zeros a spreadsheet may have changed."""
    return identifier.strip().lstrip("'").casefold().lstrip("0") or "0"


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"the table {path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read the table {path}: {error.strerror}") from None


def _cell(text: str, path: Path) -> str:
    if _ROUNDED.fullmatch(text.strip()):
        raise UsageError(f"{path}: a spreadsheet has rounded a long number to {text}; format its column as text")
    return text.strip()


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = (), one_of: Sequence[str] = ()
) -> list[dict[str, str]]:
    """`columns` gives each wanted column's other accepted names. Separator, title rows and empty rows do not matter."""
    needed = [column for column in columns if column not in (*optional, *one_of)]
    text = _text(path)
    try:
        readings = [list(csv.reader(io.StringIO(text), delimiter=separator)) for separator in ",;\t|"]
    except csv.Error as error:
        raise UsageError(f"cannot read the table {path}; save it as CSV UTF-8 ({error})") from None
    for number in range(_TITLE_ROWS):
        for rows in sorted(readings, key=lambda rows: -len(rows[number]) if number < len(rows) else 0):
            header = [_name(cell) for cell in rows[number]] if number < len(rows) else []
            places = {
                column: header.index(found[0])
                for column, others in columns.items()
                if (found := [name for name in map(_name, (column, *others)) if name in header])
            }
            if set(needed) <= set(places) and (not one_of or set(one_of) & set(places)):
                body = (row + [""] * len(header) for row in rows[number + 1 :] if any(map(str.strip, row)))
                return [
                    dict.fromkeys(columns, "") | {c: _cell(row[i], path) for c, i in places.items()} for row in body
                ]
    names = " and ".join(needed + [f"one of {', '.join(one_of)}"] * bool(one_of))
    raise UsageError(f"the table {path} needs a header row with the columns {names}, and must be saved as CSV UTF-8")


def read_list(path: Path, column: str, other_names: Sequence[str]) -> list[str]:
    """One column of a table, or a bare list with a number on each line and no header."""
    lines = [line.strip(' \t,;"') for line in _text(path).splitlines() if line.strip(' \t,;"')]
    if not (lines and all(re.fullmatch(r"[^\s,;|]*\d[^\s,;|]*", line) for line in lines)):
        lines = [row[column] for row in read_table(path, {column: other_names})]
    return [_cell(line, path).lstrip("'") for line in lines if line]
