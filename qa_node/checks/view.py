"""A scan at the resolution that the checks work at, with the measurements that several of them share."""

from functools import cached_property

import numpy as np

from qa_node.checks import registration
from qa_node.dce.scan import Scan, field_of_view
from qa_node.imaging.volume import Volume

VOXEL_MM = 2.5


class View:
    """Arrays run (to the head, to the back, to the patient's left), and hold no padding."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        box = field_of_view((scan.pre or scan.subtraction).voxels)
        self.box = box if all(side.stop > side.start for side in box) else (slice(0, None),) * 3
        coarse = self._coarse(scan.subtraction)
        self.grid = coarse.grid
        self.spacing_mm = coarse.grid.spacing_mm[::-1]
        self.subtraction = coarse.voxels
        self.pre = None if scan.pre is None else self._coarse(scan.pre).voxels

    def _coarse(self, volume: Volume) -> Volume:
        voxels = volume.voxels[self.box]
        start = np.array([side.start for side in self.box[::-1]])
        return Volume(voxels, volume.grid.window(start, voxels.shape[::-1]).affine).coarsened(VOXEL_MM)

    @cached_property
    def pair(self) -> tuple[np.ndarray, np.ndarray] | None:
        return None if self.pre is None else (self.pre, self.pre + self.subtraction)

    @cached_property
    def details(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.pair
        return registration.detail(self.pair[0]), registration.detail(self.pair[1])

    @cached_property
    def match(self) -> registration.Match:
        return registration.match(*self.details, self.spacing_mm)
