"""Read the tables that users supply, as spreadsheets really save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from qa_node.errors import UsageError
from qa_node.runtime.identifiers import opaque_id

Row = dict[str, str]

MAX_BYTES = 64 * 2**20
_MAX_TITLE_ROWS = 20
_SEPARATORS = ",;\t|"
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")
_WORD_WITH_A_DIGIT = re.compile(r"[^\s,;|]*\d[^\s,;|]*")


class MissingColumnsError(UsageError):
    """No line of a table is a header with the required columns."""


class Name(NamedTuple):
    """The two forms in which an identifier is looked up: without its letter case, and also without leading zeros."""

    exact: str
    loose: str

    @classmethod
    def of(cls, identifier: str) -> "Name":
        """Returns the forms of an identifier."""
        return cls(folded(identifier), key(identifier))

    def keyed(self) -> "Name":
        """Returns keyed hashes of both forms. They can be stored and matched without revealing the identifier."""
        return Name(opaque_id(self.exact), opaque_id(self.loose))


def folded(text: str) -> str:
    """Returns `text` in one letter case and one Unicode form. macOS, for example, stores "ö" as two characters."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def key(identifier: str) -> str:
    """Returns a form of an identifier that stays the same when a spreadsheet changes its case or its leading zeros."""
    return folded(identifier).lstrip("'").lstrip("0") or "0"


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = (), one_of: Sequence[str] = ()
) -> list[Row]:
    """Returns the rows of a CSV file. Each row has every key of `columns`, with "" for an absent column.

    `columns` maps each column's name to its other accepted headers. All are required, except those in `optional` and
    in `one_of`, of which at least one must be there. The separator, title rows and empty rows do not matter.
    """
    header, *lines = _from_header_on(path, columns, optional, one_of)
    positions, rows = _positions(header, columns), []
    for line in lines:
        if any(cell.strip() for cell in line):
            cells = {name: _cell(line[index], path) for name, index in positions.items() if index < len(line)}
            rows.append(dict.fromkeys(columns, "") | cells)
    return rows


def read_headers(path: Path, known: Mapping[str, Sequence[str]], one_of: Sequence[str]) -> list[str]:
    """Returns the headers of a CSV file that name none of the `known` columns. It must have `one_of` those."""
    header, *_ = _from_header_on(path, known, list(known), one_of)
    known_names = {_letters_and_digits(name) for column, others in known.items() for name in (column, *others)}
    headers: dict[str, str] = {}
    for cell in header:
        if (name := _letters_and_digits(cell)) and name not in known_names:
            if name in headers:
                raise UsageError(f"the table {path} has the columns {headers[name]} and {cell}; rename one")
            headers[name] = cell.strip()
    return list(headers.values())


def _from_header_on(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str], one_of: Sequence[str]
) -> list[list[str]]:
    """Returns the cells of the header and of each line after it. The arguments are those of `read_table`."""
    required = [column for column in columns if column not in (*optional, *one_of)]
    for lines, header_number in _possible_headers(path):
        positions = _positions(lines[header_number], columns)
        if set(required) <= set(positions) and (not one_of or set(one_of) & set(positions)):
            return lines[header_number:]
    if one_of:
        required.append(f"one of {', '.join(one_of)}")
    raise MissingColumnsError(
        f"the table {path} needs a header row with the columns {' and '.join(required)}, and must be saved as CSV UTF-8"
    )


def read_list(path: Path, column: str, other_names: Sequence[str]) -> list[str]:
    """Returns one column of a table, or the lines of a file that has a number on each line and no header."""
    values = list(filter(None, (line.strip(' \t,;"') for line in _text(path).splitlines())))
    if not (values and all(map(_WORD_WITH_A_DIGIT.fullmatch, values))):
        values = [row[column] for row in read_table(path, {column: other_names})]
    return [_cell(value, path).lstrip("'") for value in values if value]


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"the table {path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"line {line} of the table {path} is not in the encoding UTF-8; it may be Windows-1252 or UTF-16, "
            'or the file may be a workbook. Save it as "CSV UTF-8"'
        ) from None
    except OSError as error:
        raise UsageError(f"cannot read the table {path}: {error.strerror}") from None


def _possible_headers(path: Path) -> Iterator[tuple[list[list[str]], int]]:
    """Yields the file's lines, split at one separator, and the number of a line that may be the header.

    Earlier lines come first. For each line, the separator that gives it the most cells comes first.
    """
    text = _text(path)
    try:
        readings = [list(csv.reader(io.StringIO(text), delimiter=separator)) for separator in _SEPARATORS]
    except csv.Error as error:
        raise UsageError(f"cannot read the table {path}; save it as CSV UTF-8 ({error})") from None
    for number in range(_MAX_TITLE_ROWS):
        long_enough = [lines for lines in readings if number < len(lines)]
        for lines in sorted(long_enough, key=lambda lines: -len(lines[number])):
            yield lines, number


def _positions(header: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Returns the index of each column that the header has. Case, spaces and punctuation do not matter."""
    cells = [_letters_and_digits(cell) for cell in header]
    positions = {}
    for column, other_names in columns.items():
        for name in map(_letters_and_digits, (column, *other_names)):
            if name in cells:
                positions[column] = cells.index(name)
                break
    return positions


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]+", "", folded(text))


def _cell(text: str, path: Path) -> str:
    if _ROUNDED_NUMBER.fullmatch(text.strip()):
        raise UsageError(f"{path}: a spreadsheet has rounded a long number to {text}; format its column as text")
    return text.strip()
