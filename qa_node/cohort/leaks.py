"""Find patients and scans that lie in more than one split, such as in both the training and the test set."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from qa_node.cohort.lookup import IDENTIFIERS, StudyTable
from qa_node.cohort.patients import groups_of
from qa_node.runtime.user_tables import MissingColumnsError, Row, folded, key, read_table

_SPELLINGS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_NO_FOLD = ("", "-", "-1", "na", "n/a", "#n/a", "nan", "none", "null")
_USUAL_NAME = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}


class Leak(NamedTuple):
    """The ids of studies that belong together, and the splits that they lie in.

    `cause` is "duplicate" or "same_patient".
    """

    studies: list[str]
    splits: list[str]
    cause: str


def read_splits(path: Path) -> StudyTable:
    """Reads a table with a column `split`, or one with a column of names for each split, as MAMA-MIA has."""
    try:
        return StudyTable.read(path, "split", ("set", "subset", "partition"), optional=["fold"])
    except MissingColumnsError as error:
        columns = {
            split: [f"{spelling} {word}" for spelling in spellings for word in ("", "split", "set", "ids")]
            for split, spellings in _SPELLINGS.items()
        }
        try:
            lines = read_table(path, columns | {"fold": ()}, optional=["fold"], one_of=["val", "test"])
        except MissingColumnsError:
            raise MissingColumnsError(f"{error}. It may instead have the columns train_split and test_split") from None
    rows = [
        dict.fromkeys(IDENTIFIERS, "") | {"id": line[split], "split": split, "fold": line["fold"]}
        for line in lines
        for split in columns
        if line[split]
    ]
    return StudyTable(path, rows)


def find_leaks(
    rows: Mapping[str, list[Row]], duplicates: Iterable[list[str]], patients: Mapping[str, str]
) -> list[Leak]:
    """Returns the leaks. `rows` holds each study's rows of the table of splits, by study id.

    A column `fold` has two uses. Some tables list every study once for each fold, and then each fold is a separate
    way to split the cohort. Others list a study once, and then the folds divide the cohort, just as the splits do.
    """
    crossed_splits = _crossed_in_any_fold if lists_each_fold(rows) else _crossed_splits_or_folds
    leaks = {}
    for cause, groups in (("same_patient", groups_of(patients)), ("duplicate", duplicates)):
        for group in groups:
            listed = [study for study in group if study in rows]
            if splits := crossed_splits([rows[study] for study in listed]):
                leaks[tuple(listed)] = Leak(listed, sorted(splits), cause)
    return list(leaks.values())


def lists_each_fold(rows: Mapping[str, list[Row]]) -> bool:
    """Returns whether the table lists its studies once for each fold. `rows` is by study id."""
    with_folds = [folds for study_rows in rows.values() if (folds := _folds(study_rows))]
    return sum(len(folds) > 1 for folds in with_folds) > len(with_folds) / 2


def split_of(row: Row) -> str:
    """Returns the row's split in lower case. Other spellings of train, val and test become those."""
    split = folded(row["split"]).rstrip(".")
    return _USUAL_NAME.get(split, split)


def fold_of(row: Row) -> str:
    """Returns the row's fold, or "" if it has none. pandas writes 1 as "1.0" in a column that has empty cells."""
    fold = folded(row["fold"]).removesuffix(".0")
    return "" if fold in _NO_FOLD else key(fold)


def _folds(rows: Iterable[Row]) -> set[str]:
    return set(filter(None, map(fold_of, rows)))


def _crossed(rows: Sequence[Row]) -> set[str]:
    """Returns the splits of the rows if there are several, and otherwise none."""
    return {folded(row["split"]).rstrip(".") for row in rows} if len(set(map(split_of, rows))) > 1 else set()


def _crossed_splits_or_folds(studies: Sequence[list[Row]]) -> set[str]:
    """Returns the splits of these studies if there are several; else their folds if there are several; else none."""
    rows = [row for study_rows in studies for row in study_rows]
    if splits := _crossed(rows):
        return splits
    folds = _folds(rows)
    return {f"fold {fold}" for fold in folds} if len(folds) > 1 else set()


def rows_in_fold(studies: Sequence[list[Row]], fold: str) -> list[Row]:
    """Takes the rows of some studies in a table that lists each fold, and returns those which hold in one fold.

    A row without a fold counts in every fold. So does a study that is listed only once, as in a fixed test set.
    """
    return [row for own in studies for row in own if len(own) == 1 or fold_of(row) in ("", fold)]


def _crossed_in_any_fold(studies: Sequence[list[Row]]) -> set[str]:
    """Returns the splits of these studies in each fold that puts them into several."""
    folds = {fold_of(row) for own in studies for row in own}
    return {split for fold in folds for split in _crossed(rows_in_fold(studies, fold))}
