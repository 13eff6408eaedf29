"""Read a user's table of labels, and tell which label belongs to which study and breast (docs/exporting.md)."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from qa_node.cohort.lookup import IDENTIFIERS, SITE, NoMatchError, StudyTable
from qa_node.cohort.store import StudyRecord
from qa_node.errors import UsageError
from qa_node.imaging.file_names import split_side
from qa_node.pipeline import privacy
from qa_node.runtime.user_tables import Row, folded, key, read_headers, read_table
from qa_node.taxonomy import Side

Label = str | int | float

AGE = "Age"
_LESION = "Lesion"
_ODELIA_SPELLINGS = {"age": AGE, "lesion": _LESION}
# ODELIA's own columns are exported without being named, if they hold what ODELIA's do.
_ODELIA_VALUES = {AGE: re.compile(r"\d{1,5}(?:[.,]\d+)?"), _LESION: re.compile(r"[012](?:[.,]0+)?")}
_NUMBER = re.compile(r"[+-]?\d{1,15}(?:[.,]\d+)?")
_UID_OR_PATH = re.compile(r"\d+(?:\.\d+){4}|^[/~]\w.*/|\\\w.*\\|^[a-z]:[/\\]|\.(?:dcm|nii|nrrd|mha|zip)\b", re.I)
# A label may equal a shorter name or number by chance.
_MIN_NAME_LENGTH, _MIN_NUMBER_LENGTH = 3, 5  # characters
_MIN_MATCHES_OF_SHORT_IDS = 4
_SIDES: dict[str, Side] = {
    **dict.fromkeys(("left", "l", "links"), "left"),
    **dict.fromkeys(("right", "r", "rechts"), "right"),
}
_MISSING = ("", "none", "na", "n/a", "#n/a", "nan", "null", "-")
_NO_SIDE = ("both", "b", "bilateral", *_MISSING)
_NAMING_COLUMNS = IDENTIFIERS | SITE | {"side": ("laterality", "breast", "breast side")}
# `export` writes these columns itself.
_OTHER_COLUMNS = {"split": (), "fold": ()}
DAYS_PER_YEAR = 365.25
_MAX_AGE_YEARS = 150  # a larger age is in days, as ODELIA gives it


class Column(NamedTuple):
    """A label, and the breast that it is about. No side means the whole study."""

    name: str
    side: Side | None = None

    @property
    def header(self) -> str:
        """Its header in a table with one row for each study, such as `Lesion_Left`."""
        return f"{self.name}_{self.side.title()}" if self.side else self.name


@dataclass(frozen=True)
class Labels:
    """The labels that may be shared. `values` and `rows` are by study id.

    Attributes:
        columns: The columns that have a value for any study.
        values: Each study's labels.
        rows: The rows of the user's table that name each study. They must not be shared.
        withheld: The headers of the columns that are left out, since the user has not named them.
        origin: The path of the user's table.
    """

    columns: list[Column] = field(default_factory=list)
    values: dict[str, dict[Column, Label]] = field(default_factory=dict)
    rows: dict[str, list[Row]] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)
    origin: str = ""

    @property
    def names(self) -> list[str]:
        """The name of each label, without a side."""
        return list(dict.fromkeys(column.name for column in self.columns))

    def of_study(self, study_id: str, side: Side | None = None) -> dict[str, Label]:
        """Returns a study's labels, by `Column.header`. With a `side`, those of the other breast are left out."""
        values = self.values.get(study_id, {})
        return {column.header: value for column, value in values.items() if not side or column.side in (None, side)}

    def of_breast(self, study_id: str, side: Side | None) -> dict[str, Label]:
        """Returns the labels of one breast, by name: its own, and those of the study that no breast has by itself."""
        values = self.values.get(study_id, {})
        sided = {column.name for column in values if column.side}
        return {
            column.name: value
            for column, value in values.items()
            if column.side == (side if column.name in sided else None)
        }

    def age_years(self, study_id: str) -> int | None:
        """Returns the patient's age in whole years, if the table gives it in years or in days."""
        age = self.values.get(study_id, {}).get(Column(AGE))
        if not isinstance(age, int | float) or age <= 0:
            return None
        return int(age / DAYS_PER_YEAR if age > _MAX_AGE_YEARS else age)


