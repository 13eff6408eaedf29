import gc
import weakref
from dataclasses import replace

from qa_node.dce.scan import DeferredPhase, scan_of_pair
from qa_node.pipeline.scoring import Model, score_scans
from tests.support.phantoms import phases


def test_the_images_of_a_scored_scan_are_freed_without_the_garbage_collector():
    pre, post, later = (each.with_voxels(each.voxels.copy()) for each in phases()[:3])
    scan = replace(scan_of_pair(pre, post), later_posts=(DeferredPhase(2, "Post_2", lambda volume=later: volume),))
    images = [weakref.ref(each.voxels) for each in (pre, post, later, scan.subtraction)]
    gc.disable()
    try:
        result = score_scans([scan], Model())
        assert result.breasts[0].measurements["motion_mm"] is not None
        del pre, post, later, scan, result
        assert [each() is None for each in images] == [True] * 4
    finally:
        gc.enable()
