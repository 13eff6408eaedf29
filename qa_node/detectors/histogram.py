"""The simplest baseline: how far a crop's intensity histogram is from the nearest normal one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from qa_node.detectors.base import Crops, Detector, DetectorContext, Score, unit_range


@dataclass(frozen=True)
class HistogramOptions:
    """The keys of a recipe of the kind "histogram"."""

    bins: int


class Histogram(Detector):
    """`roots` holds, for each training crop, the square root of the share of voxels in each bin."""

    Options = HistogramOptions

    def __init__(self, options: HistogramOptions, context: DetectorContext) -> None:
        super().__init__(options, context)
        self.bins = options.bins
        self.roots = np.empty((0, options.bins))

    def _voxel_bins(self, crop: np.ndarray) -> np.ndarray:
        """Returns the bin of every fourth voxel in each row and column."""
        return np.minimum(unit_range(crop)[:, ::4, ::4] * self.bins, self.bins - 1).astype(int)

    def _root_histogram(self, voxel_bins: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(voxel_bins.ravel(), minlength=self.bins) / voxel_bins.size)

    def fit(self, train: Crops, validation: Crops) -> None:
        """Stores the histogram of each training crop."""
        self.roots = np.stack([self._root_histogram(self._voxel_bins(crop)) for crop in train])

    def score(self, crop: np.ndarray) -> Score:
        """Returns the Hellinger distance to the nearest normal histogram.

        The map is high where a voxel's intensity is more common than in that normal crop.
        """
        voxel_bins = self._voxel_bins(crop)
        root = self._root_histogram(voxel_bins)
        distances = np.linalg.norm(self.roots - root, axis=1) / np.sqrt(2)
        excess = np.maximum(root - self.roots[distances.argmin()], 0)
        return Score(float(distances.min()), excess[voxel_bins])

    def save(self, bundle: Path, name: str) -> None:
        """Writes the histograms."""
        save_file({"roots": self.roots}, bundle / f"{name}.safetensors")

    def load(self, bundle: Path, name: str) -> None:
        """Reads what `save` wrote."""
        self.roots = load_file(bundle / f"{name}.safetensors")["roots"]
