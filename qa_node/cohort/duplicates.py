"""Find studies that show the same scan under different names, in time proportional to the size of the cohort."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np
from scipy import fft

from qa_node.cohort.store import EMBEDDINGS, TEXTURES
from qa_node.pipeline.descriptors import EMBEDDING_NORM, TEXTURE_MM
from qa_node.quality.registration import correlation_peak

# Resampled copies reach 0.8 or more. Phantoms of one build, which differ only in their tissue, stay below 0.5.
_DUPLICATE_CORRELATION = 0.7
_CANDIDATE_COSINE = 0.4  # the embeddings of copies reach 0.6 or more, and those of other scans up to 0.25
_FLIPS = [axes for count in range(4) for axes in combinations(range(3), count)]

# docs/performance.md gives the recall of `similar_pairs` with these values.
_SORTINGS = 48
_WINDOW = 64  # an embedding is compared with at least this many before it in each sorting
_HASHES = 4  # that make the key of a sorting
_VALUES_PER_HASH = 32


class StoredArrays(Protocol):
    """What the search needs of an `AuditStore`."""

    def array(self, study_id: str, kind: str) -> np.ndarray:
        """Returns the study's TEXTURES or EMBEDDINGS, or an empty array if it has none."""


class _Texture(NamedTuple):
    """One of the stored textures of a study."""

    study: str
    number: int


def find_duplicates(store: StoredArrays, ids: Sequence[str]) -> list[list[str]]:
    """Returns the sets of studies that show one scan, flipped or not, each in the order of `ids`.

    Pairs with similar embeddings are candidates. The correlation of their aligned textures then decides.
    """
    group_of = {study: [study] for study in ids}
    for first, second in _candidates(store, ids):
        if group_of[first.study] is group_of[second.study]:
            continue
        if are_copies(*(store.array(each.study, TEXTURES)[each.number] for each in (first, second))):
            smaller, larger = sorted((group_of[first.study], group_of[second.study]), key=len)
            larger += smaller
            group_of.update(dict.fromkeys(smaller, larger))
    position = {study: number for number, study in enumerate(ids)}
    groups = {group[0]: group for group in group_of.values() if len(group) > 1}
    return [sorted(group, key=position.__getitem__) for group in groups.values()]


def are_copies(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the normalised cross-correlation of two textures is high enough, at some shift and with some flip."""
    one, other = one.astype(np.float32), other.astype(np.float32)
    needed = _DUPLICATE_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other)
    padded = [fft.next_fast_len(size + 2, real=True) for size in one.shape]
    spectrum = fft.rfftn(one, padded).conj()
    for axes in _FLIPS:
        by_shift = fft.irfftn(fft.rfftn(np.flip(other, axes), padded) * spectrum, padded)
        _, height = correlation_peak(by_shift, one.shape, np.full(3, TEXTURE_MM))
        if height >= needed:
            return True
    return False


def _candidates(store: StoredArrays, ids: Sequence[str]) -> list[tuple[_Texture, _Texture]]:
    if len(ids) < 2:
        return []
    embeddings = {
        _Texture(study, number): embedding
        for study in ids
        for number, embedding in enumerate(store.array(study, EMBEDDINGS))
    }
    if not embeddings:
        return []
    textures, pairs = list(embeddings), similar_pairs(np.array(list(embeddings.values())))
    return [(textures[first], textures[second]) for first, second in sorted(pairs)]


def similar_pairs(embeddings: np.ndarray) -> set[tuple[int, int]]:
    """Returns pairs of rows with similar embeddings, the lower row first. Chains of pairs join any number of copies.

    The rows are sorted by a locality-sensitive hash, so that similar ones often lie close together, and each is
    compared only with those just before it. This is repeated with other hashes.
    """
    rng = np.random.default_rng(0)
    pairs: set[tuple[int, int]] = set()
    for _ in range(_SORTINGS):
        pairs.update(_most_similar_before(embeddings, _sorted_by_hash(embeddings, rng)))
    return pairs


def _sorted_by_hash(embeddings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns an order of the rows. A hash is the place and sign of the most extreme value in some random columns."""
    columns = rng.choice(embeddings.shape[1], (_HASHES, _VALUES_PER_HASH), replace=False)
    values = embeddings.take(columns, axis=1)
    return np.lexsort(np.concatenate([values, -values], axis=2).argmax(axis=2).T)


def _most_similar_before(embeddings: np.ndarray, order: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs each row with the most similar one shortly before it in `order`, if that is similar enough."""
    for start in range(0, len(order), _WINDOW):
        earlier = min(start, _WINDOW)
        rows = order[start - earlier : start + _WINDOW]
        vectors = embeddings[rows].astype(np.float32)
        products = np.tril(vectors[earlier:] @ vectors.T, earlier - 1)
        for index in np.flatnonzero(products.max(axis=1) >= _CANDIDATE_COSINE * EMBEDDING_NORM**2):
            one, other = int(rows[earlier + index]), int(rows[products[index].argmax()])
            yield min(one, other), max(one, other)
