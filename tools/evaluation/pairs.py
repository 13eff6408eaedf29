"""The two phases of a scan, and what changes them."""

from collections.abc import Callable

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Volume
from qa_node.simulate.faults import Rng
from qa_node.simulate.landmarks import Landmarks

# A fault or a harmless change. Takes the phases in LPS order, and the breast to change. Returns the new [pre, post].
Change = Callable[[Volume, Volume, Landmarks, Rng], list[Volume]]


def pair_of(scan: Scan) -> list[Volume]:
    """[pre, post] of a scan that is known to have both."""
    assert scan.pre and scan.post
    return [scan.pre, scan.post]
