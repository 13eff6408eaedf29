"""The plain baseline: how far a crop's intensity histogram is from the nearest normal one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from qa_node.detectors.base import Crops, DetectorContext, Score, unit_range


@dataclass(frozen=True)
class Options:
    bins: int


class Histogram:
    def __init__(self, options: Options, context: DetectorContext) -> None:
        self.bins, self.roots = options.bins, np.empty((0, options.bins))

    def _binned(self, crop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sampled voxel's bin, and the root of each bin's share."""
        bins = np.minimum(unit_range(crop)[:, ::4, ::4] * self.bins, self.bins - 1).astype(int)
        return bins, np.sqrt(np.bincount(bins.ravel(), minlength=self.bins) / bins.size)

    def fit(self, train: Crops, validation: Crops) -> None:
        self.roots = np.stack([self._binned(crop)[1] for crop in train])

    def score(self, crop: np.ndarray) -> Score:
        """The Hellinger distance. A voxel is hot if its intensity is commoner than in the nearest normal crop."""
        bins, root = self._binned(crop)
        distances = np.linalg.norm(self.roots - root, axis=1) / np.sqrt(2)
        return Score(float(distances.min()), np.maximum(root - self.roots[distances.argmin()], 0)[bins])

    def save(self, bundle: Path, name: str) -> None:
        save_file({"roots": self.roots}, bundle / f"{name}.safetensors")

    def load(self, bundle: Path, name: str) -> None:
        self.roots = load_file(bundle / f"{name}.safetensors")["roots"]
