"""Crop each breast to 256 x 256 x 32 voxels of 0.7 x 0.7 x 3 mm, as ODELIA's preprocessing does."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import LPS, RAS, Grid, Volume
from qa_node.taxonomy import Side

SPACING_MM = np.array([0.7, 0.7, 3.0])
SIZE = (256, 256, 32)  # columns, rows, slices
_COLUMNS, _ROWS, _SLICES = SIZE
_FRONT_MARGIN_ROWS = 10
_BRIGHT_PERCENTILE = 90
_SEARCH_STEP = 4  # the first search for the front of the breasts looks at every fourth row and column


class Breast(NamedTuple):
    """One breast's subtraction. `crop` is (32, 256, 256) in LPS order, so the chest wall is in its last rows."""

    side: Side | None
    crop: Volume


def cut_breasts(scan: Scan) -> list[Breast]:
    """Returns the crop of each breast in the scan's subtraction, in the order of `scan.sides`."""
    return [Breast(side, scan.subtraction.resampled(grid.reoriented(LPS))) for side, grid in crop_grids(scan).items()]


def is_breast_crop(grid: Grid) -> bool:
    """Returns whether a grid has the size and spacing of ODELIA's crop of one breast."""
    axial = grid.reoriented(RAS)
    return axial.size == SIZE and bool(np.allclose(axial.spacing_mm, SPACING_MM, rtol=0.01))


def crop_grids(scan: Scan) -> dict[Side | None, Grid]:
    """Returns the grid of each breast's crop, with RAS axes as in ODELIA's files."""
    native = scan.subtraction.grid.reoriented(RAS)
    if is_breast_crop(native):
        return {scan.sides[0]: native}
    field = _central_field(native, len(scan.sides))
    first_row = np.clip(_front_row(scan, field) + _FRONT_MARGIN_ROWS - _ROWS, 0, _ROWS)
    # In RAS, the low columns are the patient's left.
    return {
        side: field.window(np.array([index * _COLUMNS, first_row, 0]), SIZE) for index, side in enumerate(scan.sides)
    }


def _central_field(native: Grid, breasts: int) -> Grid:
    """Returns a grid with ODELIA's spacing at the centre of `native`: 256 columns a breast, 512 rows and 32 slices."""
    step = SPACING_MM / native.spacing_mm
    size = np.array([_COLUMNS * breasts, 2 * _ROWS, _SLICES])
    excess = np.ceil(np.round(native.size / step, 4)) - size
    # If the excess is odd, the start of the axis loses or gains the larger half.
    start = np.sign(excess) * np.ceil(np.abs(excess) / 2)
    return native.window((step - 1) / 2 + start * step, tuple(size), step)


def _front_row(scan: Scan, field: Grid) -> int:
    """Returns the most anterior row of `field` in which the pre-contrast image is above its 90th percentile."""
    if scan.pre is not None:
        image, padding = scan.pre, float(scan.pre.voxels[::4].min())
    else:
        # The noise of a subtraction reaches any percentile, so smooth it first.
        coarse = scan.subtraction.with_voxels(np.abs(scan.subtraction.voxels)).coarsened(4)
        image, padding = coarse.with_voxels(ndimage.median_filter(coarse.voxels, 3)), 0.0
    columns, rows, slices = field.size
    sparse_size = (columns // _SEARCH_STEP, rows // _SEARCH_STEP, slices)
    sparse_grid = field.window(np.zeros(3), sparse_size, np.array([_SEARCH_STEP, _SEARCH_STEP, 1]))
    sparse = image.resampled(sparse_grid, padding).voxels
    threshold = _bright_threshold(sparse, one_breast=len(scan.sides) == 1)
    bright_rows = _rows_above(sparse, threshold)
    if not bright_rows.size:
        return 3 * _ROWS // 2 - _FRONT_MARGIN_ROWS  # this centres the crop
    # Only the rows in front of the last bright one need a look at every voxel.
    start = int(bright_rows[-1]) * _SEARCH_STEP
    front = image.resampled(field.window(np.array([0, start, 0]), (columns, rows - start, slices)), padding).voxels
    return start + int(_rows_above(front, threshold).max(initial=0))


def _bright_threshold(voxels: np.ndarray, *, one_breast: bool) -> float:
    """Returns the 90th percentile. ODELIA rounds it down, which is done here too unless the values are small."""
    if one_breast:
        # A small field of view is mostly padding, which would put the percentile in the noise.
        voxels = voxels[voxels > voxels.min()]
    if not voxels.size:
        return np.inf
    threshold = np.percentile(voxels, _BRIGHT_PERCENTILE)
    return np.floor(threshold) if threshold >= 10 else threshold


def _rows_above(voxels: np.ndarray, threshold: float) -> np.ndarray:
    return np.flatnonzero(voxels.max(axis=(0, 2)) > threshold)
