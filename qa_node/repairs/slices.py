"""Crop away slices that a phase lacks or that are blank, if they lie outside both breasts."""

from functools import partial

import numpy as np

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Volume
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.profile import Profile
from qa_node.quality.tissues import Tissue
from qa_node.repairs.correction import CannotRepair, Correction, with_each_image

_MAX_SHIFT_SLICES = 2


def blank_slices(scan: Scan) -> np.ndarray:
    """Returns the indices of the slices that hold one value only, in a phase of the pair or in a lone subtraction."""
    volumes = [scan.pre, scan.post] if scan.pre and scan.post else [scan.subtraction]
    planes = (np.moveaxis(each.voxels, scan.slice_axis, 0)[:, ::4, ::4] for each in volumes)
    return np.flatnonzero(np.any([np.ptp(each, axis=(1, 2)) == 0 for each in planes], axis=0))


def indices_at(scan: Scan, positions_mm: np.ndarray) -> np.ndarray:
    """Returns the indices of the scan's slices that hold these positions (count, 3), which are in LPS mm."""
    axis, grid = 2 - scan.slice_axis, scan.subtraction.grid
    return np.intersect1d(np.round(grid.to_index(positions_mm)[:, axis]), np.arange(grid.size[axis]))


def crop_slices(scan: Scan, profile: Profile, unusable: np.ndarray) -> tuple[Scan, Correction]:
    """Keeps the slices around the breasts, up to the nearest of the indices `unusable` on either side.

    The tissue map carries a breast on into the fat under the skin. So a slice counts as outside a breast if it has
    only a small share of the breast's largest cross-section, and of that of its gland.
    """
    prepared, axis, grid = PreparedScan(scan, profile), scan.slice_axis, scan.subtraction.grid
    has_breast = np.zeros(prepared.subtraction.shape[axis], bool)
    for breast in prepared.breasts:
        for mask, share in (
            (breast.mask, profile.parameters["cropped_breast_share"]),
            (breast.tissue(Tissue.GLAND), profile.parameters["cropped_gland_share"]),
        ):
            areas = np.moveaxis(mask, axis, 0).sum(axis=(1, 2))
            has_breast |= areas > share * areas.max()
    if not has_breast.any():
        raise CannotRepair("No breast is in view.")
    faces = np.zeros((2, 3))  # of the first and the last working voxel with breast
    faces[:, 2 - axis] = np.flatnonzero(has_breast)[[0, -1]] + np.array([-0.5, 0.5])
    low, high = grid.to_index(prepared.grid.to_patient(faces))[:, 2 - axis]
    if ((unusable >= low) & (unusable <= high)).any():
        raise CannotRepair("A slice without an image runs through a breast, or between the two.")
    count = grid.size[2 - axis]
    start, stop = int(unusable[unusable < low].max(initial=-1)) + 1, int(unusable[unusable > high].min(initial=count))
    box = tuple(slice(start, stop) if each == axis else slice(0, None) for each in range(3))
    parameters = {"slices": count, "without_image": len(unusable), "first_kept": start, "last_kept": stop - 1}
    return with_each_image(scan, partial(Volume.cropped, box=box)), Correction(parameters)


def require_slices_in_step(scan: Scan) -> None:
    """Raises CannotRepair if the phases are further apart at one end of the slices than at the other.

    A volume file keeps no position for each slice. If one is lost from its middle, the header is the same as if the
    last one were lost, and only the pixels show that the later slices have moved up.
    """
    assert scan.pre and scan.post
    pre, post = (
        np.diff(np.moveaxis(each.voxels, scan.slice_axis, 0)[:, ::3, ::3], axis=0) for each in (scan.pre, scan.post)
    )
    count, shifts = max(len(pre) // 8, 1), range(-_MAX_SHIFT_SLICES, _MAX_SHIFT_SLICES + 1)

    def best_shift(first: int) -> int:
        return max(shifts, key=lambda shift: _correlation(pre[first:][:count], post[first + shift :][:count]))

    last = len(pre) - count - _MAX_SHIFT_SLICES
    if last <= _MAX_SHIFT_SLICES or best_shift(_MAX_SHIFT_SLICES) != best_shift(last):
        raise CannotRepair("The slices of the phases are not in step, so the absent one may lie within a breast.")


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-20))
