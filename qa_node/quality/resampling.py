"""Average a volume onto the cubic voxels that the tissue network and most measurements work on."""

from functools import lru_cache

import numpy as np
from scipy import sparse

from qa_node.imaging.volume import Grid, Volume
from qa_node.quality.tissues import VOXEL_MM

_MAX_VOXELS = 216  # along one axis. No scanner's field of view is larger, so only the middle of a larger one is used.


def working_grid(grid: Grid) -> Grid:
    """Returns a grid of VOXEL_MM with the same axes and the same centre."""
    step = VOXEL_MM / grid.spacing_mm
    size = np.clip(np.floor(grid.size / step + 0.01), 1, _MAX_VOXELS).astype(int)
    start = (np.array(grid.size) - 1 - (size - 1) * step) / 2
    return grid.window(start, tuple(size.tolist()), step)


def overlaps(count: int, centres: np.ndarray, step: float) -> np.ndarray:
    """Along one axis of `count` voxels: the share of each new voxel (row) that each old voxel (column) fills.

    The new voxels lie at these `centres`, and are `step` old ones long. Old voxels that are larger than the new ones
    are interpolated linearly.
    """
    distance = np.abs(np.arange(count) - np.clip(centres, 0, count - 1)[:, None])
    overlap = np.clip((max(step, 1) + 1) / 2 - distance, 0, 1)
    return (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)


@lru_cache(maxsize=64)
def _weights(count: int, new_count: int, step: float) -> sparse.csr_array:
    """The `overlaps` of new voxels that have the same centre as the old ones."""
    centres = (count - 1) / 2 + (np.arange(new_count) - (new_count - 1) / 2) * step
    return sparse.csr_array(overlaps(count, centres, step))


class Averager:
    """Averages volumes that share `grid`, which is in LPS order. `stored_direction` holds their axes as in memory."""

    def __init__(self, grid: Grid, stored_direction: np.ndarray) -> None:
        self._stored_direction = stored_direction
        self.grid = working_grid(grid)
        stored, self._new = grid.reoriented(stored_direction), self.grid.reoriented(stored_direction)
        axes = zip(stored.size, self._new.size, VOXEL_MM / stored.spacing_mm, strict=True)
        columns, self._rows, self._slices = (_weights(*axis) for axis in axes)
        self._columns = columns.toarray().T

    def means(self, volume: Volume) -> np.ndarray:
        """Returns the mean of each new voxel, indexed (z, y, x)."""
        voxels = volume.reoriented(self._stored_direction).voxels
        planes = []
        for start, end in zip(self._slices.indptr, self._slices.indptr[1:], strict=False):
            first = self._slices.indices[start]
            slab = voxels[first : first + end - start]
            planes.append(self._in_plane(np.einsum("s,src->rc", self._slices.data[start:end], slab)))
        return self._in_lps_order(planes)

    def deviations(self, volume: Volume) -> np.ndarray:
        """Returns the standard deviation within each new voxel, in the stored slice that is nearest to its centre."""
        voxels = volume.reoriented(self._stored_direction).voxels
        planes = []
        for index in self._slices.argmax(axis=1):
            plane = voxels[index] - voxels[index, 0, 0]  # a large offset would cost precision in the squares
            planes.append(self._in_plane(plane * plane) - self._in_plane(plane) ** 2)
        return np.sqrt(np.maximum(self._in_lps_order(planes), 0))

    def _in_plane(self, plane: np.ndarray) -> np.ndarray:
        return (self._rows @ plane) @ self._columns

    def _in_lps_order(self, planes: list[np.ndarray]) -> np.ndarray:
        volume = Volume(np.stack(planes), self._new.affine).reoriented(self.grid.direction)
        return np.ascontiguousarray(volume.voxels)
