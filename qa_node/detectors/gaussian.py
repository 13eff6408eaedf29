"""A Gaussian over the features of normal scans, for whitening and for the Mahalanobis distance."""

from typing import NamedTuple, Self

import numpy as np


class Gaussian(NamedTuple):
    """The mean of the features, and the matrix that makes them independent with a variance of 1.

    Anatomy varies in a few directions only. After whitening, those no longer outweigh the rest, where faults show.
    """

    mean: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, least_spread: float, shrinkage: float, weights: np.ndarray | None = None) -> Self:
        """Fits it to (point, feature).

        Each feature is divided by its spread plus `least_spread`. Then the variance `shrinkage` is added in every
        direction, so that one in which these points hardly vary does not decide the distance.
        """
        spread = points.std(axis=0) + least_spread
        variances, directions = np.linalg.eigh(np.cov((points / spread).T, aweights=weights, ddof=0))
        whitening = directions / np.sqrt(variances + shrinkage) / spread[:, None]
        return cls(np.average(points, 0, weights).astype(np.float32), whitening.astype(np.float32, order="C"))

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """Returns the points with independent features."""
        return (points - self.mean) @ self.whitening

    def log_distances(self, points: np.ndarray) -> np.ndarray:
        """Returns the logarithm of each point's distance, as the root mean square over the directions."""
        return np.log(np.square(self.whitened(points)).mean(axis=-1) + 1e-12) / 2
