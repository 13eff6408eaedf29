"""Cut each breast to 256 x 256 x 32 voxels of 0.7 x 0.7 x 3 mm, as ODELIA's preprocessing does."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import LPS, RAS, Grid, Volume
from qa_node.taxonomy import Side

SPACING_MM = np.array([0.7, 0.7, 3.0])
SIZE = (256, 256, 32)
_FRONT_MARGIN = 10
_SPARSE = 4


class Breast(NamedTuple):
    """`crop` is in LPS order, (32, 256, 256), with the chest wall in its last rows."""

    side: Side | None
    crop: Volume


def crop_grids(scan: Scan) -> dict[Side | None, Grid]:
    """Each breast's grid, with RAS axes as in ODELIA's files."""
    native = scan.subtraction.grid.reoriented(RAS)
    if native.size == SIZE and np.allclose(native.spacing_mm, SPACING_MM, rtol=0.01):
        return {scan.sides[0]: native}
    step = SPACING_MM / native.spacing_mm
    field_size = np.array([SIZE[0] * len(scan.sides), 2 * SIZE[1], SIZE[2]])
    excess = np.ceil(np.round(native.size / step, 4)) - field_size
    start = np.sign(excess) * np.ceil(np.abs(excess) / 2)
    field = native.window((step - 1) / 2 + start * step, tuple(field_size), step)
    back = np.clip(_front_row(scan, field) + _FRONT_MARGIN - SIZE[1], 0, SIZE[1])
    # In RAS the low columns are the patient's left.
    return {side: field.window(np.array([i * SIZE[0], back, 0]), SIZE) for i, side in enumerate(scan.sides)}


def _front_row(scan: Scan, field: Grid) -> int:
    """The most anterior row with a voxel above the 90th percentile of the pre-contrast image."""
    if (image := scan.pre) is None:  # noise reaches any percentile in a subtraction, so smooth it first
        coarse = scan.subtraction.with_voxels(np.abs(scan.subtraction.voxels)).coarsened(4)
        image = coarse.with_voxels(ndimage.median_filter(coarse.voxels, 3))
    outside = float(image.voxels[::4].min()) if scan.pre else 0.0
    columns, rows, slices = field.size
    sparse = field.window(np.zeros(3), (columns // _SPARSE, rows // _SPARSE, slices), np.array([_SPARSE, _SPARSE, 1]))
    inside = voxels = image.resampled(sparse, outside).voxels
    if len(scan.sides) == 1:  # a small field of view is mostly padding, which would put the percentile in the noise
        inside = voxels[voxels > voxels.min()]
    threshold = np.percentile(inside, 90) if inside.size else np.inf
    threshold = np.floor(threshold) if threshold >= 10 else threshold
    bright = np.flatnonzero(voxels.max(axis=(0, 2)) > threshold)
    if not bright.size:
        return 3 * SIZE[1] // 2 - _FRONT_MARGIN
    start = int(bright[-1]) * _SPARSE  # only the rows before this one need every voxel
    voxels = image.resampled(field.window(np.array([0, start, 0]), (columns, rows - start, slices)), outside).voxels
    return start + int(np.flatnonzero(voxels.max(axis=(0, 2)) > threshold).max(initial=0))


def cut_breasts(scan: Scan) -> list[Breast]:
    return [Breast(side, scan.subtraction.resampled(grid.reoriented(LPS))) for side, grid in crop_grids(scan).items()]
