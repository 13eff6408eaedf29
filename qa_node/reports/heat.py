"""A flagged study's heat map, as a picture for the curator. It is never sent to a PACS."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from qa_node.imaging.volume import Volume

_PIXEL_MM = 0.7


class Heat(NamedTuple):
    """Both in LPS order; `where` may have any grid and scale."""

    subtraction: Volume
    where: Volume


def heat_map_png(heat: Heat) -> bytes:
    """The axial slice with the most heat, seen from the feet: the subtraction, and beside it the same with the heat."""
    grid, where = heat.subtraction.grid, heat.where
    totals = where.voxels.sum(axis=(1, 2))
    hottest = np.flatnonzero(totals == totals.max())
    point = where.grid.to_patient(np.array([*(np.array(where.grid.size[:2]) / 2), hottest[len(hottest) // 2]]))
    step = np.array([*(_PIXEL_MM / grid.spacing_mm[:2]), 1])
    size = np.maximum(np.array(grid.size[:2]) / step[:2], 1).astype(int)
    plane = grid.window(
        np.array([0, 0, np.clip(round(grid.to_index(point)[2]), 0, grid.size[2] - 1)]), (*size, 1), step
    )
    image, overlay = (volume.resampled(plane).voxels[0] for volume in heat)
    low, high = np.percentile(image, [0.5, 99.5])
    grey = np.repeat(np.clip((image - low) / (high - low or 1), 0, 1)[..., None], 3, axis=2)
    alpha = 0.6 * np.clip(overlay / (np.percentile(overlay, 99.9) or 1), 0, 1)[..., None]
    picture = np.hstack([grey, grey * (1 - alpha) + alpha * (1, 0.25, 0)])
    Image.fromarray((255 * picture).astype(np.uint8)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()
