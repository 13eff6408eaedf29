"""Where a breast lies, found just well enough to put a fault into it. The checks do not use this."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.taxonomy import Side


class Landmarks(NamedTuple):
    """In voxels of an LPS-ordered volume. `skin` and `chest` give a row for each (slice, column)."""

    columns: slice
    centre: tuple[int, int]  # slice and column of the breast's axis
    tip: int
    skin: np.ndarray
    chest: np.ndarray

    @property
    def base(self) -> int:
        return int(self.chest[self.centre])


def locate(volume: Volume, side: Side | None, *, bilateral: bool) -> Landmarks:
    spacing = volume.grid.spacing_mm[::-1]
    voxels = np.abs(volume.voxels)
    smooth = ndimage.uniform_filter(voxels, np.maximum(np.round(6 / spacing), 1).astype(int))
    air, bright = np.percentile(smooth[smooth > 0][::7], [10, 97])
    tissue = ndimage.binary_opening(smooth > air + 0.2 * (bright - air), np.ones((1, 3, 3)))
    slices, rows, width = tissue.shape
    skin = ndimage.median_filter(np.where(tissue.any(axis=1), tissue.argmax(axis=1), rows), 5)
    columns = slice(0, width) if not bilateral else slice(width // 2, width) if side == "left" else slice(0, width // 2)
    tip = int(np.percentile(skin[:, columns], 0.5))
    near = np.argwhere(skin[:, columns] <= tip + 15 / spacing[1]).mean(axis=0).round().astype(int)
    centre = int(near[0]), int(near[1]) + columns.start
    if bilateral:
        middle = np.median(skin[max(centre[0] - 2, 0) : centre[0] + 3], axis=0)[width * 2 // 5 : width * 3 // 5]
        sternum, across_mm = middle.max(), (np.arange(width) - width / 2) * spacing[2]
    else:
        sternum, across_mm = tip + 0.7 * (rows - tip), (np.arange(width) - centre[1]) * spacing[2]
    # The rib cage falls back by about 1 cm at the breast's axis, and by 4 cm at the flank.
    chest = sternum + 40 * np.abs(across_mm / 150) ** 2.7 / spacing[1]
    return Landmarks(
        columns, centre, tip, skin, np.broadcast_to(np.minimum(chest, rows - 1).astype(int), (slices, width))
    )
