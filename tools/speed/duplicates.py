"""Time and recall of the duplicate search, for altered copies of real scans among many other embeddings."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np

from qa_node.cohort.duplicates import CANDIDATE_PRODUCT, are_copies
from qa_node.cohort.neighbours import similar_pairs
from qa_node.imaging.volume import Volume
from qa_node.pipeline.descriptors import Descriptors, compute_descriptors
from tests.support.cohort import resampled_copy
from tests.support.real_cases import images_of, load, scan_of
from tools.speed.study import samples

SIZES = (2000, 20_000, 200_000)


def cropped(volume: Volume, axis: int, share: float) -> Volume:
    box = [slice(0, None)] * 3
    box[axis] = slice(0, round((1 - share) * volume.voxels.shape[axis]))
    return volume.cropped(tuple(box))


def noisier(volume: Volume) -> Volume:
    noise = np.random.default_rng(int(volume.voxels.max())).standard_normal(volume.voxels.shape)
    return volume.with_voxels(volume.voxels + 0.15 * volume.voxels.std() * noise)


CHANGES: tuple[Callable[[Volume], Volume], ...] = (
    resampled_copy,
    noisier,
    lambda volume: volume.coarsened(5),
    lambda volume: cropped(volume, 0, 0.25),
    lambda volume: cropped(volume, 1, 0.1),
    lambda volume: resampled_copy(cropped(volume, 2, 0.1)),
    lambda volume: volume.with_voxels(volume.voxels[:, ::-1]),
    lambda volume: resampled_copy(volume.with_voxels(volume.voxels[..., ::-1])),
)


def real_pairs() -> Iterator[tuple[Descriptors, Descriptors]]:
    """The descriptors of each real scan, with those of each altered copy."""
    for folder in ("dce", "scanner-subtraction", "single-phase", "one-breast"):
        for path in sorted((samples() / folder).iterdir()):
            images = [image.coarsened(1.6) for image in images_of(load.__wrapped__(path))]
            original = compute_descriptors(scan_of(images))
            yield from ((original, compute_descriptors(scan_of(list(map(change, images))))) for change in CHANGES)


def processor_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def run(scratch: Path, arguments: Namespace) -> None:
    rng, pairs = np.random.default_rng(0), list(real_pairs())
    copies = [pair for pair in pairs if any(are_copies(*each) for each in product(pair[0].textures, pair[1].textures))]
    print(f"Altered copies whose textures agree: {len(copies)} of {len(pairs)}")
    # The values of each pair are shuffled in their own way, so that only its two members are alike.
    planted: list[np.ndarray] = []
    wanted = []
    for original, copy in copies:
        first, middle = len(planted), len(planted) + len(original.embeddings)
        both = np.concatenate([original.embeddings, copy.embeddings])
        planted += list(rng.permutation(both, axis=1))
        wanted.append(set(product(range(first, middle), range(middle, len(planted)))))
    for size in SIZES:
        others = rng.permuted(np.array(planted)[rng.integers(len(planted), size=size - len(planted))], axis=1)
        # The copies come last, since each embedding is searched for among those before it.
        embeddings, start = np.concatenate([others, planted]), processor_seconds()
        similar = similar_pairs(embeddings, CANDIDATE_PRODUCT)
        found = {(one - len(others), other - len(others)) for one, other in similar}
        taken, recall = processor_seconds() - start, sum(bool(each & found) for each in wanted)
        print(f"  among {size} embeddings: {recall} found, {len(found)} candidates, {taken:.2f} s of processor time")
