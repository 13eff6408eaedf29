"""Where the viewer looks first."""

from dataclasses import replace

import numpy as np
import pytest

from qa_node.dce.scan import DeferredPhase, scan_of_pair
from qa_node.imaging.volume import Volume
from qa_node.pipeline.overlays import Overlay
from qa_node.quality.prepared import SUBTRACTION, PreparedScan
from qa_node.quality.tissues import Tissue
from qa_node.review.server.images import _assessed_series
from qa_node.review.server.views import ViewerImage, image_for, point_in_a_breast, view_of
from qa_node.taxonomy import Code, Finding
from tests.support.phantoms import phases

VOLUME = Volume(np.zeros((10, 40, 40), np.float32), np.diag([2.0, 2.0, 5.0, 1.0]))
IMAGES = [
    ViewerImage("Pre", VOLUME, "pre"),
    ViewerImage("Post", VOLUME, "post"),
    ViewerImage("Subtraction", VOLUME, "subtraction"),
]


def test_a_finding_is_shown_at_its_position_and_without_one_at_the_peak_of_its_heat():
    heat = np.zeros((10, 40, 40), np.uint8)
    heat[1:4, 9:12, 29:32] = 255
    heat_maps = [Overlay(0, heat, Code.METAL_ARTEFACT, "left")]
    finding = Finding(Code.METAL_ARTEFACT, "A void.", "left")
    view = view_of(finding, IMAGES, heat_maps, VOLUME.grid)
    assert (view["image"], view["point"]) == (1, pytest.approx([30.5 / 40, 10.5 / 40, 2.5 / 10]))
    assert view_of(finding, IMAGES, [], VOLUME.grid) is None
    finding = replace(finding, position_mm=(10.0, 40.0, 35.0))
    assert view_of(finding, IMAGES, heat_maps, VOLUME.grid)["point"] == pytest.approx([5.5 / 40, 20.5 / 40, 7.5 / 10])


@pytest.mark.parametrize("has_tissue_map", [True, False])
@pytest.mark.parametrize("side", ["left", "right", None])
def test_the_planes_cross_in_a_breast_wherever_it_lies(side, has_tissue_map):
    labels = np.zeros((16, 64, 64), np.uint8)
    labels[:, 36:] = Tissue.OTHER
    labels[4:12, 8:36, 0:12] = labels[4:12, 8:36, 36:56] = Tissue.FAT
    x, y, z = point_in_a_breast((labels > 0) * 100.0, Overlay(0, labels) if has_tissue_map else None, side)
    assert labels[int(16 * z), int(64 * y), int(64 * x)] == Tissue.FAT
    assert side in (None, "left" if x > 0.5 else "right")


def test_a_finding_is_shown_on_the_phase_that_it_names_and_motion_on_the_subtraction_of_that_phase():
    pre, post, later = (each.reoriented() for each in phases())
    scan = replace(scan_of_pair(pre, post), later_posts=(DeferredPhase(2, "Post_2", lambda: later),))
    images, measured = _assessed_series(scan, [], []).images, PreparedScan(scan)

    def shown(code, *names):
        return [images[image_for(Finding(code, "", phase=name), images)].name for name in names]

    names = measured.first.name, measured.post.name, "Post_2", SUBTRACTION, None
    assert shown(Code.UNEXPLAINED, *names) == ["Pre", "Post", "Post 2", "Subtraction", "Subtraction"]
    assert shown(Code.STRIPES, *names) == ["Pre", "Post", "Post 2", "Subtraction", "Post"]
    assert shown(Code.MISREGISTRATION, *names[1:3]) == ["Subtraction", "Sub 2"]
    np.testing.assert_array_equal(images[-1].volume().voxels, later.voxels - scan.pre.voxels)
