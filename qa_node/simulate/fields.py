"""Smooth random fields and soft shapes on a grid, and tissues painted with them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Grid


class Space:
    """Patient coordinates of an axis-aligned grid, shaped to broadcast over (slice, row, column)."""

    def __init__(self, grid: Grid, rng: np.random.Generator) -> None:
        self.grid, self.rng = grid, rng
        self.shape = grid.size[::-1]
        x, y, z = (
            (grid.affine[i, 3] + grid.affine[i, i] * np.arange(grid.size[i])).astype(np.float32) for i in range(3)
        )
        self.x, self.y, self.z = x[None, None], y[None, :, None], z[:, None, None]
        self.edge_mm = float(grid.spacing_mm[0])

    def noise(self, *scale_mm: float) -> np.ndarray:
        """A field of unit variance that changes over `scale_mm`: one length, or one each for x, y and z."""
        scales = np.broadcast_to(scale_mm, 3)[::-1]
        extent = self.grid.extent_mm[::-1]
        field = self.rng.standard_normal(np.ceil(extent / scales).astype(int) + 3, dtype=np.float32)
        for axis, count in enumerate(self.shape):
            places = 1 + np.linspace(0, extent[axis] / scales[axis], count)
            weights = np.exp(-((places[:, None] - np.arange(field.shape[axis])) ** 2) / 0.9)
            weights /= np.linalg.norm(weights, axis=1, keepdims=True)
            field = np.moveaxis(np.tensordot(weights.astype(np.float32), field, (1, axis)), 0, axis)
        return np.ascontiguousarray(field)

    def inside(self, depth_mm: np.ndarray) -> np.ndarray:
        """The share of each voxel on the positive side of a surface."""
        return np.clip(depth_mm / self.edge_mm + 0.5, 0, 1)

    def ellipsoid(self, centre_mm: tuple[float, ...], radii_mm: tuple[float, ...]) -> np.ndarray:
        """Roughly the depth in mm below an ellipsoid's surface; negative outside."""
        terms = (
            ((axis - float(c)) / float(r)) ** 2
            for axis, c, r in zip((self.x, self.y, self.z), centre_mm, radii_mm, strict=True)
        )
        return (1 - np.sqrt(sum(terms))) * float(min(radii_mm))

    def vessels(self, starts_mm: np.ndarray, heading: tuple[float, float, float], length_mm: int) -> np.ndarray:
        """Winding tubes about 2 mm wide, with a value near 1 on their axes."""
        turns = ndimage.gaussian_filter1d(self.rng.standard_normal((len(starts_mm), length_mm, 3)), 7, axis=1)
        steps = heading + 5 * turns
        paths = starts_mm[:, None] + np.cumsum(steps / np.linalg.norm(steps, axis=2, keepdims=True), axis=1)
        index = np.round(self.grid.to_index(paths)).astype(int)
        within = ((index >= 0) & (index < self.grid.size)).all(axis=2)
        calibre = self.rng.uniform(0.3, 1, (len(starts_mm), 1)) * np.linspace(1, 0.4, length_mm)
        tubes = np.zeros(self.shape, np.float32)
        tubes[tuple(index[within].T[::-1])] = calibre[within]
        return np.minimum(2.2 * ndimage.gaussian_filter(tubes, 0.8 / self.grid.spacing_mm[::-1]), 1)


class Tissue(NamedTuple):
    t1: float
    uptake: float  # signal gained by the first post-contrast phase
    t2: float


class Painter:
    def __init__(self, space: Space) -> None:
        self.signals = np.zeros((3, *space.shape), np.float32)

    def paint(self, share: np.ndarray, tissue: Tissue, texture: np.ndarray | None = None) -> None:
        share = np.broadcast_to(share, self.signals.shape[1:])
        where = np.flatnonzero(share)
        weight, scale = share.ravel()[where], 1 if texture is None else texture.ravel()[where]
        for channel, value in zip(self.signals.reshape(3, -1), tissue, strict=True):
            channel[where] += weight * (value * scale - channel[where])
