"""One JPEG that shows a study's images side by side, for the curator."""

import io

import numpy as np
from PIL import Image

from qa_node.checks.evidence import THRESHOLD
from qa_node.dce.scan import Scan, sample
from qa_node.imaging.volume import LPS, Volume
from qa_node.pipeline.scoring import HeatMap

PANELS = ("Pre-contrast", "Post-contrast", "Subtraction", "MIP", "Heat map")
PANEL_PIXELS = 288

# Its columns are the directions, in LPS, in which a sagittal picture's columns, rows and slices run.
_SAGITTAL = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])
_HEAT_COLOUR = np.array([1, 0.25, 0], np.float32)


def picture(heat: HeatMap) -> bytes:
    """A JPEG with one square for each of PANELS. It shows the slice with the most heat, or else the middle one.

    Axial slices are seen from the feet, and sagittal ones from the left.
    """
    scan = heat.scan
    axes = _SAGITTAL if _is_sagittal(scan) else LPS
    subtraction = scan.subtraction.reoriented(axes)
    grid = subtraction.grid
    is_finding = heat.strength >= THRESHOLD
    index = _hottest_slice(heat.where.reoriented(axes), subtraction) if is_finding else grid.size[2] // 2
    size = np.maximum(np.round(grid.extent_mm[:2] / grid.extent_mm[:2].max() * PANEL_PIXELS), 1).astype(int)

    panels = {}
    if scan.pre and scan.post:
        pair = [_resized(phase.reoriented(axes).voxels[index], size) for phase in (scan.pre, scan.post)]
        panels["Pre-contrast"], panels["Post-contrast"] = _windowed(np.stack(pair))  # one window for both
    panels["Subtraction"] = _windowed(_resized(subtraction.voxels[index], size))
    panels["MIP"] = _windowed(_resized(subtraction.voxels.max(axis=0), size))

    slice_grid = grid.window(np.array([0, 0, index]), (*grid.size[:2], 1))
    overlay = _resized(heat.where.resampled(slice_grid).voxels[0], size)
    opacity = 0.6 if is_finding else heat.strength**2
    alpha = opacity * np.clip(overlay / (np.percentile(overlay, 99.9) or 1), 0, 1)[..., None]
    panels["Heat map"] = panels["Subtraction"] * (1 - alpha) + alpha * _HEAT_COLOUR
    return _as_jpeg(panels)


def _is_sagittal(scan: Scan) -> bool:
    """Whether it shows one breast, and was acquired in slices that run from left to right."""
    return len(scan.sides) == 1 and abs(scan.native_direction[0, 2]) > 0.7


def _hottest_slice(heat: Volume, image: Volume) -> int:
    """The index of the slice of `image` with the most heat. Of several equal ones, it is the middle one."""
    totals = heat.voxels.sum(axis=(1, 2))
    hottest = np.flatnonzero(totals == totals.max())
    columns, rows, _ = heat.grid.size
    point_mm = heat.grid.to_patient(np.array([columns / 2, rows / 2, hottest[len(hottest) // 2]]))
    return int(np.clip(round(image.grid.to_index(point_mm)[2]), 0, len(image.voxels) - 1))


def _resized(image: np.ndarray, size: np.ndarray) -> np.ndarray:
    """`image` is indexed (row, column), and `size` is (columns, rows)."""
    source = Image.fromarray(np.ascontiguousarray(image, np.float32))
    return np.asarray(source.resize(tuple(size), Image.Resampling.BILINEAR))


def _windowed(image: np.ndarray) -> np.ndarray:
    """Grey values from 0 to 1, with a last axis for the colour. The few darkest and brightest pixels are clipped."""
    low, high = np.percentile(sample(image), [0.5, 99.7])
    return np.clip((image - low) / (high - low or 1), 0, 1).astype(np.float32)[..., None]


def _as_jpeg(panels: dict[str, np.ndarray]) -> bytes:
    """Centres each panel in its square. The square of an absent panel stays black."""
    strip = np.zeros((PANEL_PIXELS, PANEL_PIXELS * len(PANELS), 3), np.uint8)
    for name, panel in panels.items():
        rows, columns, _ = panel.shape
        top = (PANEL_PIXELS - rows) // 2
        left = PANELS.index(name) * PANEL_PIXELS + (PANEL_PIXELS - columns) // 2
        strip[top : top + rows, left : left + columns] = 255 * panel
    content = io.BytesIO()
    Image.fromarray(strip).save(content, "JPEG", quality=75)
    return content.getvalue()
