"""Find the values that a tool has put around a scan where it had no image: NaN, or one constant that is unlike air."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import most_common, sample
from qa_node.imaging.volume import Grid, Volume

_PATCH = 3  # voxels a side; a square of this size, on a face and at a corner, must be constant
# How far from the darkest voxels a constant may lie and still be air, as shares of the image's range. It may lie well
# below them, because an image that was masked to the breasts has no other air.
_AIR_ABOVE, _AIR_BELOW = 0.02, 0.5
_BRIGHT = 0.25  # of the image's range; darker voxels may be air or noise
_MIN_OUTSIDE_OF_A_MASK = 0.25  # share of the voxels; less is a rim
_MAX_HIDDEN_TISSUE = 0.1  # a registration leaves a thin rim unfilled; a phase that lacks more has a fault


@dataclass(frozen=True)
class Filler:
    """Where a pair of phases on `grid` has filler, if anywhere. `air` is the value that takes its place."""

    mask: np.ndarray | None = None
    grid: Grid | None = None
    air: float = 0.0

    @classmethod
    def of_pair(cls, pre: Volume, post: Volume) -> Self:
        """Both phases lose the voxels that either lacks, so those show no change. Air is 0 unless it is negative."""
        mask = _filler_in([pre.voxels, post.voxels] if pre.grid.matches(post.grid) else [pre.voxels])
        image = pre.voxels if mask is None else pre.voxels[~mask]
        return cls(mask, pre.grid, float(np.nanmin(image, initial=0)))

    @property
    def fraction(self) -> float:
        """The fraction of the voxels that are filler."""
        return 0.0 if self.mask is None else float(self.mask.mean())

    def replaced_in(self, phase: Volume, *, and_its_own: bool = False) -> Volume:
        """Returns a phase with air in the place of the filler. One on another grid loses only its own."""
        if self.grid is None:
            return phase
        is_on_grid = self.grid.matches(phase.grid)
        is_constant = self.mask is not None and np.ptp(phase.voxels) == 0  # a volume of filler must still show as that
        masks = [self.mask] if is_on_grid and not is_constant else []
        masks += [_filler_in([phase.voxels])] if and_its_own or not is_on_grid else []
        for mask in (each for each in masks if each is not None):
            phase = phase.with_voxels(np.where(mask, np.float32(self.air), phase.voxels))
        return phase


def without_filler(subtraction: Volume) -> tuple[Volume, float]:
    """Returns a stored subtraction with its usual value in the place of its filler, and the fraction that this is."""
    voxels = subtraction.voxels
    if (mask := _filler_in([voxels], is_subtraction=True)) is None:
        return subtraction, 0.0
    usual = most_common(voxels[~mask & np.isfinite(voxels)])
    return subtraction.with_voxels(np.where(mask, usual, voxels)), float(mask.mean())


def _filler_in(phases: Sequence[np.ndarray], *, is_subtraction: bool = False) -> np.ndarray | None:
    """Returns a mask of the filler in one or two 3D arrays on one grid, or None if there is none.

    Filler reaches a face of the array, or else both arrays have it. It does not hide much of the other's tissue.
    """
    candidates = [_candidates(voxels, is_subtraction) for voxels in phases]
    if not any(each.any() for each in candidates):
        return None
    filler = np.logical_or.reduce([_reaching_a_face(each) for each in candidates])
    if len(phases) > 1 and filler.any():
        filler |= candidates[0] & candidates[1]
        if any(_hides_tissue(filler[~own], voxels[~own]) for voxels, own in zip(phases, candidates, strict=True)):
            return None
    elif is_subtraction and filler.mean() > _MIN_OUTSIDE_OF_A_MASK:
        filler = candidates[0]  # a mask of the body has holes, such as the lungs
    return filler if filler.any() and not (filler | candidates[0]).all() else None


def _reaching_a_face(mask: np.ndarray) -> np.ndarray:
    parts, _ = ndimage.label(np.pad(mask, 1, constant_values=True))
    return parts[1:-1, 1:-1, 1:-1] == parts[0, 0, 0]


def _candidates(voxels: np.ndarray, is_subtraction: bool) -> np.ndarray:
    """Returns where the array has no number; or else the value of a corner, if that is constant and unlike air."""
    if (no_number := ~np.isfinite(voxels)).any():
        return no_number
    for value in _constants_at_corners(voxels):
        values = sample(voxels)
        if not (rest := values[values != value]).size:
            continue
        low, high = np.percentile(rest, [0.5, 99.5])
        if is_subtraction:  # its air lies in the middle of its range
            is_filler = value > rest.max() or value < rest.min() - _AIR_BELOW * (high - low)
        else:
            is_filler = not min(low - _AIR_BELOW * (high - low), 0) <= value <= low + _AIR_ABOVE * (high - low)
        if is_filler:
            is_equal = voxels == value
            has_neighbour = np.roll(is_equal, 1, axis=1) | np.roll(is_equal, -1, axis=1)
            has_neighbour |= np.roll(is_equal, 1, axis=2) | np.roll(is_equal, -1, axis=2)
            return is_equal & has_neighbour  # a lone voxel has the value by chance
    return no_number


def _constants_at_corners(voxels: np.ndarray) -> list[float]:
    faces = [np.moveaxis(voxels, axis, 0)[end] for axis in range(3) for end in (0, -1)]
    corners = list(product((slice(_PATCH), slice(-_PATCH, None)), repeat=2))
    return sorted({float(face[box].flat[0]) for face in faces for box in corners if not np.ptp(face[box])})


def _hides_tissue(is_filler: np.ndarray, values: np.ndarray) -> bool:
    is_filler, values = sample(is_filler), sample(values)
    if not values.size:
        return False
    low, high = np.percentile(values, [0.5, 99.5])
    is_tissue = values > low + _BRIGHT * (high - low)
    return bool((is_filler & is_tissue).sum() > _MAX_HIDDEN_TISSUE * is_tissue.sum())
