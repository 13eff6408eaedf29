"""A scan at the resolution that the checks work at, with the measurements that several of them share."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from qa_node.checks import registration
from qa_node.checks.layout import Layout, read_layout
from qa_node.dce.scan import Scan, field_of_view, sample
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Side

VOXEL_MM = 2.5


class View:
    """Arrays run (to the head, to the back, to the patient's left), and hold no padding."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        box = field_of_view((scan.pre or scan.subtraction).voxels)
        box = box if all(side.stop > side.start for side in box) else (slice(0, None),) * 3
        self.native = scan.subtraction.cropped(box)
        volumes = [self.native, *([scan.pre.cropped(box)] if scan.pre else [])]
        coarse, *pre = map_in_two_threads(lambda volume: volume.coarsened(VOXEL_MM), volumes)
        self.grid, self.spacing_mm, self.subtraction = coarse.grid, coarse.grid.spacing_mm[::-1], coarse.voxels
        self._masks: dict[float, np.ndarray] = {}
        # A magnitude image starts at zero, whatever offset it was stored with.
        self.pre = pre[0].voxels - volumes[1].voxels[::4].min() if pre else None

    def averaged(self, native: np.ndarray) -> np.ndarray:
        """Something measured on each of the scan's own voxels, on the view's grid."""
        return self.native.with_voxels(native).coarsened(VOXEL_MM).voxels

    def voxels(self, size_mm: float) -> tuple[int, ...]:
        return tuple(max(1, round(size_mm / step)) for step in self.spacing_mm)

    def smoothed(self, image: np.ndarray, size_mm: float) -> np.ndarray:
        return ndimage.uniform_filter(image, self.voxels(size_mm), mode="nearest")

    @cached_property
    def pair(self) -> tuple[np.ndarray, np.ndarray] | None:
        return None if self.pre is None else (self.pre, self.pre + self.subtraction)

    @cached_property
    def details(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.pair
        pre, post = map_in_two_threads(registration.detail, self.pair)
        return pre, post

    @cached_property
    def match(self) -> registration.Match:
        return registration.match(*self.details, self.spacing_mm)

    @cached_property
    def activity(self) -> np.ndarray:
        """High in tissue and low in air. A subtraction has more noise in tissue, even where nothing enhances."""
        return self.averaged(np.abs(self.native.voxels)) if self.pre is None else np.abs(self.pre)

    @cached_property
    def layout(self) -> Layout:
        return read_layout(self.activity, self.spacing_mm)

    @cached_property
    def front(self) -> slice:
        """The rows before the chest wall, which lies a little farther back under a breast than at the sternum."""
        return slice(0, max(round((self.layout.chest_mm + 8) / self.spacing_mm[1]), 4))

    def behind_skin(self, share: float) -> np.ndarray:
        """A mask over the `front` rows. Skin is the first voxel that lies this share of the way from air to bright."""
        if share not in self._masks:
            smooth = self.smoothed(self.activity[:, self.front], 7.5)
            air, bright = np.percentile(sample(smooth), [10, 97])
            behind = np.logical_or.accumulate(smooth > air + share * max(bright - air, 2 * air), axis=1)
            self._masks[share] = self.smoothed(behind.astype(np.float32), 12.5) > 0.9
        return self._masks[share]

    def columns(self, side: Side | None) -> slice:
        middle = self.subtraction.shape[2] // 2
        return slice(None) if len(self.scan.sides) == 1 else slice(middle, None) if side == "left" else slice(middle)

    def of_breast(self, image: np.ndarray, side: Side | None) -> np.ndarray:
        return image[:, self.front, self.columns(side)]

    def placed(self, part: np.ndarray, side: Side | None) -> np.ndarray:
        """The inverse of `of_breast`."""
        whole = np.zeros(self.subtraction.shape, np.float32)
        self.of_breast(whole, side)[:] = part
        return whole
