"""The stored picture, and the stored tissue maps and heat maps."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from qa_node.dce.scan import scan_of_pair
from qa_node.imaging.volume import RAS
from qa_node.pipeline.overlays import overlays_of, pack_overlays, unpack_overlays
from qa_node.pipeline.pictures import PANEL_PIXELS, picture
from tests.support.phantoms import phases

SPOTS = {"left": ((4, 20, 66), 1.0), "right": ((13, 25, 20), 40.0)}  # the index (slice, row, column), and the heat


@pytest.fixture(scope="module")
def scan():
    return scan_of_pair(*phases(0, 2))


@pytest.fixture(scope="module")
def overlays(scan):
    heat_maps = []
    for side, (index, heat) in SPOTS.items():
        voxels = np.zeros_like(scan.subtraction.voxels)
        voxels[tuple(slice(each - 2, each + 3) for each in index)] = heat
        where = scan.subtraction.with_voxels(voxels).reoriented(RAS)
        heat_maps.append(SimpleNamespace(scan=scan, where=where, code="misregistration", side=side))
    scoring = SimpleNamespace(tissue_maps=[], heat_maps=heat_maps)
    return unpack_overlays(pack_overlays(overlays_of([scan], scoring)))


def panels(scans, overlays):
    strip = np.asarray(Image.open(io.BytesIO(picture(scans, overlays)))).astype(int)
    return np.split(strip, strip.shape[1] // PANEL_PIXELS, axis=1)


def test_a_stored_heat_map_keeps_its_place(scan, overlays):
    for overlay in overlays:
        index = np.multiply(overlay.hottest_point(), scan.subtraction.grid.size) - 0.5
        assert index[::-1] == pytest.approx(SPOTS[overlay.side][0], abs=1)


def test_motion_in_both_breasts_is_marked_in_both_though_it_lies_in_other_slices(scan, overlays):
    heat = panels([scan], overlays)[4]
    is_orange = heat[..., 0] - heat[..., 1] > 60
    assert [half.sum() > 100 for half in np.split(is_orange, 2, axis=1)] == [True, True]


def test_every_panel_has_a_letter_at_each_edge(scan):
    for panel in panels([scan], []):
        is_yellow = panel[..., 1] - panel[..., 2] > 40
        edges = is_yellow[:20], is_yellow[-20:], is_yellow[:, :20], is_yellow[:, -20:]
        assert all(edge.any() for edge in edges) and not is_yellow[30:-30, 30:-30].any()


def test_a_stored_tissue_map_keeps_its_labels_and_their_sides(scan):
    labels = np.full_like(scan.subtraction.voxels, 2)
    labels[..., labels.shape[2] // 2 :] = 7
    scoring = SimpleNamespace(tissue_maps=[scan.subtraction.with_voxels(labels).reoriented(RAS)], heat_maps=[])
    (stored,) = unpack_overlays(pack_overlays(overlays_of([scan], scoring)))
    assert np.array_equal(stored.voxels, labels)
