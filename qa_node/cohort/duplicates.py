"""Find studies that show the same scan under different names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qa_node.checks import registration
from qa_node.cohort.store import EMBEDDINGS, TEXTURES, AuditStore
from qa_node.pipeline.descriptors import TEXTURE_MM

_NEIGHBOURS = 6
_CANDIDATE_SIMILARITY = 0.33  # five standard deviations of the embeddings' agreement by chance
# Resampled copies reach 0.8 or more. Phantoms of one build, which differ only in their tissue, stay below 0.5.
_DUPLICATE_CORRELATION = 0.7


class _Texture(NamedTuple):
    """One of the stored textures of a study."""

    study: str
    number: int


def find_duplicates(store: AuditStore, ids: Sequence[str]) -> list[list[str]]:
    """Returns the sets of studies that show one scan, each in the order of `ids`.

    Pairs with similar embeddings are candidates. The correlation of their aligned textures then decides.
    """
    group_of = {study: [study] for study in ids}
    for first, second in _candidates(store, ids):
        if group_of[first.study] is group_of[second.study]:
            continue
        if _correlation(store, first, second) >= _DUPLICATE_CORRELATION:
            smaller, larger = sorted((group_of[first.study], group_of[second.study]), key=len)
            larger += smaller
            group_of.update(dict.fromkeys(smaller, larger))
    position = {study: number for number, study in enumerate(ids)}
    groups = {group[0]: group for group in group_of.values() if len(group) > 1}
    return [sorted(group, key=position.__getitem__) for group in groups.values()]


def _correlation(store: AuditStore, first: _Texture, second: _Texture) -> float:
    one, other = (store.array(each.study, TEXTURES)[each.number].astype(np.float32) for each in (first, second))
    return registration.match(one, other, np.full(3, TEXTURE_MM)).after


def _candidates(store: AuditStore, ids: Sequence[str]) -> list[tuple[_Texture, _Texture]]:
    """Returns each texture paired with its nearest neighbours, where their embeddings are similar enough."""
    if len(ids) < 2:
        return []
    embeddings = {
        _Texture(study, number): embedding
        for study in ids
        for number, embedding in enumerate(store.array(study, EMBEDDINGS))
    }
    if not embeddings:
        return []
    import faiss

    textures, matrix = list(embeddings), np.array(list(embeddings.values()), np.float32)
    similarities, nearest = faiss.knn(matrix, matrix, min(_NEIGHBOURS, len(matrix)), faiss.METRIC_INNER_PRODUCT)
    rows, ranks = np.nonzero(similarities >= _CANDIDATE_SIMILARITY)
    pairs = {(min(pair), max(pair)) for pair in zip(rows, nearest[rows, ranks], strict=True)}
    return [(textures[first], textures[second]) for first, second in sorted(pairs)]
