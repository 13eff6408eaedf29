"""A scan as the measurements take it: its phases on the working grid, its tissue map, and where each breast lies.

All arrays are indexed (z, y, x), which runs to the head, to the back and to the patient's left.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import Scan, field_of_view
from qa_node.imaging.volume import Volume
from qa_node.quality.profile import Profile, default_profile
from qa_node.quality.regions import MIN_VOXELS, Box, BreastRegion, NotMeasurable, Phase
from qa_node.quality.registration import box_mean
from qa_node.quality.resampling import Averager
from qa_node.quality.tissue_map import map_tissues
from qa_node.quality.tissues import BREAST_TISSUES, VOXEL_MM, Region, Tissue
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Side

SUBTRACTION = "the subtraction"  # the name of that image in results
SPARSE = np.s_[::2, ::3, ::3]  # enough of the native voxels for a percentile


class PreparedScan:
    """`first` is the pre-contrast phase, or the lone volume. `post` is the first post-contrast phase, or None.

    `parameters` are those of the profile, or else of the default one. `voxel_mm` is the scanner's, as (z, y, x).
    """

    def __init__(self, scan: Scan, profile: Profile | None = None) -> None:
        self.scan, self.profile = scan, profile or default_profile()
        self.parameters, self.slice_axis = self.profile.parameters, scan.slice_axis
        volumes = [scan.pre, scan.post] if scan.pre and scan.post else [scan.subtraction]
        self._box = _without_padding(volumes)
        self._has_offset = scan.pre is not None and _has_offset(self.without_padding(scan.pre))
        self._averager = Averager(volumes[0].cropped(self._box).grid, scan.native_direction)
        self.grid, self.voxel_mm = self._averager.grid, scan.subtraction.grid.spacing_mm[::-1]
        names = ["the pre-contrast phase", "the first post-contrast phase"] if scan.pre else [SUBTRACTION]
        self.first, *posts = map_in_two_threads(self.phase, names, volumes)
        self.post = posts[0] if posts else None
        self.subtraction = self.post.image - self.first.image if self.post else self.first.image
        self.deviation = self._averager.deviations(self.first.native)
        self.tissues = map_tissues(self.first.image, self.deviation, self.subtraction if self.post else None)

    def without_padding(self, volume: Volume) -> Volume:
        """Cuts the scan's padding off a volume that lies on the scan's grid."""
        return volume.cropped(self._box)

    def phase(self, name: str, volume: Volume) -> Phase:
        """Prepares a volume that lies on the scan's grid."""
        native = self.without_padding(volume)
        floor = float(np.fmin.reduce(native.voxels[SPARSE], axis=None)) if self._has_offset else 0.0
        return Phase(name, native, self.means(native) - floor, floor)

    def means(self, native: Volume) -> np.ndarray:
        """Averages a volume that has the voxels of a phase onto the working grid."""
        return self._averager.means(native)

    def later_phase(self, name: str, volume: Volume) -> Phase:
        """As `phase`. Where `volume` does not reach and holds NaN, the first post-contrast phase is measured again."""
        phase = self.phase(name, volume)
        if self.scan.post and np.isnan(phase.image).any():
            return self.phase(
                name, volume.with_voxels(np.where(np.isnan(volume.voxels), self.scan.post.voxels, volume.voxels))
            )
        return phase

    @cached_property
    def breasts(self) -> list[BreastRegion]:
        """One for each of the scan's sides."""
        sides = self.scan.sides
        if len(sides) == 1:
            return [self.breast_in(self._columns_of_the_one_breast(), sides[0])]
        is_left = np.arange(self.front.shape[2]) > self.midline
        return [self.breast_in(is_left if side == "left" else ~is_left, side) for side in sides]

    def breast_in(self, columns: np.ndarray, side: Side | None = None) -> BreastRegion:
        """Returns the breast that lies in these columns of the working grid."""
        return BreastRegion(self.first.image, self.tissues, side, columns)

    def _columns_of_the_one_breast(self) -> np.ndarray:
        """All columns; but if the edge of the image shows a part of the other breast, only those of this one."""
        columns = np.arange(self.front.shape[2])
        area = self.front.sum(axis=(0, 1))
        is_left = columns > self.midline
        at_midline = area[np.abs(columns - self.midline) < 2]
        if not at_midline.size or at_midline.min() > self.parameters["cleavage_area_share"] * area.max():
            return np.ones(len(columns), bool)
        left, right = area[is_left].sum(), area[~is_left].sum()
        (side,) = self.scan.sides
        if side and min(left, right) > self.parameters["stated_side_share"] * max(left, right):
            return is_left if side == "left" else ~is_left
        return is_left if left > right else ~is_left

    @cached_property
    def midline(self) -> float:
        """The column of the sternum. It lies at the edge of the image if the sternum is not in view."""
        front = self.tissues.mask(*BREAST_TISSUES, Tissue.SURROUNDING_FAT, Tissue.FLAT_CHEST)
        votes = ((self.tissues.region(Region.LEFT_HALF) - 0.5) * front).sum(axis=(0, 1))
        return float(np.argmin(np.concatenate([[0], votes.cumsum()]))) - 0.5

    @cached_property
    def front(self) -> np.ndarray:
        """The breasts, or the flat chest in their place."""
        return self.tissues.mask(*BREAST_TISSUES, Tissue.FLAT_CHEST)

    @cached_property
    def front_box(self) -> Box:
        """The smallest box around `front`, which must not be empty."""
        return ndimage.find_objects(self.front.view(np.uint8))[0]

    @cached_property
    def air(self) -> np.ndarray:
        """Air that is at least 6 mm from the body and from any padding."""
        image, tiny = self.first.image, 1e-6 * np.ptp(self.first.image)
        is_constant = (np.abs(image - np.roll(image, 1, 1)) <= tiny) & (np.abs(image - np.roll(image, 1, 2)) <= tiny)
        is_padding = box_mean(is_constant, 3) > 0.3
        return box_mean(((self.tissues.labels != Tissue.AIR) | is_padding), 5) == 0

    @cached_property
    def blanked(self) -> np.ndarray:
        """If a mask or a threshold has set the air to zero: where it has done so, and the voxels next to that."""
        is_zero = np.abs(self.first.image) <= 1e-6 * np.ptp(self.first.image)
        is_air = self.tissues.labels == Tissue.AIR
        return box_mean(is_zero, 3) > 0 if (is_zero & is_air).sum() > 0.5 * is_air.sum() else np.zeros_like(is_zero)

    def air_level(self, phase: Phase, percent: int = 30) -> float:
        """The signal of air that holds no ghost, which is the floor that noise gives a magnitude image."""
        if self._air_sample.size < MIN_VOXELS:
            return 0.0
        return float(np.sort(phase.image.ravel()[self._air_sample])[percent * self._air_sample.size // 100])

    @cached_property
    def _air_sample(self) -> np.ndarray:
        voxels = np.flatnonzero(self.air)
        return voxels[:: voxels.size // 3000 + 1]

    @cached_property
    def tissue_signal(self) -> float:
        """The level of the bright tissues in the first image: gland, skin or muscle, or fat if it is not suppressed."""
        breast, gland = self._percentile(95, *BREAST_TISSUES), self._percentile(75, Tissue.GLAND)
        return max(breast, gland, self.muscle_signal, 1e-20)

    @cached_property
    def muscle_signal(self) -> float:
        """The level of the chest wall in the first image, where it is near the coil; 0 if it is not in view."""
        return self._percentile(90, Tissue.CHEST_WALL)

    @cached_property
    def dark_fat_signal(self) -> float:
        """The lower quartile of the fat in both breasts. If any fat is suppressed, this is."""
        return float(np.percentile(np.concatenate(self._in_each_breast(lambda breast: breast.fat)), 25))

    @cached_property
    def fat_signal(self) -> float:
        """The median of the fat in the brighter breast."""
        return float(max(map(np.median, self._in_each_breast(lambda breast: breast.fat))))

    @cached_property
    def upper_fat_signal(self) -> float:
        """The level of fat that has not lost its signal. With two breasts, that is `fat_signal`.

        With one breast, half of the fat may be dark, so its upper quartile is taken. That is not done if the quartile
        is brighter than muscle, since it then belongs to fat whose suppression has failed.
        """
        upper = float(np.percentile(self._in_each_breast(lambda breast: breast.fat)[0], 75))
        return upper if len(self.breasts) == 1 and upper < self.muscle_signal else self.fat_signal

    @cached_property
    def skin_signal(self) -> float:
        """The upper quartile of the outermost voxels of the brighter breast."""
        return self._skin_level(self.first)

    def skin_ratio(self, phase: Phase) -> float:
        """The signal of skin in `phase` over that in the first image. It roughly follows the receiver's gain."""
        return 1.0 if phase is self.first else self._skin_level(phase) / max(self.skin_signal, 1e-20)

    def _skin_level(self, phase: Phase) -> float:
        return float(max(np.percentile(each, 75) for each in self._in_each_breast(lambda breast: breast.skin, phase)))

    def _in_each_breast(
        self, part: Callable[[BreastRegion], np.ndarray], phase: Phase | None = None
    ) -> list[np.ndarray]:
        """The values in this part of each breast that has it: those of `phase`, or else of the first image."""
        values = []
        for breast in self.breasts:
            with suppress(NotMeasurable):
                values.append((phase or self.first).image[breast.box][part(breast)])
        if not values:
            raise NotMeasurable("too little fat or skin is in view")
        return values

    def _percentile(self, percent: float, *tissues: Tissue) -> float:
        values = self.first.image[self.tissues.mask(*tissues)]
        return float(np.percentile(np.abs(values), percent)) if values.size >= MIN_VOXELS else 0.0

    def sparse_mask(self, mask: np.ndarray) -> np.ndarray:
        """Returns a mask of the working grid at the native voxels that SPARSE picks."""
        return mask[np.ix_(*(self.native_indices(axis)[every] for axis, every in enumerate(SPARSE)))]

    def native_indices(self, axis: int) -> np.ndarray:
        """For each native voxel along an array axis, the index of the working voxel that holds it."""
        count, step = self.first.native.voxels.shape[axis], self.first.native.grid.spacing_mm[2 - axis] / VOXEL_MM
        size = self.subtraction.shape[axis]
        return np.clip(np.round((np.arange(count) - (count - 1) / 2) * step + (size - 1) / 2), 0, size - 1).astype(int)


def _has_offset(pre: Volume) -> bool:
    """Whether a magnitude image was stored with an offset. Otherwise its lowest value is merely that of its noise."""
    voxels = pre.voxels[SPARSE]
    return not 0 <= voxels.min() <= 0.02 * voxels.max()


def _without_padding(volumes: list[Volume]) -> Box:
    """The box outside which all volumes are constant."""
    boxes = [field_of_view(volume.voxels) for volume in volumes]
    boxes = [box for box in boxes if all(side.stop > side.start for side in box)]
    if not boxes:
        return (slice(0, None),) * 3
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in zip(*boxes, strict=True)
    )
