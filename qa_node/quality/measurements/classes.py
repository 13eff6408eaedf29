"""What kind of image this is, as probabilities from the two networks."""

from contextlib import suppress

import numpy as np
from scipy import special

from qa_node.quality.artefacts import SliceKind
from qa_node.quality.measurements import anatomy, anomaly
from qa_node.quality.prepared import SPARSE, PreparedScan
from qa_node.quality.regions import NotMeasurable
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import BREAST_TISSUES, Content, Tissue, View

_MIN_VOXELS = 200
_NETWORK_WEIGHT, _SURE_LOG_ODDS = 0.6, 5.0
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

    The tissue network sees means of 3 mm, and so misses the clearest sign of a subtraction: single voxels in the body
    that are darker than air. That sign is measured here, and multiplies the odds of a single phase. The anomaly network
    sees finer detail, and its odds count too.
    """
    faults = _OF_A_PAIR if scan.post else _OF_A_LONE_VOLUME
    if content not in faults:
        raise NotMeasurable("the study has both phases, which are compared directly")
    probabilities = np.zeros(len(Content))
    probabilities[faults] = scan.tissues.content[faults]
    if not scan.post:
        probabilities[Content.SINGLE_PHASE] += scan.tissues.content[Content.CT]  # a CT is a single image too
    probabilities[Content.ENHANCEMENT] = max(1 - probabilities.sum(), 1e-6)
    probabilities[Content.REVERSED] *= _reversal_odds(scan)
    if not scan.post:
        probabilities[Content.SINGLE_PHASE] *= np.exp(anomaly.kind_log_odds(scan, SliceKind.PHASE))
        with suppress(NotMeasurable):
            probabilities[Content.SINGLE_PHASE] *= _likelihood_ratio(scan)
    return _of_fault(probabilities / probabilities.sum(), content)


def _reversal_odds(scan: PreparedScan) -> float:
    """The anomaly network takes a fall of the receiver's gain for a reversal too, so its odds count only in part."""
    log_odds = np.clip(anomaly.kind_log_odds(scan, SliceKind.REVERSED), -_SURE_LOG_ODDS, _SURE_LOG_ODDS)
    return float(np.exp(_NETWORK_WEIGHT * log_odds))


def upside_down_probability(scan: PreparedScan) -> float:
    """Returns the probability that head and feet are exchanged, from the shape of the breasts and of the chest.

    Neither kind of evidence is enough alone, unless the anomaly network is sure.
    """
    of_the_chest = np.clip(-anatomy.head_is_up(scan), -_SURE_LOG_ODDS, _SURE_LOG_ODDS / 2)
    evidence = _NETWORK_WEIGHT * (anomaly.upside_down_log_odds(scan) + of_the_chest)
    return float(special.expit(evidence - np.log(scan.parameters["upright_odds"])))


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
