"""Give each study of a data set its split: the one in the user's table, or a new one (docs/exporting.md)."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from qa_node.cohort.leaks import fold_of, lists_each_fold, rows_in_fold, split_of
from qa_node.runtime.user_tables import Row

TRAIN, VAL, TEST = "train", "val", "test"
DEFAULT_TEST_PERCENT = 20  # as in ODELIA
FOLDS = ("0", "1", "2", "3", "4")  # nnU-Net expects five


@dataclass(frozen=True)
class Placement:
    """Where a study lies. `split` is empty if it has none, and `fold` is the fold in which it is held out.

    If the user's table gives a split for each fold, `by_fold` has those, and `split` is that of the first fold.
    """

    split: str = ""
    fold: str = ""
    by_fold: dict[str, str] = field(default_factory=dict)


class Unit(NamedTuple):
    """Studies that must lie in one split. `sites` has the site of each patient among them."""

    studies: list[str]
    sites: list[str]
    has_mask: bool


def carried_split(
    rows: Mapping[str, list[Row]], patients: Iterable[Sequence[str]], kept: Collection[str]
) -> dict[str, Placement]:
    """Returns the user's split for each `kept` study. `rows` is by study id, and `patients` has each patient's studies.

    A study that the table does not list goes with its patient.
    """
    is_by_fold = lists_each_fold(rows)
    folds = sorted({fold_of(row) for own in rows.values() for row in own} - {""}, key=lambda fold: (len(fold), fold))
    placements: dict[str, Placement] = {}
    for studies in patients:
        listed = [study for study in studies if study in rows]
        deciding = [rows[study] for study in [study for study in listed if study in kept] or listed]
        placement = _in_each_fold(deciding, folds) if is_by_fold else _in_one_split(deciding)
        placements |= {study: placement for study in studies if study in kept}
    return placements


def _the_split(rows: Iterable[Row]) -> str:
    """Returns the split of these rows, or "" if they have none or several."""
    splits = set(map(split_of, rows))
    return splits.pop() if len(splits) == 1 else ""


def _in_one_split(studies: Sequence[list[Row]]) -> Placement:
    rows = [row for own in studies for row in own]
    split = _the_split(rows)
    return Placement(split, max(map(fold_of, rows))) if split else Placement()


def _in_each_fold(studies: Sequence[list[Row]], folds: Sequence[str]) -> Placement:
    by_fold = {fold: _the_split(rows_in_fold(studies, fold)) for fold in folds}
    return Placement(by_fold[folds[0]], by_fold={fold: split for fold, split in by_fold.items() if split})


def new_split(units: Sequence[Unit], earlier: Mapping[str, Placement], test_percent: float) -> dict[str, Placement]:
    """Returns a split for each study of the units. A unit stays where one of its studies was `earlier`.

    The patients outside the test set are divided into five folds, and the first of them is the validation set.
    """
    test = test_percent / 100
    val = (1 - test) / len(FOLDS)
    # Of several earlier splits the first in this order wins, since a patient who was trained on cannot test.
    shares = {TRAIN: 1 - test - val, VAL: val, TEST: test}
    # A split with another name, such as "external", was not trained on.
    before = {study: each.split if each.split in shares else TEST for study, each in earlier.items() if each.split}
    splits = _draw(units, before, shares)
    placements = {study: Placement(split, FOLDS[0] if split == VAL else "") for study, split in splits.items()}
    return _with_folds(placements, units, earlier, FOLDS[1:])


def with_validation_folds(
    placements: Mapping[str, Placement], units: Sequence[Unit], earlier: Mapping[str, Placement]
) -> dict[str, Placement]:
    """Divides the training set into folds by patient, unless the split has a validation set or folds of its own."""
    training_folds = {each.fold for each in placements.values() if each.split == TRAIN}
    if len(training_folds) > 1 or any(each.split == VAL or each.by_fold for each in placements.values()):
        return dict(placements)
    return _with_folds(placements, units, earlier, FOLDS)


def _with_folds(
    placements: Mapping[str, Placement], units: Sequence[Unit], earlier: Mapping[str, Placement], folds: Sequence[str]
) -> dict[str, Placement]:
    """Divides the training set evenly among `folds`."""
    training = [
        unit._replace(studies=studies)
        for unit in units
        if (studies := [study for study in unit.studies if placements[study].split == TRAIN])
    ]
    drawn = _draw(training, {study: each.fold for study, each in earlier.items()}, dict.fromkeys(folds, 1 / len(folds)))
    return {study: replace(each, fold=drawn.get(study, each.fold)) for study, each in placements.items()}


def _draw(units: Sequence[Unit], earlier: Mapping[str, str], shares: Mapping[str, float]) -> dict[str, str]:
    """Returns one of the parts in `shares` for each study.

    Each new unit goes to the part that is furthest below its share. That is counted in patients, both within the unit's
    site and among all patients with a mask, or without one.
    """
    counts: Counter[tuple[Hashable, str]] = Counter()

    def strata(unit: Unit) -> list[Hashable]:
        return [stratum for site in unit.sites for stratum in (site, unit.has_mask)]

    def shortfall(unit: Unit, part: str) -> float:
        sizes = {stratum: sum(counts[stratum, each] for each in shares) + 1 for stratum in strata(unit)}
        return sum(shares[part] * size - counts[stratum, part] for stratum, size in sizes.items())

    def earlier_part(unit: Unit) -> str | None:
        parts = {earlier.get(study) for study in unit.studies}
        return next((part for part in shares if part in parts), None)

    open_parts = [part for part, share in shares.items() if share]
    drawn: dict[str, str] = {}
    # The ids are hashes, so their order is random.
    for unit in sorted(units, key=lambda unit: (not earlier_part(unit), not unit.has_mask, unit.sites, unit.studies)):
        shortfalls = {part: shortfall(unit, part) for part in open_parts}
        part = earlier_part(unit) or max(shortfalls, key=shortfalls.__getitem__)
        counts.update((stratum, part) for stratum in strata(unit))
        drawn |= dict.fromkeys(unit.studies, part)
    return drawn


def cross_validation(placements: Mapping[str, Placement]) -> list[dict[str, list[str]]]:
    """Returns the names under "train" and "val" in each fold. `placements` is by name.

    A validation set that is not one of the folds stays as it is, and then there is one fold.
    """
    folds_in = {split: {each.fold for each in placements.values() if each.split == split} for split in (TRAIN, VAL)}
    folds = folds_in[TRAIN] | folds_in[VAL]
    listed_folds = dict.fromkeys(fold for each in placements.values() for fold in each.by_fold)
    if listed_folds:
        ways = [{name: each.by_fold.get(fold) for name, each in placements.items()} for fold in listed_folds]
    elif "" not in folds_in[VAL] and not folds_in[TRAIN] & folds_in[VAL]:
        rotating = {name: each.fold for name, each in placements.items() if each.split in (TRAIN, VAL)}
        in_order = sorted(folds - {""}, key=lambda fold: (len(fold), fold))
        ways = [{name: VAL if own == fold else TRAIN for name, own in rotating.items()} for fold in in_order]
    else:
        ways = [{name: each.split for name, each in placements.items()}]
    return [{split: sorted(name for name in way if way[name] == split) for split in (TRAIN, VAL)} for way in ways]
