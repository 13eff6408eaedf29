"""Find studies that show the same scan under different names."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np
from scipy import fft

from qa_node.cohort.neighbours import similar_pairs
from qa_node.cohort.patients import groups_of
from qa_node.cohort.store import EMBEDDINGS, TEXTURES
from qa_node.pipeline.descriptors import EMBEDDING_NORM, TEXTURE_MM
from qa_node.quality.registration import correlation_peak

# Resampled copies reach 0.8 or more. Phantoms of one build, which differ only in their tissue, stay below 0.5.
_DUPLICATE_CORRELATION = 0.7
# The embeddings of copies have a cosine of 0.6 or more, and those of other scans up to 0.25.
CANDIDATE_PRODUCT = 0.4 * EMBEDDING_NORM**2
_FLIPS = [axes for count in range(4) for axes in combinations(range(3), count)]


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
    candidates = _candidates(store, ids)
    if not candidates:
        return []
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most small cohorts do not need it

    copies = DisjointSet(ids)
    for first, second in candidates:
        if copies.connected(first.study, second.study):
            continue
        if are_copies(*(store.array(each.study, TEXTURES)[each.number] for each in (first, second))):
            copies.merge(first.study, second.study)
    return [group for group in groups_of({study: copies[study] for study in ids}) if len(group) > 1]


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
    """Returns the pairs of textures, of two studies, whose embeddings are similar."""
    embeddings = {
        _Texture(study, number): embedding
        for study in ids
        for number, embedding in enumerate(store.array(study, EMBEDDINGS))
    }
    if not embeddings:
        return []
    textures, pairs = list(embeddings), similar_pairs(np.array(list(embeddings.values())), CANDIDATE_PRODUCT)
    return [(textures[one], textures[other]) for one, other in pairs if textures[one].study != textures[other].study]
