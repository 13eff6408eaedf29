"""A study's tissue maps and heat maps, small enough to be stored with its results and drawn over its images."""

import io
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Grid, Volume
from qa_node.pipeline.scoring import ScoringResult
from qa_node.runtime.formats import refuse_later_format

FORMAT = 1
_FINEST_MM = 2.5
_PEAK_PERCENTILE = 99  # of the voxels that have any heat; one very hot voxel must not make all others look cold


class Overlay(NamedTuple):
    """A coarse map that covers exactly the field of view of one scan.

    `voxels` is uint8, and has the axes of the scan's arrays. A tissue map holds labels, and has no `code`. The heat
    map of a finding runs from 0 to 255.
    """

    scan: int  # the index among the study's scans
    voxels: np.ndarray
    code: str | None = None
    side: str | None = None

    def hottest_point(self) -> list[float]:
        """Where the heat is, from 0 to 1 along the scan's columns, rows and slices."""
        point, remaining = [], ndimage.uniform_filter(self.voxels.astype(np.float32), 3)
        while remaining.ndim:  # the hottest slice, then the hottest row in it, then the hottest column in that
            totals = np.square(remaining).reshape(len(remaining), -1).sum(axis=1)
            hottest = np.flatnonzero(totals >= 0.99 * totals.max())
            index = int(hottest[len(hottest) // 2])
            point.append((index + 0.5) / len(remaining))
            remaining = remaining[index]
        return point[::-1]


def overlays_of(scans: Sequence[Scan], scoring: ScoringResult) -> list[Overlay]:
    """The tissue map of each scan, then the heat maps in the order of the findings."""
    overlays = [
        Overlay(number, _resampled(labels, scans[number].subtraction.grid, order=0).astype(np.uint8))
        for number, labels in enumerate(scoring.tissue_maps)
    ]
    for heat_map in scoring.heat_maps:
        heat = _resampled(heat_map.where, heat_map.scan.subtraction.grid, order=1)
        if (heat > 0).any():
            heat = np.clip(255 * heat / np.percentile(heat[heat > 0], _PEAK_PERCENTILE), 0, 255)
            overlays.append(Overlay(scans.index(heat_map.scan), heat.astype(np.uint8), heat_map.code, heat_map.side))
    return overlays


def _resampled(volume: Volume, field: Grid, order: int) -> np.ndarray:
    """`volume` on a coarse grid that covers `field`. `order` is 0 for the nearest voxel, and 1 to interpolate."""
    spacing_mm = np.maximum(field.spacing_mm, max(volume.grid.spacing_mm.min(), _FINEST_MM))
    size = np.maximum(np.round(field.extent_mm / spacing_mm), 1).astype(int)
    step = np.divide(field.size, size)
    grid = field.window((step - 1) / 2, tuple(size), step)
    to_source = np.linalg.inv(volume.affine) @ grid.affine
    source = volume.voxels.T.astype(np.float32)
    return ndimage.affine_transform(source, to_source, output_shape=grid.size, order=order, mode="grid-constant").T


def pack_overlays(overlays: Sequence[Overlay]) -> bytes:
    """The overlays as one compressed NumPy archive."""
    about = {"format": FORMAT, "overlays": [(each.scan, each.code, each.side) for each in overlays]}
    content = io.BytesIO()
    np.savez_compressed(content, *(each.voxels for each in overlays), about=json.dumps(about))
    return content.getvalue()


def unpack_overlays(content: bytes) -> list[Overlay]:
    """The reverse of `pack_overlays`."""
    with np.load(io.BytesIO(content)) as archive:
        about = json.loads(str(archive["about"]))
        refuse_later_format("the stored heat maps", about["format"], FORMAT)
        return [
            Overlay(scan, archive[f"arr_{number}"], code, side)
            for number, (scan, code, side) in enumerate(about["overlays"])
        ]
