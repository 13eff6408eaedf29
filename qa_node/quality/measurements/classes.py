"""What kind of image this is, as probabilities from the tissue network."""

from contextlib import suppress

import numpy as np

from qa_node.quality.prepared import SPARSE, PreparedScan
from qa_node.quality.regions import NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import BREAST_TISSUES, Content, Tissue, View

_MIN_VOXELS = 200
# The faults that the network judges. The others have measurements of their own.
_OF_A_PAIR = [Content.REVERSED]
_OF_A_LONE_VOLUME = [Content.REVERSED, Content.SINGLE_PHASE, Content.NO_AGENT, Content.MISMATCHED]


def _of_fault(probabilities: np.ndarray, fault: int) -> float:
    """Class 0 is the normal one. Doubt between faults must not let a scan pass, so the likeliest gets it all."""
    is_likeliest = fault == 1 + probabilities[1:].argmax()
    return float(1 - probabilities[0] if is_likeliest else probabilities[fault])


def view_probability(view: View, scan: PreparedScan) -> float:
    """Returns the probability that the field of view shows `view`."""
    return _of_fault(scan.tissues.view, view)


def content_probability(content: Content, scan: PreparedScan) -> float:
    """Returns the probability that the lone volume, or the difference of the pair, shows `content`.

    The network sees means of 3 mm, and so misses the clearest sign of a subtraction: single voxels in the body that are
    darker than air. That sign is measured here, and multiplies the odds of a single phase.
    """
    faults = _OF_A_PAIR if scan.post else _OF_A_LONE_VOLUME
    if content not in faults:
        raise NotMeasurable("the study has both phases, which are compared directly")
    probabilities = np.zeros(len(Content))
    probabilities[faults] = scan.tissues.content[faults]
    if not scan.post:
        probabilities[Content.SINGLE_PHASE] += scan.tissues.content[Content.CT]  # a CT is a single image too
    probabilities[Content.ENHANCEMENT] = max(1 - probabilities.sum(), 1e-6)
    if not scan.post:
        with suppress(NotMeasurable):
            probabilities[Content.SINGLE_PHASE] *= _likelihood_ratio(scan)
    return _of_fault(probabilities / probabilities.sum(), content)


def _likelihood_ratio(scan: PreparedScan) -> float:
    """Of a single phase against a subtraction. It is 100 if no voxel is darker than air, and then falls steeply."""
    return 100 / (1 + 99 * (darker_than_air_percent(scan) / scan.parameters["darker_than_air_percent"]) ** 2.5)


def darker_than_air_percent(scan: PreparedScan) -> float:
    """Returns the share of the voxels of breast and chest wall that are darker than 99 % of those in the air."""
    voxels = scan.first.native.voxels[SPARSE]
    tissue = scan.tissues.mask(*BREAST_TISSUES, Tissue.CHEST_WALL) & (scan.first.image != 0)
    inner = box_mean(tissue, 3) > 0.99
    air, body = (voxels[scan.sparse_mask(mask)] for mask in (scan.air, inner))
    if min(air.size, body.size) < _MIN_VOXELS:
        raise NotMeasurable("too little air or too little of the body is in view")
    darkest = np.percentile(air, 1)
    share = float(100 * np.mean(body < darkest))
    if not share and np.mean(body == darkest) > 0.02 and np.mean(air == darkest) > 0.3:
        raise NotMeasurable("the darkest values are clipped")
    return share
