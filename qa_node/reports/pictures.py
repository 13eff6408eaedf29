"""A study's images side by side, for the curator. They are never sent to a PACS."""

import io

import numpy as np
from PIL import Image

from qa_node.checks.evidence import THRESHOLD
from qa_node.dce.scan import sample
from qa_node.imaging.volume import LPS, Volume
from qa_node.pipeline.scoring import HeatMap

PANELS = ("Pre-contrast", "Post-contrast", "Subtraction", "MIP", "Heat map")
SIDE = 288
_SAGITTAL = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])


def picture(heat: HeatMap) -> bytes:
    """One square for each of PANELS, as a JPEG. The slice is the one with the most heat, or else the middle one.

    Axial slices are seen from the feet, and sagittal ones from the left.
    """
    scan = heat.scan
    sagittal = len(scan.sides) == 1 and abs(scan.native_direction[0, 2]) > 0.7
    axes = _SAGITTAL if sagittal else LPS
    subtraction = scan.subtraction.reoriented(axes)
    grid = subtraction.grid
    index = _hottest(heat.where.reoriented(axes), subtraction) if heat.strength >= THRESHOLD else grid.size[2] // 2
    shape = np.maximum(np.round(grid.extent_mm[:2] / grid.extent_mm[:2].max() * SIDE), 1).astype(int)

    def fitted(image: np.ndarray) -> np.ndarray:
        source = Image.fromarray(np.ascontiguousarray(image, np.float32))
        return np.asarray(source.resize(tuple(shape), Image.Resampling.BILINEAR))

    panels = {}
    if scan.pre and scan.post:
        pre, post = (fitted(phase.reoriented(axes).voxels[index]) for phase in (scan.pre, scan.post))
        panels[0], panels[1] = _grey(np.stack([pre, post]))
    panels[2], panels[3] = _grey(fitted(subtraction.voxels[index])), _grey(fitted(subtraction.voxels.max(axis=0)))
    overlay = fitted(heat.where.resampled(grid.window(np.array([0, 0, index]), (*grid.size[:2], 1))).voxels[0])
    opacity = 0.6 if heat.strength >= THRESHOLD else heat.strength**2
    alpha = opacity * np.clip(overlay / (np.percentile(overlay, 99.9) or 1), 0, 1)[..., None]
    panels[4] = panels[2] * (1 - alpha) + alpha * np.array([1, 0.25, 0], np.float32)
    strip, (left, top) = np.zeros((SIDE, SIDE * len(PANELS), 3), np.uint8), (SIDE - shape) // 2
    for number, panel in panels.items():
        strip[top : top + shape[1], number * SIDE + left :][:, : shape[0]] = 255 * panel
    Image.fromarray(strip).save(content := io.BytesIO(), "JPEG", quality=75)
    return content.getvalue()


def _hottest(where: Volume, image: Volume) -> int:
    totals = where.voxels.sum(axis=(1, 2))
    hottest = np.flatnonzero(totals == totals.max())
    point = where.grid.to_patient(np.array([*(np.array(where.grid.size[:2]) / 2), hottest[len(hottest) // 2]]))
    return int(np.clip(round(image.grid.to_index(point)[2]), 0, len(image.voxels) - 1))


def _grey(image: np.ndarray) -> np.ndarray:
    low, high = np.percentile(sample(image), [0.5, 99.7])
    return np.clip((image - low) / (high - low or 1), 0, 1).astype(np.float32)[..., None]
