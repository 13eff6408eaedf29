"""Repairs of the order of two phases, and of a stored subtraction."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from qa_node.dce.scan import Scan, sample
from qa_node.repairs.correction import CannotRepair, Correction, post_phases, with_phases
from qa_node.taxonomy import NotAssessable

_COMPARED_VOXEL_MM = 6.0  # large enough to average out noise and slight motion
_BLOOD_PERCENTILE = 99.9  # of the gains; the highest ones are those of the heart and the vessels
_SPREAD_TOLERANCE = 1.1  # a factor; in the sample patients the spread grows by 1.2 or more from the first phase on
_MAX_CLIPPED_SHARE = 1e-4  # of the voxels. Without clipping, only a few hold the lowest value.


def swap_phases(scan: Scan) -> tuple[Scan, Correction]:
    """Exchanges the pre-contrast and the first post-contrast phase, or changes the sign of a lone subtraction."""
    pre, post = scan.pre, scan.post
    if pre is None or post is None:
        values = sample(scan.subtraction.voxels)
        if np.mean(values == values.min()) > _MAX_CLIPPED_SHARE:
            raise CannotRepair("The subtraction was clipped, which has cut off the strongest enhancement.")
        negated = scan.subtraction.with_voxels(-scan.subtraction.voxels)
        return replace(scan, subtraction=negated), Correction({"negated": f"Sub_{scan.post_number}"})
    first, *later = post_phases(scan)
    swapped = with_phases(scan, post, [first._replace(load=lambda: pre), *later])
    return swapped, Correction({"exchanged": ["Pre", first.name]})


def starts_earliest(scan: Scan) -> bool:
    """Returns whether the first post-contrast phase looks earlier than each later one that can be read.

    With time, the agent passes from the blood into all tissue. So the mean gain grows, both by itself and in
    relation to the highest gains.
    """
    assert scan.pre
    pre, means, spreads = scan.pre.coarsened(_COMPARED_VOXEL_MM), [], []
    for phase in post_phases(scan):
        with suppress(NotAssessable):
            gains = phase.load().coarsened(_COMPARED_VOXEL_MM).voxels - pre.voxels
            means.append(np.nanmean(gains))
            spreads.append(means[-1] / np.nanpercentile(gains, _BLOOD_PERCENTILE))
    return bool(means[0] <= min(means) and spreads[0] <= _SPREAD_TOLERANCE * min(spreads))


def remake_subtractions(scan: Scan) -> tuple[Scan, Correction]:
    """Subtracts the phases again. In a lone subtraction, the values that had wrapped around stay negative."""
    if scan.pre is None:
        return replace(scan, wrapped_fraction=0.0), Correction({"unwrapped": f"Sub_{scan.post_number}"})
    posts = post_phases(scan)
    names = [each.name for each in scan.stored_subtractions if each.number in {post.number for post in posts}]
    return with_phases(scan, scan.pre, posts), Correction({"subtracted_again": names})
