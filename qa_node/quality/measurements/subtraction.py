"""Is a stored subtraction what it should be?"""

import numpy as np

from qa_node.dce.scan import sample
from qa_node.imaging.volume import Volume
from qa_node.quality.prepared import SPARSE, PreparedScan
from qa_node.quality.regions import NotMeasurable, Phase
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_ML, Tissue


def subtraction_error_percent(scan: PreparedScan, post: Phase, stored: Volume) -> float:
    """Returns the root mean square of stored - (post - pre) in the body, relative to that of post - pre.

    The stored subtraction may have a constant added, and its lowest values may be clipped.
    """
    body = scan.sparse_mask(scan.tissues.labels != Tissue.AIR)
    found = scan.without_padding(stored).voxels[SPARSE][body].astype(float)
    expected = (post.native.voxels[SPARSE] - scan.first.native.voxels[SPARSE])[body].astype(float)
    known = ~np.isnan(found + expected)
    found, expected = found[known], expected[known]
    if not expected.any():
        raise NotMeasurable("the phases are identical")
    unclipped = found > found.min()
    offset = np.median((found - expected)[unclipped]) if unclipped.any() else found.min()
    expected = np.maximum(expected, min(found.min() - offset, 0))
    error = np.linalg.norm(found - offset - expected) / (
        np.linalg.norm(expected) or np.linalg.norm(found - offset) or 1
    )
    return float(100 * error)


def changed_voxels_percent(scan: PreparedScan) -> float:
    """Returns the share of the working voxels at which the subtraction is not zero; 0 if a phase is constant."""
    phases = [phase for phase in (scan.first, scan.post) if phase]
    if not all(np.ptp(phase.native.voxels[SPARSE]) for phase in phases):
        return 0.0
    return 100 * np.count_nonzero(scan.subtraction) / scan.subtraction.size


def gain_asymmetry(scan: PreparedScan) -> float:
    """Returns (gain - loss) / (gain + loss) of the strongest tenth of a lone subtraction, each as a sum of squares.

    The agent only adds signal, while noise and motion add and remove it equally. The bright and the dark rim of a moved
    edge cancel in a mean over 9 mm, so the result is taken from that mean if it is clearer there.
    """
    if scan.post:
        raise NotMeasurable("the study has both phases")
    asymmetries = []
    for image in (scan.subtraction, box_mean(scan.subtraction, 3)):
        values = sample(image).astype(float)
        excess = (np.abs(values) - np.percentile(np.abs(values), 90)).clip(min=0) ** 2
        asymmetries.append(float(excess @ np.sign(values) / excess.sum()))
    return max(asymmetries, key=abs)


def darkening_ratio(scan: PreparedScan) -> float:
    """Returns the largest loss in the breasts of a lone subtraction over its largest gain anywhere, in means of 15 mm.

    The agent never darkens tissue, and the two rims of a moved edge cancel in such a mean. But where the phases show
    different tissue, whole regions are dark.
    """
    if scan.post:
        raise NotMeasurable("the study has both phases")
    near = box_mean(scan.front, 5) > 0
    means = box_mean(scan.subtraction, 5) - scan.air_level(scan.first, percent=50)
    if not near.any() or means[near].std() < scan.parameters["coarse_contrast_share"] * scan.subtraction[near].std():
        raise NotMeasurable("the breasts show little but noise and edges")
    loss, gain = np.percentile(means[near], [1, 99])
    gain = max(gain, np.percentile(sample(means), 99.7))
    if gain < -loss / scan.parameters["loss_without_gain_ratio"]:
        raise NotMeasurable("nothing gains signal")
    return float(max(-loss, 0) / gain)


def blood_to_muscle_gain_ratio(scan: PreparedScan) -> float:
    """Returns the upper quartile of the blood pool over that of the chest wall, in a lone subtraction.

    Without the agent, a change of the receiver's gain leaves a faint copy of the anatomy, in which blood is dark.
    """
    if scan.post:
        raise NotMeasurable("the study has both phases")
    zero = scan.air_level(scan.first, percent=50)
    blood, muscle = (
        scan.subtraction[scan.tissues.mask(each)] - zero for each in (Tissue.BLOOD_POOL, Tissue.CHEST_WALL)
    )
    if min(blood.size, muscle.size) * VOXEL_ML < scan.parameters["blood_pool_in_subtraction_ml"]:
        raise NotMeasurable("too little of the heart is in view")
    of_blood, of_muscle = np.percentile(blood, 75), np.percentile(np.abs(muscle), 75)
    inner = scan.subtraction[box_mean(scan.front, 3) > 0.99] - zero  # moved skin is bright without the agent too
    of_vessels = np.percentile(inner, 99.9) if inner.size else 0
    if of_vessels > max(of_blood, scan.parameters["vessel_to_muscle_gain_ratio"] * of_muscle):
        raise NotMeasurable("the breasts enhance more than the heart, which a saturation band may hide")
    return float(of_blood / of_muscle)


def overflow_percent(scan: PreparedScan) -> float:
    """Returns the share of a lone subtraction's voxels that hold very large values in place of negative ones."""
    if scan.post:
        raise NotMeasurable("the study has both phases")
    return 100 * scan.scan.wrapped_fraction


def clipped_percent(scan: PreparedScan) -> float:
    """Returns the share of a lone subtraction's voxels that hold its lowest value."""
    if scan.post:
        raise NotMeasurable("the study has both phases")
    values = scan.first.native.voxels[SPARSE]
    return float(100 * np.mean(values == values.min()))