def read_labels(
    path: Path,
    chosen: Collection[str],
    records: Sequence[StudyRecord],
    sites: Mapping[str, str],
    patients: Mapping[str, str],
    identities: Mapping[str, Sequence[str]],
) -> Labels:
    """Reads the `chosen` columns of the table at `path`, and ODELIA's own. No other column may leave the site.

    `sites`, `patients` and `identities` are by study id. The last has the words that would identify each patient.
    """
    headers = read_headers(path, _NAMING_COLUMNS | _OTHER_COLUMNS, one_of=list(IDENTIFIERS))
    named = _named_headers(path, headers, chosen)
    wanted = [*named, *(header for header in headers if _column(header).name in _ODELIA_VALUES and header not in named)]
    columns = _NAMING_COLUMNS | {_key(header): (header,) for header in wanted}
    lines = read_table(path, columns, optional=list(columns), one_of=list(IDENTIFIERS))
    table = StudyTable(path, [each for row in lines for each in _with_side(row, path)])
    try:  # a table that names studies does not label their patients' other visits
        rows = table.match(records, sites, patients, without="patient_id")
    except NoMatchError:
        rows = table.match(records, sites, patients)
    shared = []
    for header in wanted:
        cells = [(study, row[_key(header)]) for study, own in rows.items() for row in own if row[_key(header)]]
        identifies = _identifies_a_patient(cells, identities)
        if header in named and identifies:
            raise UsageError(f"the column {header} of {path} holds a name, a patient's number, a path or a UID")
        if header in named or (not identifies and all(_is_as_in_odelia(header, cell) for _, cell in cells)):
            shared.append(header)
    sources = {record.id: record.assessment.source for record in records}
    values = {study: _values(own, shared, f"{path} gives {sources[study]}") for study, own in rows.items()}
    names = [_column(header).name for header in shared]
    found = {column for own in values.values() for column in own}
    in_order = sorted(found, key=lambda each: (names.index(each.name), each.side or ""))
    return Labels(in_order, values, rows, [each for each in headers if each not in shared], str(path.resolve()))


def _key(header: str) -> str:
    """Returns the key of a label's cell in a row. It differs from those of the columns that name a study."""
    return f"label column {header}"


def _named_headers(path: Path, headers: Sequence[str], chosen: Collection[str]) -> list[str]:
    by_name = {folded(header): header for header in headers}
    if absent := [name for name in chosen if folded(name) not in by_name]:
        raise UsageError(f"{path} has no label {absent[0]}; its labels are {', '.join(headers)}")
    return list(dict.fromkeys(by_name[folded(name)] for name in chosen))


def _is_as_in_odelia(header: str, cell: str) -> bool:
    return folded(cell) in _MISSING or bool(_ODELIA_VALUES[_column(header).name].fullmatch(cell))


def _identifies_a_patient(cells: Sequence[tuple[str, str]], identities: Mapping[str, Sequence[str]]) -> bool:
    """Returns whether a column holds a path or a UID, or repeats its patients' names, numbers or birth dates.

    `cells` has a study's id with each cell. A text that other patients have too does not count, so a Mrs Low may have
    the grade "low".
    """

    def names_her(study: str, cell: str) -> bool:
        min_length = _MIN_NUMBER_LENGTH if _NUMBER.fullmatch(cell) else _MIN_NAME_LENGTH
        return privacy.without(cell, [word for word in identities[study] if len(word) >= min_length]) != cell

    harmless = {folded(cell) for study, cell in cells if not names_her(study, cell)}
    if any(_UID_OR_PATH.search(cell) or folded(cell) not in harmless for _, cell in cells):
        return True
    are_ids = (key(cell) in map(key, identities[study]) for study, cell in cells)
    return len(cells) >= _MIN_MATCHES_OF_SHORT_IDS and all(are_ids)


def _column(header: str) -> Column:
    """Reads a header such as `Lesion_Left` or `right BI-RADS`. The name is safe in a CSV file.

    The R of `R status` is no side. So a single letter counts only beside ODELIA's `Lesion`.
    """
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=Left$|Right$)", " ", header))
    side, is_lesion = None, len(words) == 2 and "lesion" in map(str.casefold, words)
    for end in (-1, 0):
        may_be_side = len(words) > 1 and (len(words[end]) > 1 or is_lesion)
        if may_be_side and not side and (side := _SIDES.get(words[end].casefold())):
            del words[end]
    name = header if not side and re.fullmatch(r"\w[\w .()/%+-]*", header) else "_".join(words)
    return Column(_ODELIA_SPELLINGS.get(name.casefold(), name), side)


def _with_side(row: Row, path: Path) -> Iterator[Row]:
    """Yields the row with `side` as "left", "right" or "". A row for `P7_left` is also yielded as one for `P7`."""
    stated = folded(row["side"])
    if stated not in _SIDES and stated not in _NO_SIDE:
        raise UsageError(f"{path}: a side is given as {row['side']!r}; write left, right, both or nothing")
    name, side_in_name = split_side(row["id"])
    row = row | {"side": side_in_name or _SIDES.get(stated) or ""}
    yield row
    if side_in_name:
        yield row | {"id": name}


def _values(rows: Sequence[Row], headers: Sequence[str], subject: str) -> dict[Column, Label]:
    values: dict[Column, Label] = {}
    for row in rows:
        for header in headers:
            if not (cell := row[_key(header)]):
                continue
            column, value = _column(header), _parsed(cell)
            if not column.side and column.name != AGE:
                column = column._replace(side=_SIDES.get(row["side"]))
            if values.setdefault(column, value) != value:
                raise UsageError(
                    f"{subject} several values for {column.header}; keep one row for each study or breast, and name "
                    "each visit by its study UID, accession number or folder"
                )
    return values


def _parsed(cell: str) -> Label:
    """Returns a number if the cell is one, with a decimal point or a decimal comma."""
    if not _NUMBER.fullmatch(cell):
        return cell
    return int(cell) if cell.lstrip("+-").isdigit() else float(cell.replace(",", "."))
