"""Search a cohort's embeddings for their nearest neighbours, with FAISS.

FAISS and PyTorch each bring an OpenMP runtime, and on some platforms a process that loads both crashes. The caller may
load PyTorch before or after the search. So the search has a process of its own, which imports only this file.
"""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from qa_node.errors import UsageError
from qa_node.runtime.processes import Processes

_MIN_ROWS_TO_SEARCH = 200  # comparing all pairs of fewer takes less time than starting a process
_BITS = 512  # of a code; those of two scans differ in about half of them, and those of two copies in under a third
_BLOCK = 32  # rows that are added to the index, and then searched for, together
_NEIGHBOURS = 8  # earlier rows that each row gets at least, even if all of its block are nearer
_PAIRS_PER_ROW = 4


def similar_pairs(embeddings: np.ndarray, min_product: float) -> Iterator[tuple[int, int]]:
    """Pairs each row with the earlier rows most similar to it, if their inner product is at least `min_product`.

    A row has only a few such pairs, but chains of pairs join any number of copies.
    """
    for row, neighbours in enumerate(_neighbours(embeddings)):
        earlier = neighbours[(neighbours >= 0) & (neighbours < row)]  # FAISS fills up with -1
        products = embeddings[earlier].astype(np.float32) @ embeddings[row].astype(np.float32)
        best = np.argsort(-products, kind="stable")[:_PAIRS_PER_ROW]
        yield from ((int(earlier[each]), row) for each in best if products[each] >= min_product)


def _neighbours(embeddings: np.ndarray) -> np.ndarray:
    """Returns, for each row, the numbers of the rows that are worth comparing with it."""
    count, length = embeddings.shape
    if count < _MIN_ROWS_TO_SEARCH:
        return np.tile(np.arange(count), (count, 1))
    # The signs of some values make a code. The more similar two embeddings are, the fewer bits of their codes differ.
    codes = np.packbits(embeddings[:, np.linspace(0, length - 1, _BITS).astype(int)] > 0, axis=1)
    with closing(Processes(1)) as process:
        found = process.run(_search, codes)
    if found is None:
        raise UsageError("the process that searches for duplicates died, most likely for lack of memory")
    return found


def _search(codes: np.ndarray) -> np.ndarray:
    """Runs in its own process. It compares all pairs of codes, at about a nanosecond and a half for each.

    FAISS's faster indexes rely on clusters. Unrelated scans form none, so those would miss the lone pairs of copies.
    """
    import faiss

    index, found = faiss.IndexBinaryFlat(_BITS), []
    for start in range(0, len(codes), _BLOCK):
        block = np.ascontiguousarray(codes[start : start + _BLOCK])
        index.add(block)
        found.append(index.search(block, _BLOCK + _NEIGHBOURS)[1].astype(np.int32))
    return np.concatenate(found)
