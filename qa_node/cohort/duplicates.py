"""The same scan under two names, and what that means for a split into training and test sets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qa_node.checks import registration
from qa_node.cohort.store import AuditStore
from qa_node.pipeline.descriptors import PRINT_MM

_NEIGHBOURS = 6
_CANDIDATE_FROM = 0.33  # five standard deviations of the embeddings' chance agreement
# Resampled copies reach 0.8 or more. Phantoms of one build, which differ only in their tissue, stay below 0.5.
_SAME_FROM = 0.7


def find_duplicates(store: AuditStore, ids: Sequence[str]) -> list[list[str]]:
    """Sets of studies that show one scan. Embeddings propose, and the correlation of the aligned prints decides."""
    groups = {study: [study] for study in ids}
    for (first, i), (second, j) in _candidates(store, ids):
        if groups[first] is not groups[second]:
            a, b = (store.array(study, "prints")[n].astype(np.float32) for study, n in ((first, i), (second, j)))
            if registration.match(a, b, np.full(3, PRINT_MM)).after >= _SAME_FROM:
                smaller, larger = sorted((groups[first], groups[second]), key=len)
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
    place = {study: number for number, study in enumerate(ids)}
    distinct = {id(group): group for group in groups.values() if len(group) > 1}
    return [sorted(group, key=place.__getitem__) for group in distinct.values()]


def _candidates(store: AuditStore, ids: Sequence[str]) -> Iterator[tuple[tuple[str, int], tuple[str, int]]]:
    if len(ids) < 2:
        return
    vectors = {(study, n): each for study in ids for n, each in enumerate(store.array(study, "embeddings"))}
    if not vectors:
        return
    import faiss

    owners, matrix = list(vectors), np.array(list(vectors.values()), np.float32)
    similarities, nearest = faiss.knn(matrix, matrix, min(_NEIGHBOURS, len(matrix)), faiss.METRIC_INNER_PRODUCT)
    rows, columns = np.nonzero(similarities >= _CANDIDATE_FROM)
    for first, second in sorted({(min(pair), max(pair)) for pair in zip(rows, nearest[rows, columns], strict=True)}):
        yield owners[first], owners[second]


class Leak(NamedTuple):
    """`cause` is "duplicate" or "same_patient"."""

    studies: list[str]
    splits: list[str]
    cause: str


def find_leaks(
    rows: Mapping[str, list[dict[str, str]]], duplicates: Iterable[list[str]], patients: Mapping[str, str]
) -> list[Leak]:
    """`rows` holds each study's rows of the user's table. Where that has folds, each is a split of its own."""
    by_patient: defaultdict[str, list[str]] = defaultdict(list)
    for study, patient in patients.items():
        by_patient[patient].append(study)
    leaks = {}
    for cause, groups in (("same_patient", by_patient.values()), ("duplicate", duplicates)):
        for group in groups:
            by_fold: defaultdict[str, set[str]] = defaultdict(set)
            for row in (row for study in group for row in rows.get(study, [])):
                by_fold[row["fold"]].add(row["split"].casefold())
            if crossed := {split for splits in by_fold.values() if len(splits) > 1 for split in splits}:
                listed = [study for study in group if study in rows]
                leaks[tuple(listed)] = Leak(listed, sorted(crossed), cause)
    return list(leaks.values())
