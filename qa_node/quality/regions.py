"""One phase and one breast of a prepared scan. Arrays are indexed as in `prepared`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.quality.anomaly_map import AnomalyMap
from qa_node.quality.registration import Registration, box_mean
from qa_node.quality.slice_stacks import SliceStack
from qa_node.quality.tissue_map import TissueMap
from qa_node.quality.tissues import BREAST_TISSUES, Tissue
from qa_node.taxonomy import Side

MIN_VOXELS = 100  # a percentile of fewer says little
_BOX_MARGIN = 5  # voxels around a breast, so that it stays in its box when it moves

Box = tuple[slice, ...]


class NotMeasurable(Exception):
    """The scan does not show what a measurement needs. The message is the reason."""


@dataclass(frozen=True, eq=False)
class Phase:
    """One image of a scan. `native` has the scanner's voxels, and `image` is on the working grid.

    `floor` was taken off `image`, so that a magnitude image starts at 0, whatever offset it was stored with.
    """

    name: str
    native: Volume
    image: np.ndarray
    floor: float = 0.0


class BreastRegion:
    """One breast. `columns` tells which columns of the working grid are on its side. `mask` may be empty.

    `first` is the scan's first image on the working grid.
    """

    def __init__(self, first: np.ndarray, tissues: TissueMap, side: Side | None, columns: np.ndarray) -> None:
        self._first, self._tissues, self.side, self.columns = first, tissues, side, columns
        parts, _ = ndimage.label(tissues.mask(*BREAST_TISSUES) & columns)
        sizes = np.bincount(parts[parts > 0], minlength=2)
        # An artefact can split a breast. Much smaller parts are errors of the tissue map.
        self.mask = (sizes > 0.2 * sizes.max())[parts]
        # `measure` fills these: the slices that the anomaly network looks at, and its map of each image by name.
        self.stacks: list[SliceStack] = []
        self.anomaly_maps: dict[str, AnomalyMap] = {}

    def tissue(self, *tissues: Tissue) -> np.ndarray:
        """Returns where this breast has one of `tissues`."""
        return self.mask & self._tissues.mask(*tissues)

    @cached_property
    def box(self) -> Box:
        """The part of the working grid that holds the breast, with a margin."""
        sides = []
        for axis, size in enumerate(self.mask.shape):
            used = np.flatnonzero(self.mask.any(axis=tuple({0, 1, 2} - {axis})))
            if used.size < 3 or self.mask.sum() < 4 * MIN_VOXELS:
                raise NotMeasurable("too little of a breast is in view")
            sides.append(slice(max(used[0] - _BOX_MARGIN, 0), min(used[-1] + 1 + _BOX_MARGIN, size)))
        return tuple(sides)

    @cached_property
    def inner(self) -> np.ndarray:
        """Within `box`: the breast without its skin."""
        inner = box_mean(self.mask[self.box], 3) > 0.99
        if inner.sum() < MIN_VOXELS:
            raise NotMeasurable("too little of a breast is in view")
        return inner

    @cached_property
    def skin(self) -> np.ndarray:
        """Within `box`: the voxels of the breast that touch air."""
        air = self._tissues.labels[self.box] == Tissue.AIR
        skin = self.mask[self.box] & (box_mean(air, 3) > 0)
        if skin.sum() < MIN_VOXELS:
            raise NotMeasurable("too little skin is in view")
        return skin

    @cached_property
    def outline(self) -> list[np.ndarray]:
        """Within `box`, for each axis: the (z, y, x) of each voxel after which a line enters or leaves the breast."""
        steps = (np.diff(self.mask[self.box], axis=axis) for axis in range(3))
        return [np.transpose(np.unravel_index(np.flatnonzero(each), each.shape)) for each in steps]

    @cached_property
    def fat(self) -> np.ndarray:
        """Within `box`: fat that touches neither skin nor gland."""
        fat = box_mean(self.tissue(Tissue.FAT)[self.box], 3) > 0.9
        if fat.sum() < MIN_VOXELS:
            raise NotMeasurable("the breast has too little fat")
        return fat

    @cached_property
    def region(self) -> np.ndarray:
        """The breast, or the flat chest in its place, with its skin and without small holes."""
        flat = self._tissues.mask(Tissue.FLAT_CHEST) & self.columns
        return box_mean(self.mask | flat, 3) > 0.3

    @cached_property
    def registration(self) -> Registration:
        """Registers the `box` of any phase to that of the first."""
        with_skin = box_mean(self.mask[self.box], 3) > 0.1
        return Registration(self._first[self.box], with_skin)
