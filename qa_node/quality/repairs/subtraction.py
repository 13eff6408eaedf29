"""Repairs of the order of two phases, and of a stored subtraction."""

from dataclasses import replace

from qa_node.dce.scan import Scan
from qa_node.quality.repairs.correction import Correction, post_phases, with_phases


def swap_phases(scan: Scan) -> Correction:
    """Exchanges the pre-contrast and the first post-contrast phase, or changes the sign of a lone subtraction."""
    pre, post = scan.pre, scan.post
    if pre is None or post is None:
        negated = scan.subtraction.with_voxels(-scan.subtraction.voxels)
        return Correction(replace(scan, subtraction=negated), {"negated": f"Sub_{scan.post_number}"})
    first, *later = post_phases(scan)
    swapped = with_phases(scan, post, [first._replace(load=lambda: pre), *later])
    return Correction(swapped, {"exchanged": ["Pre", first.name]})


def remake_subtractions(scan: Scan) -> Correction:
    """Subtracts the phases again. In a lone subtraction, the values that had wrapped around stay negative."""
    if scan.pre is None:
        return Correction(replace(scan, wrapped_fraction=0.0), {"unwrapped": f"Sub_{scan.post_number}"})
    posts = post_phases(scan)
    names = [each.name for each in scan.stored_subtractions if each.number in {post.number for post in posts}]
    return Correction(with_phases(scan, scan.pre, posts), {"subtracted_again": names})
