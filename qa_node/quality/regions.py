"""One breast of a prepared scan, and that breast in one phase. Arrays are indexed as in `prepared`."""

import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.quality.anomaly_map import AnomalyMap
from qa_node.quality.registration import Displacement, Registration, box_mean
from qa_node.quality.slice_stacks import AXIAL, SAGITTAL, SliceStack
from qa_node.quality.tissues import BREAST_TISSUES, Tissue
from qa_node.taxonomy import Side

if TYPE_CHECKING:
    from qa_node.quality.prepared import PreparedScan

MIN_VOXELS = 100  # a percentile of fewer says little
_BOX_MARGIN = 5  # voxels around a breast, so that it stays in its box when it moves

Box = tuple[slice, ...]
Owner = TypeVar("Owner")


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


def _alive(reference: "weakref.ref[Owner]") -> Owner:
    owner = reference()
    assert owner is not None, "a breast was used after its PreparedScan was dropped"
    return owner


class BreastRegion:
    """One breast. `columns` tells which columns of the working grid are on its side. `mask` may be empty.

    The scan owns its breasts, so keep the scan while you use one. A reference back would be a cycle, which would keep
    the scan's images in memory until Python next collects garbage.
    """

    def __init__(self, scan: "PreparedScan", side: Side | None, columns: np.ndarray) -> None:
        self._scan, self.side, self.columns = weakref.ref(scan), side, columns
        parts, _ = ndimage.label(scan.tissues.mask(*BREAST_TISSUES) & columns)
        sizes = np.bincount(parts[parts > 0], minlength=2)
        # An artefact can split a breast. Much smaller parts are errors of the tissue map.
        self.mask = (sizes > 0.2 * sizes.max())[parts]
        self.anomaly_maps: dict[str, AnomalyMap] = {}  # by the name of the image; `measure` fills it

    @property
    def scan(self) -> "PreparedScan":
        return _alive(self._scan)

    def tissue(self, *tissues: Tissue) -> np.ndarray:
        """Returns where this breast has one of `tissues`."""
        return self.mask & self.scan.tissues.mask(*tissues)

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
        air = self.scan.tissues.labels[self.box] == Tissue.AIR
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
        flat = self.scan.tissues.mask(Tissue.FLAT_CHEST) & self.columns
        return box_mean(self.mask | flat, 3) > 0.3

    @property
    def why_no_anomaly_map(self) -> str:
        """Why the anomaly network cannot look at this breast; empty if it can."""
        scan = self.scan
        is_thick = scan.slice_axis == 1 and scan.voxel_mm[1] > scan.parameters["anomaly_slice_mm"]
        if is_thick or np.delete(scan.voxel_mm, scan.slice_axis).max() > scan.parameters["anomaly_pixel_mm"]:
            return "the voxels are too large for the anomaly network"
        return "too little of a breast is in view" if self.region.sum() < 4 * MIN_VOXELS else ""

    @cached_property
    def stacks(self) -> list[SliceStack]:
        """The slices that the anomaly network looks at. Very thick slices are not reformatted."""
        if self.why_no_anomaly_map:
            return []
        scan = self.scan
        is_thin = scan.voxel_mm[scan.slice_axis] <= scan.parameters["anomaly_slice_mm"]
        axes = [axis for axis in (AXIAL, SAGITTAL) if is_thin or axis == scan.slice_axis]
        grid = scan.first.native.grid
        return [SliceStack(self.region, grid, axis, across_slices=axis != scan.slice_axis) for axis in axes]

    @cached_property
    def in_post(self) -> "BreastInPhase":
        """This breast in the first post-contrast phase, whose motion several measurements need."""
        assert self.scan.post
        return BreastInPhase(self, self.scan.post)

    @cached_property
    def registration(self) -> Registration:
        """Registers the `box` of any phase to that of the first."""
        with_skin = box_mean(self.mask[self.box], 3) > 0.1
        return Registration(self.scan.first.image[self.box], with_skin)


class BreastInPhase:
    """A breast in one phase. The arrays cover the breast's `box`."""

    def __init__(self, breast: BreastRegion, phase: Phase) -> None:
        self._breast, self.phase = weakref.ref(breast), phase
        self._registered: Displacement | None = None
        self._displacement: np.ndarray | None = None

    @property
    def breast(self) -> BreastRegion:
        return _alive(self._breast)

    @property
    def scan(self) -> "PreparedScan":
        return self.breast.scan

    @property
    def image(self) -> np.ndarray:
        return self.phase.image[self.breast.box]

    @property
    def pre(self) -> np.ndarray:
        return self.scan.first.image[self.breast.box]

    @property
    def registered(self) -> Displacement:
        """How the breast has moved since the pre-contrast phase."""
        # In Python 3.11, `cached_property` has one lock for all instances, and the phases could not run side by side.
        if self._registered is None:
            self._registered = self.breast.registration.register(self.image)
        return self._registered

    @property
    def displacement(self) -> np.ndarray:
        """The field (3, z, y, x) in voxels since the pre-contrast phase."""
        if self._displacement is None:
            self._displacement = self.registered.at_voxels(self.image.shape)
        return self._displacement

    def aligned(self, where: np.ndarray, at_most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Returns the values of the pre-contrast phase at the voxels `where`, and those of the same tissue here."""
        flat = np.flatnonzero(where)
        voxels = np.unravel_index(flat[:: flat.size // at_most + 1] if at_most else flat, where.shape)
        places = np.array(voxels) + [component[voxels] for component in self.displacement]
        return self.pre[voxels], ndimage.map_coordinates(self.image, places, order=1, mode="nearest")
