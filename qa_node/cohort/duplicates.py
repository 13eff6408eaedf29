"""Find studies that show the same scan under different names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from qa_node.cohort.store import EMBEDDINGS, TEXTURES, AuditStore
from qa_node.pipeline.descriptors import TEXTURE_MM
from qa_node.quality.registration import correlation_peak

_NEIGHBOURS = 6
_ROWS_AT_ONCE = 256  # of the matrix of similarities, which would not fit in memory whole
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
    """Returns the normalised cross-correlation of two textures, at the shift where it is highest."""
    one, other = (store.array(each.study, TEXTURES)[each.number].astype(np.float32) for each in (first, second))
    padded = [fft.next_fast_len(size + 2, real=True) for size in one.shape]
    by_shift = fft.irfftn(fft.rfftn(other, padded) * fft.rfftn(one, padded).conj(), padded)
    _, height = correlation_peak(by_shift, one.shape, np.full(3, TEXTURE_MM))
    return height / float(np.linalg.norm(one) * np.linalg.norm(other))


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
    textures, matrix = list(embeddings), np.array(list(embeddings.values()), np.float32)
    pairs = set()
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        for row, similarities in enumerate(matrix[start : start + _ROWS_AT_ONCE] @ matrix.T, start):
            similar = np.flatnonzero(similarities >= _CANDIDATE_SIMILARITY)
            nearest = similar[np.argsort(-similarities[similar], kind="stable")[:_NEIGHBOURS]]
            pairs |= {(min(row, other), max(row, other)) for other in nearest.tolist()}
    return [(textures[first], textures[second]) for first, second in sorted(pairs)]
