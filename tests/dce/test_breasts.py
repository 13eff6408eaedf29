import numpy as np
import pytest
from scipy import ndimage

from qa_node.dce.breasts import crop_grids, cut_breasts
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.imaging.series import StoredPhase
from qa_node.imaging.volume import Volume
from qa_node.pipeline.study import load_study
from tests.support.layouts import part
from tests.support.phantoms import phases, read_studies


def load_folder(path):
    return load_study(*read_studies([path]))


@pytest.mark.parametrize(("front_row", "start"), [(400, 154), (200, 0), (510, 256)])
def test_odelia_crop_rows_and_sides(front_row, start):
    voxels = np.zeros((32, 512, 512), np.float32)
    voxels[:, 100 : front_row + 1, 100:110] = 50
    pre = Volume(voxels, np.diag([-0.7, -0.7, 3, 1]))
    grids = crop_grids(scan_of_pair(pre, pre))
    np.testing.assert_allclose(pre.grid.to_index(grids["left"].affine[:3, 3]), [0, start, 0], atol=1e-6)
    np.testing.assert_allclose(pre.grid.to_index(grids["right"].affine[:3, 3]), [256, start, 0], atol=1e-6)
    assert grids["left"].centre_mm[0] > grids["right"].centre_mm[0]


@pytest.mark.parametrize(("columns", "side"), [(slice(0, 44), "right"), (slice(44, 88), "left"), (slice(24, 64), None)])
def test_a_narrow_field_of_view_gives_one_breast(columns, side):
    (breast,) = cut_breasts(scan_of_pair(*(part(phase, columns) for phase in phases()[:2])))
    assert breast.side == side and breast.crop.voxels.shape == (32, 256, 256)


def test_a_post_on_another_grid_is_resampled():
    ramp = np.fromfunction(lambda z, y, x: 3 * x + 2 * y + z, (20, 30, 40), dtype=np.float32)
    pre = Volume(ramp, np.diag([2.0, 2, 4, 1]))
    post = pre.with_voxels(ramp + 7).resampled(pre.grid.window(np.array([0.3, 0.2, 0.4]), (58, 43, 27), 2 / 3))
    np.testing.assert_allclose(scan_of_pair(pre, post).subtraction.voxels[1:-3, 1:-3, 1:-3], 7, atol=1e-3)


@pytest.mark.parametrize("padding", [0, 9999])
def test_zero_level_and_padding_of_a_lone_subtraction_are_undone(padding):
    pre, post, _ = phases()
    signed = post.voxels - pre.voxels
    scan = scan_of_subtraction(pre.with_voxels(np.pad(signed + 700, 30, constant_values=padding)))
    assert scan.zero_level == pytest.approx(700, abs=1)
    np.testing.assert_allclose(scan.subtraction.voxels, np.pad(signed, 30), atol=1)


def test_hff_13_equals_the_scanners_own_subtraction(samples):
    loaded = load_folder(samples / "dce/hff-13")
    subtraction = loaded.scans[0].subtraction.voxels
    assert loaded.plan.phases_json() == {
        "pre": {"series_number": 8, "index": 0},
        "post": {"series_number": 9, "index": 0},
    }
    assert subtraction.sum(dtype=float) == 96_070_686
    (theirs,) = next(series for series in loaded.study.series if series.header.number == 10).stacks
    np.testing.assert_array_equal(np.maximum(subtraction + 100, 0), StoredPhase(theirs, 0).load().reoriented().voxels)


def test_dukes_tumour_lands_in_the_left_crop(samples):
    (scan,) = load_folder(samples / "dce/duke-001").scans
    assert scan.subtraction.voxels.sum(dtype=float) == 184_935_384
    left, right = cut_breasts(scan)
    tumour = np.array([72, 26, -13])
    x, y, z = np.round(left.crop.grid.to_index(tumour)).astype(int)
    assert (left.side, right.side) == ("left", "right") and right.crop.grid.to_index(tumour)[0] > 256
    assert ndimage.uniform_filter(left.crop.voxels, (1, 7, 7))[
        z - 2 : z + 3, y - 9 : y + 10, x - 9 : x + 10
    ].max() > np.percentile(left.crop.voxels, 99)


def test_nact_06_is_one_left_breast(samples):
    loaded = load_folder(samples / "dce/nact-06")
    assert loaded.plan.phases_json() == {
        "pre": {"series_number": 2, "index": 0},
        "post": {"series_number": 2, "index": 1},
    }
    assert [breast.side for breast in cut_breasts(*loaded.scans)] == ["left"]
