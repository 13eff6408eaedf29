"""Find an implant: a large, round region that has no strands, no vessels and no enhancement."""

from contextlib import suppress

import numpy as np
from scipy import ndimage

from qa_node.quality.measurements import voids
from qa_node.quality.prepared import VOXEL_ML, BreastRegion, NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_MM, Tissue

_SHARED_TEXTURE = 0.35  # of the fine detail. Anatomy repeats from one phase to the next, and noise does not.
_FAINT_UPTAKE = 0.15  # of a subtraction's power. Living tissue takes up a little agent everywhere.
_ROUGHNESS = 3  # times the noise of the breast's quietest part; with more, motion may hide texture and uptake
_CORE_MM = 7.5  # an implant has voxels this deep in it; gaps between strands do not
_RIM_MM = 11  # the filters see the implant's edge from this far inside
_FAT_OVER_AIR = 3  # darker fat shows no texture either
_MIN_SHARE = 0.1  # of the breast; in a noisy scan, smaller parts of the fat look empty too
_MAX_UPTAKE = 0.08  # of that in the rest of the breast


def _fine(image: np.ndarray) -> np.ndarray:
    return image - box_mean(image, 3)


def _only_noise(breast: BreastRegion, enhancement: np.ndarray) -> np.ndarray:
    """Within the breast's box: where the images hold nothing but noise."""
    scan, mask = breast.scan, breast.mask[breast.box]
    if scan.post:
        seen = breast.in_post
        shift = np.round(np.median(seen.displacement[0][:, ::4, ::4, ::4], axis=(1, 2, 3))).astype(int)
        pre, post = _fine(seen.pre), np.roll(_fine(seen.image), -shift, (0, 1, 2))
        shared, power = (box_mean(box_mean(each, 3), 3) for each in (pre * post, (pre**2 + post**2) / 2))
        plain, noise = shared <= _SHARED_TEXTURE * power, power - shared
    else:
        plain = box_mean(box_mean(enhancement, 3) ** 2, 3) <= _FAINT_UPTAKE * box_mean(enhancement**2, 5)
        power = noise = box_mean(box_mean(_fine(enhancement) ** 2, 3), 3)
    return mask & plain & (power <= _ROUGHNESS * np.percentile(noise[mask], 10))


def implant_region(breast: BreastRegion) -> np.ndarray:
    """Returns, within the breast's box, what is labelled as implant, and what has only noise and no uptake."""
    scan, mask = breast.scan, breast.mask[breast.box]
    labelled = box_mean(breast.tissue(Tissue.IMPLANT)[breast.box].astype(np.float32), 5) > 0.5
    with suppress(NotMeasurable):
        if scan.post and scan.fat_signal < _FAT_OVER_AIR * scan.air_level(scan.first):
            return labelled
    enhancement = scan.subtraction[breast.box]
    if not scan.post:  # its zero is its commonest value, which faintly enhancing fat raises
        enhancement = enhancement - scan.air_level(scan.first, percent=50)
    empty = box_mean(_only_noise(breast, enhancement).astype(np.float32), 3) > 0.6
    core = voids.depth_mm(empty) >= _CORE_MM
    rest = enhancement[mask & ~empty]
    if not core.any() or not rest.size or not enhancement[core].mean() <= _MAX_UPTAKE * np.median(rest):
        return labelled
    region = mask & (ndimage.distance_transform_edt(~core, VOXEL_MM) <= _CORE_MM + _RIM_MM)
    if region.sum() < _MIN_SHARE * mask.sum():
        return labelled
    with suppress(NotMeasurable):
        if np.mean(voids.void_depth_mm(breast)[core] > 0) > 0.5:
            return labelled
    return labelled | region


def implant_volume_ml(breast: BreastRegion) -> float:
    """Returns the volume of the implant in view."""
    return float(implant_region(breast).sum() * VOXEL_ML)
