"""How far a tile lies from the normal ones: its Mahalanobis distance. This knows nothing of the corruptions."""

from typing import NamedTuple, Self

import numpy as np

from qa_node.detectors.tiles.statistics import LEAST_SPREAD, TileFeatures

_SHRINKAGE = 0.005  # of a feature's variance; it is added in every direction
_COPY_WEIGHT = 0.15  # of the harmless copies together. They widen what is normal, but the real tiles decide.


class Gaussian(NamedTuple):
    """The mean of the normal tiles' features, and the matrix that makes them independent with a variance of 1."""

    mean: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, real: TileFeatures, harmless: TileFeatures) -> Self:
        """Fits it to real tiles and their harmless copies."""
        groups = [summary(real), summary(harmless)]
        points = np.concatenate(groups, dtype=float)
        shares = np.array([1 - _COPY_WEIGHT, _COPY_WEIGHT])
        counts = [len(each) for each in groups]
        weights = np.repeat(shares / counts, counts)
        mean, spread = weights @ points, points.std(axis=0) + LEAST_SPREAD
        variances, directions = np.linalg.eigh(np.cov((points / spread).T, aweights=weights, ddof=0))
        whitening = directions / np.sqrt(variances + _SHRINKAGE) / spread[:, None]
        return cls(mean.astype(np.float32), whitening.astype(np.float32, order="C"))

    def distances(self, tiles: TileFeatures) -> np.ndarray:
        """Returns each tile's distance, as the root mean square over the directions. A normal tile has about 1."""
        return np.sqrt((((summary(tiles) - self.mean) @ self.whitening) ** 2).mean(axis=1))


def summary(tiles: TileFeatures) -> np.ndarray:
    """Returns the features of each whole tile, with the mean, the lowest and the highest of those of its cells."""
    cells, inside = tiles.cells.astype(np.float32), tiles.inside[..., None]
    mean = (cells * inside).sum(axis=1) / inside.sum(axis=1, dtype=np.float32)
    within = np.where(inside, cells, mean[:, None])
    return np.concatenate([tiles.whole, mean, within.min(axis=1), within.max(axis=1)], axis=1)
