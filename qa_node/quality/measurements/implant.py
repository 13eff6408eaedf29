"""Find an implant: a large, round region that has no strands, no vessels and no enhancement."""

from contextlib import suppress

import numpy as np
from scipy import ndimage

from qa_node.quality.measurements import voids
from qa_node.quality.measurements.texture import only_noise
from qa_node.quality.regions import BreastRegion, NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_ML, VOXEL_MM, Tissue

_RIM_MM = 11  # the filters see the implant's edge from this far inside


def implant_region(breast: BreastRegion) -> np.ndarray:
    """Returns, within the breast's box, what is labelled as implant, and what has only noise and no uptake."""
    scan, mask = breast.scan, breast.mask[breast.box]
    labelled = box_mean(breast.tissue(Tissue.IMPLANT)[breast.box], 5) > 0.5
    with suppress(NotMeasurable):
        is_small = 0 < labelled.sum() * VOXEL_ML < scan.parameters["largest_void_ml"]
        if is_small and np.mean(voids.void_depth_mm(breast)[labelled] > 0) > 0.5:
            labelled[:] = False
    with suppress(NotMeasurable):
        if scan.post and scan.fat_signal < scan.parameters["textured_fat_to_air_ratio"] * scan.air_level(scan.first):
            return labelled
    enhancement = scan.subtraction[breast.box]
    if not scan.post:  # its zero is its commonest value, which faintly enhancing fat raises
        enhancement = enhancement - scan.air_level(scan.first, percent=50)
    empty = box_mean(only_noise(breast, enhancement), 3) > 0.6
    core = voids.depth_mm(empty) >= scan.parameters["implant_depth_mm"]
    rest = enhancement[mask & ~empty]
    if not core.any() or not rest.size:
        return labelled
    if enhancement[core].mean() > scan.parameters["implant_uptake_share"] * np.median(rest):
        return labelled
    region = mask & (ndimage.distance_transform_edt(~core, VOXEL_MM) <= scan.parameters["implant_depth_mm"] + _RIM_MM)
    if region.sum() < scan.parameters["implant_share"] * mask.sum():
        return labelled
    with suppress(NotMeasurable):
        if np.mean(voids.void_depth_mm(breast)[core] > 0) > 0.5:
            return labelled
    return labelled | region


def implant_volume_ml(breast: BreastRegion) -> float:
    """Returns the volume of the implant in view."""
    return float(implant_region(breast).sum() * VOXEL_ML)
