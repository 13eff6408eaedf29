"""Find patients and scans that lie in more than one split, such as in both the training and the test set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Leak(NamedTuple):
    """The ids of studies that belong together, and the splits that they lie in.

    `cause` is "duplicate" or "same_patient".
    """

    studies: list[str]
    splits: list[str]
    cause: str


def find_leaks(
    rows: Mapping[str, list[dict[str, str]]], duplicates: Iterable[list[str]], patients: Mapping[str, str]
) -> list[Leak]:
    """Returns the leaks. `rows` holds each study's rows of the user's table. Each fold is checked by itself."""
    by_patient: defaultdict[str, list[str]] = defaultdict(list)
    for study, patient in patients.items():
        by_patient[patient].append(study)
    leaks = {}
    for cause, groups in (("same_patient", by_patient.values()), ("duplicate", duplicates)):
        for group in groups:
            listed = [study for study in group if study in rows]
            if splits := _crossed_splits([row for study in listed for row in rows[study]]):
                leaks[tuple(listed)] = Leak(listed, splits, cause)
    return list(leaks.values())


def _crossed_splits(rows: Iterable[Mapping[str, str]]) -> list[str]:
    by_fold: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        by_fold[row["fold"]].add(row["split"].casefold())
    return sorted({split for splits in by_fold.values() if len(splits) > 1 for split in splits})
