"""Skip pre-contrast scans that were repeated, where the headers do not show it.

A run that begins with a series of its own may have several pre-contrast scans. Only in that case do the pixels choose
the pair. The pair moves forwards in time, past phases that show no enhancement; its two phases are never swapped.
"""

from typing import NamedTuple

import numpy as np

from qa_node.dce.load import load_pair
from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.scan import Scan, sample
from qa_node.taxonomy import Note

_MAX_REPEATED_PRES = 2
_MAX_GAIN = 0.25  # a repeated scan gains no more, even with another receiver gain
_MIN_GAIN = 0.15  # the agent gives at least this much
_TIMES_MORE = 3  # after the agent has arrived, no later phase gains this much more than the first did


class SubtractedPair(NamedTuple):
    """A scan, the pairing that it was made from, and the notes on that choice."""

    pairing: Pairing
    scan: Scan
    notes: tuple[Note, ...]


def subtract_first_enhanced_pair(plan: PhasePlan, pairing: Pairing) -> SubtractedPair:
    """Subtracts the planned pair, or a later one if the planned post-contrast phase is a repeated pre-contrast scan."""
    planned = SubtractedPair(pairing, load_pair(plan, pairing), ())
    later, scan = pairing, planned.scan
    for _ in range(_MAX_REPEATED_PRES):
        # A subtraction of zeros comes from a copied series, and not from a repeated scan.
        if not later.may_repeat_pre or abs(before := _net_gain(scan)) > _MAX_GAIN or not scan.subtraction.voxels.any():
            break
        later = later.from_next_phase()
        scan = load_pair(plan, later)
        if _net_gain(scan) > max(_MIN_GAIN, _TIMES_MORE * abs(before)):
            message = (
                f"{pairing.post.label} shows no contrast agent yet, so the pair starts later, at {later.pre.label}."
            )
            return SubtractedPair(later, scan, (Note("repeated_pre", message),))
    return planned


def _net_gain(scan: Scan) -> float:
    """The subtraction's strongest gain less its strongest loss, over the signal of bright tissue before contrast.

    Noise and motion add and remove signal equally, so they give about 0.
    """
    assert scan.pre
    change, pre = (sample(volume.voxels[::2, ::3, ::3]) for volume in (scan.subtraction, scan.pre))
    return float(np.percentile(change, [0.3, 99.7]).sum() / (np.percentile(pre, 99) or 1))
