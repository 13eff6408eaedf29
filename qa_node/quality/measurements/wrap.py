"""Anatomy that is folded over a breast."""

import numpy as np
from scipy import ndimage

from qa_node.quality.measurements import copies
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion, NotMeasurable, Phase
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import BREAST_TISSUES, VOXEL_MM


def _free_planes(scan: PreparedScan, mask: np.ndarray) -> np.ndarray:
    """The coronal planes in which a breast hangs free of the chest. A small breast has none."""
    areas = mask.sum(axis=(0, 2)).cumsum()
    tip, base = np.searchsorted(areas, areas[-1] * np.array([0.002, 0.85]))
    end = tip + scan.parameters["free_length_share"] * (base - tip)
    end = min(end, base - scan.parameters["chest_clearance_mm"] / VOXEL_MM)
    is_long_enough = (base - tip) * VOXEL_MM >= scan.parameters["free_breast_length_mm"]
    return (np.arange(len(areas)) < end) & is_long_enough


def wrapped_region(scan: PreparedScan, breast: BreastRegion) -> np.ndarray:
    """Returns, within the breast's box, where other anatomy lies over the breast.

    Folded anatomy does not stop at the skin. So a coronal plane through the free part of the breast counts if the air
    around the breast holds a signal like that of tissue.
    """
    mask = breast.mask[breast.box]
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    is_free = _free_planes(scan, mask)
    if not is_free.any():
        raise NotMeasurable("the breast is too small to have air around it")
    around = box_mean(scan.tissues.mask(*BREAST_TISSUES)[breast.box], 5) == 0
    level = scan.air_level(scan.first) + scan.parameters["folded_signal_share"] * scan.tissue_signal
    bright = np.minimum(scan.first.image, scan.post.image)[breast.box] > level  # a ghost is mostly in one phase
    folded = bright & around & is_free[:, None]
    # A uniformity correction can raise the noise of air as high. But noise does not repeat in the next phase.
    images = (phase.image[breast.box] for phase in (scan.first, scan.post))
    pre, post = ((each - box_mean(each, 3))[folded] for each in images)
    if pre @ post <= scan.parameters["edge_correlation"] * np.linalg.norm(pre) * np.linalg.norm(post):
        return np.zeros_like(mask)
    shares = folded.sum(axis=(0, 2)) / (around.sum(axis=(0, 2)) + 20)
    return mask & (shares > scan.parameters["folded_area_share"])[:, None]


def wrap_percent(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the share of the breast that other anatomy lies over."""
    return float(100 * wrapped_region(scan, breast).sum() / breast.mask.sum())


def aliased_region(scan: PreparedScan) -> np.ndarray:
    """Returns the part of the breasts for which the image itself proves aliasing.

    The proof is a copy in both phases, or anatomy that leaves the image at one edge and enters it at the opposite one.
    """
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    region = np.zeros_like(scan.front)
    for first, second in zip(copies.copies_in(scan, scan.first), copies.copies_in(scan, scan.post), strict=True):
        in_both = first.is_clear and second.is_clear and abs(first.shift - second.shift) <= 1
        # A ghost copies all edges faintly. Aliasing copies only a part of the body, or copies it at full strength.
        copies_all_edges = first.ratio > scan.parameters["faintest_ghost_ratio"]
        is_faint = first.full_share < scan.parameters["aliased_edges_share"]
        if in_both and not (copies_all_edges and is_faint):
            region |= _copied(scan, first)
    # The end slices of a slab always alias a little, so only the axes within a slice count.
    for axis in {0, 1, 2} - {scan.slice_axis}:
        region |= _planes_folded_in(scan, axis)[:, None]
    return region & scan.front


def _copied(scan: PreparedScan, copy: copies.Copy) -> np.ndarray:
    """Where the texture agrees with its copy, in either direction."""
    edges = copies.steps_along(copies.normalised_texture(scan.first.image), copy.axis)
    agreement = [box_mean(edges * np.roll(edges, steps, copy.axis), 7) for steps in (copy.shift, -copy.shift)]
    return np.maximum(*agreement) > scan.parameters["local_copy_agreement"]


def _planes_folded_in(scan: PreparedScan, axis: int) -> np.ndarray:
    """The coronal planes into which anatomy from beyond the ends of `axis` is folded."""
    is_free = _free_planes(scan, scan.front)
    # Further back, the arms and the flanks wrap in many good scans. Ghosts wrap too, but mostly in one phase.
    rows = is_free[scan.native_indices(1)]
    if not all(_is_continued(scan, phase, axis, rows) for phase in (scan.first, scan.post) if phase):
        return np.zeros_like(is_free)
    # The aliasing is proven. So less is needed than in `wrapped_region`: half of the area at a side edge, and half of
    # the signal at the front edge.
    signal = scan.parameters["folded_signal_share"] * scan.tissue_signal
    if axis != 1:
        is_tissue = scan.first.image.take(0, axis) > scan.air_level(scan.first) + signal
        return is_free & (is_tissue.mean(axis=1 if axis == 0 else 0) > scan.parameters["folded_area_share"] / 2)
    # What is folded in at the front reaches back to the first plane that has plain air between the breasts.
    bright = np.percentile(scan.first.image * (box_mean(scan.front, 3) == 0), 88, axis=(0, 2))
    return np.logical_and.accumulate(bright > max(scan.parameters["folded_fading_share"] * bright[0], signal / 2))


def _is_continued(scan: PreparedScan, phase: Phase, axis: int, rows: np.ndarray) -> bool:
    """Whether the first plane across `axis` continues the last one, within these coronal `rows`.

    A symmetric patient also looks alike at both edges. But then she does so 6 mm further in, too.
    """
    planes = np.moveaxis(phase.native.voxels, axis, 0)
    inwards = round(6 / phase.native.grid.spacing_mm[2 - axis])
    if len(planes) <= 2 * inwards or (axis != 1 and not rows.any()):
        return False

    def correlation(index: int) -> float:
        ends = [np.sqrt((planes[each] - phase.floor).clip(min=0)) for each in (index, -1 - index)]
        if axis != 1:
            ends = [each.compress(rows, 0 if axis == 0 else 1) for each in ends]
        first, last = (ndimage.uniform_filter(each, 2) - ndimage.uniform_filter(each, 7) for each in ends)
        return float((first * last).sum() / (np.linalg.norm(first) * np.linalg.norm(last) + 1e-30))

    at_the_edges = correlation(0)
    needed = scan.parameters["edge_correlation"]
    return at_the_edges >= needed and at_the_edges - correlation(inwards) >= needed


def aliased_percent(scan: PreparedScan) -> float:
    """Returns the share of the breasts for which the image itself proves aliasing."""
    return float(100 * aliased_region(scan).sum() / scan.front.sum())
