"""Cut the axial and the sagittal slices through one breast that the anomaly network looks at."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from qa_node.imaging.volume import Grid, Volume
from qa_node.quality.artefacts import CELL_PIXELS, PIXEL_MM, SIZE_STEP
from qa_node.quality.resampling import overlaps
from qa_node.quality.tissues import VOXEL_MM

AXIAL, SAGITTAL = 0, 2  # the array axis across which a slice lies

# These sizes keep the network's work for a study of two breasts and five phases under 0.3 s of one core.
_SLICE_COUNT = 6
_MIN_PIXELS, _MAX_PIXELS = 96, 160
_MARGIN_MM = 12
_THINNEST_SHARE = 0.35  # of the breast's largest cross-section. A slice with less only touches the breast.


class _Axis(NamedTuple):
    """How one axis of the stack is made: from this `part` of the scanner's voxels, with `weights` (pixel, voxel)."""

    part: slice
    weights: np.ndarray


class SliceStack:
    """Evenly spaced slices across one array `axis`, oriented as the network takes them.

    Args:
        region: The breast, as a mask of the working grid. It must not be empty.
        native: The grid of the scanner's voxels, in LPS order. The working grid has the same centre.

    Attributes:
        mask: (slice, row, column): where the breast is.
        places: For slices, rows and columns: their coordinates on the working grid.
    """

    def __init__(self, region: np.ndarray, native: Grid, axis: int, *, across_slices: bool) -> None:
        self.axis, self.across_slices, self._order = axis, across_slices, (axis, 2 - axis, 1)
        region = region.transpose(self._order)
        areas = region.sum(axis=(1, 2))
        first, last = np.flatnonzero(areas >= _THINNEST_SHARE * areas.max())[[0, -1]]
        slices = first + (last - first) * (np.arange(_SLICE_COUNT) + 0.5) / _SLICE_COUNT
        shown = region[np.round(slices).astype(int)]
        rows, columns = _pixels_around(shown.sum(axis=(0, 2))), _pixels_around(shown.sum(axis=(0, 1)))
        self.places = slices, rows[::-1], columns

        sizes, spacings_mm = (np.array(each)[::-1][list(self._order)] for each in (native.size, native.spacing_mm))
        self._axes = [_native_axis(*each) for each in zip(self.places, region.shape, sizes, spacings_mm, strict=True)]
        if not across_slices:  # a fault of one slice must not be averaged with its neighbours
            weights = self._axes[0].weights
            self._axes[0] = self._axes[0]._replace(
                weights=np.eye(weights.shape[1], dtype=np.float32)[weights.argmax(1)]
            )
        self._in_view = np.outer(self._axes[1].weights.sum(axis=1), self._axes[2].weights.sum(axis=1)) > 0
        nearest = [np.round(each).astype(int) for each in self.places[1:]]
        self.mask = shown.take(nearest[0], 1, mode="clip").take(nearest[1], 2, mode="clip") & self._in_view

    def cut(self, volume: Volume, floor: float = 0.0) -> np.ndarray:
        """Returns (slice, row, column) of a volume on the scanner's voxels, less `floor`. Beyond its edges it is 0."""
        across, rows, columns = self._axes
        voxels = volume.voxels.transpose(self._order)[across.part, rows.part, columns.part]
        planes = (
            sum(weights[index] * voxels[index] for index in np.flatnonzero(weights)) for weights in across.weights
        )
        slices = np.stack([rows.weights @ plane @ columns.weights.T for plane in planes])
        return slices - np.float32(floor) * self._in_view

    def spread(self, cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Puts one value for each cell onto a working grid of this shape. Each voxel gets that of the nearest cell."""
        slices, rows, columns = self.places
        centres = slices, *(each.reshape(-1, CELL_PIXELS).mean(1) for each in (rows, columns))
        for axis, places in enumerate(centres):
            cells = cells.take(np.abs(np.arange(shape[self._order[axis]])[:, None] - places).argmin(axis=1), axis)
        return cells.transpose(np.argsort(self._order))

    @property
    def is_sagittal(self) -> bool:
        return self.axis == SAGITTAL

    @cached_property
    def breast_shares(self) -> np.ndarray:
        """(slice, row, column): the share of each of the network's cells that is breast."""
        count, rows, columns = self.mask.shape
        cells = self.mask.reshape(count, rows // CELL_PIXELS, CELL_PIXELS, columns // CELL_PIXELS, CELL_PIXELS)
        return cells.sum(axis=2).sum(axis=3) / CELL_PIXELS**2

    @property
    def cell_places(self) -> np.ndarray:
        """(slice, row, column, 3): the centre of each cell, as (z, y, x) on the working grid."""
        slices, rows, columns = self.places
        centres = np.meshgrid(
            slices, *(each.reshape(-1, CELL_PIXELS).mean(1) for each in (rows, columns)), indexing="ij"
        )
        return np.stack([centres[index] for index in np.argsort(self._order)], axis=-1)


def _pixels_around(areas: np.ndarray) -> np.ndarray:
    """Returns the coordinates on the working grid of a row of pixels that covers the breast along one axis."""
    cumulative = areas.cumsum()
    first, last = np.searchsorted(cumulative, cumulative[-1] * np.array([0.002, 0.99]))
    needed = ((last - first) * VOXEL_MM + 2 * _MARGIN_MM) / PIXEL_MM
    count = int(np.clip(SIZE_STEP * round(needed / SIZE_STEP), _MIN_PIXELS, _MAX_PIXELS))
    return (first + last) / 2 + (np.arange(count) - (count - 1) / 2) * PIXEL_MM / VOXEL_MM


def _native_axis(places: np.ndarray, working_size: int, size: int, spacing_mm: float) -> _Axis:
    centres = (places - (working_size - 1) / 2) * VOXEL_MM / spacing_mm + (size - 1) / 2
    weights = overlaps(size, centres, PIXEL_MM / spacing_mm)
    first, last = np.flatnonzero(weights.any(axis=0))[[0, -1]]
    weights[np.abs(centres - (size - 1) / 2) > size / 2] = 0
    return _Axis(slice(first, last + 1), weights[:, first : last + 1])
