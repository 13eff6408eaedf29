"""Does the image hold the whole breast, in enough detail?"""

import numpy as np

from qa_node.dce.breasts import is_breast_crop
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion, NotMeasurable, Phase
from qa_node.quality.tissues import VOXEL_MM

_TIP_ROWS = 3  # the foremost 9 mm of a breast are its tip
_NEAR_VOXELS = 4
_MIN_PLANES = 3  # no breast can be outlined in fewer


def _cross_sections(breast: BreastRegion) -> np.ndarray:
    """The number of breast voxels in each coronal plane, from the front of the image to its back."""
    return breast.mask[breast.box[0], :, breast.box[2]].sum(axis=(0, 2))


def front_margin_mm(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the distance from the nipple to the front edge.

    If the edge cuts the breast, the result is minus the missing length. A breast's cross-section grows about linearly
    from the nipple, so the cut area over the growth behind it estimates that length.
    """
    areas = _cross_sections(breast)
    first = int(np.flatnonzero(areas)[0])
    if first:
        return first * VOXEL_MM
    behind = min(6, len(areas) - 1)
    growth = max((areas[behind] - areas[0]) / behind, areas[0] / 30)
    return float(min(0.5 - areas[0] / growth, 0) * VOXEL_MM)


def _margin_of_tip_mm(breast: BreastRegion, axis: int) -> float:
    planes = breast.mask.shape[axis]
    if planes < _MIN_PLANES:  # wherever the tip lies, an edge is at most this far away
        return planes / 2 * VOXEL_MM
    areas = _cross_sections(breast)
    first = int(np.flatnonzero(areas > 0.02 * areas.max())[0])
    tip = breast.mask[:, first : first + _TIP_ROWS]
    centre = np.nonzero(tip)[axis].mean() + 0.5
    return float(min(centre, tip.shape[axis] - centre) * VOXEL_MM)


def side_margin_mm(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the distance from the centre of the breast's tip to the nearer left or right edge.

    An image may be too narrow to count as bilateral, and yet show much of the other breast. Then that counts too.
    """
    margins = [_margin_of_tip_mm(breast, 2)]
    if len(scan.breasts) == 1 and not breast.columns.all() and not is_breast_crop(scan.scan.subtraction.grid):
        other = scan.breast_in(~breast.columns)
        if other.mask.sum() > scan.parameters["other_breast_share"] * breast.mask.sum():
            margins.append(_margin_of_tip_mm(other, 2))
    return min(margins)


def head_foot_margin_mm(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the distance from the centre of the breast's tip to the nearer upper or lower edge."""
    if is_breast_crop(scan.scan.subtraction.grid):
        raise NotMeasurable("ODELIA's crop always keeps the middle 96 mm")
    return _margin_of_tip_mm(breast, 0)


def pixel_size_mm(scan: PreparedScan) -> float:
    """Returns the second longest side of a voxel. The longest is most often the thickness of a slice."""
    return float(np.median(scan.voxel_mm))


def blank_slice_count(scan: PreparedScan, phase: Phase) -> float:
    """Returns the number of slices at or next to a breast that hold almost no signal, though the patient is there.

    Axial planes are counted too, as a sagittal scan may have been stored or cut that way.
    """
    in_breast = np.logical_or.reduce([breast.mask for breast in scan.breasts])
    if not in_breast.any():
        raise NotMeasurable("no breast is in view")
    counts = []
    for axis in {0, scan.slice_axis}:
        used, places = np.flatnonzero(in_breast.any(axis=tuple({0, 1, 2} - {axis}))), scan.native_indices(axis)
        near_breast = (places >= used[0] - _NEAR_VOXELS) & (places <= used[-1] + _NEAR_VOXELS)
        counts.append((near_breast & _blank_planes(scan, phase, axis)).sum())
    return float(max(counts))


def _blank_planes(scan: PreparedScan, phase: Phase, axis: int) -> np.ndarray:
    """A plane is compared with those on both its sides, and with the same plane in the other phase of the pair."""
    spreads = _spreads(phase, axis)
    on_both_sides = np.minimum(np.maximum.accumulate(spreads), np.maximum.accumulate(spreads[::-1])[::-1])
    blank = spreads < scan.parameters["empty_slice_share"] * on_both_sides
    if scan.post:
        other = _spreads(scan.post if phase is scan.first else scan.first, axis)
        # The phases may differ in scale. If the whole phase is blank, that says nothing about the scale.
        scale = min(spreads.max() / (other.max() or 1), 1.0) or 1.0
        blank |= spreads < scan.parameters["blank_slice_share"] * scale * other
    return blank


def _spreads(phase: Phase, axis: int) -> np.ndarray:
    """The standard deviation of each plane across `axis`."""
    planes = np.moveaxis(phase.native.voxels, axis, 0)
    rows, columns = (max(size // 32, 1) for size in planes.shape[1:])
    return planes[:, ::rows, ::columns].std(axis=(1, 2))
