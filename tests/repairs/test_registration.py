"""The repair of motion."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.repairs.lattice import Lattice
from qa_node.repairs.warp import warp
from qa_node.simulate.landmarks import locate
from tests.support import everyday
from tests.support.repairs import fine_phases, kinds, repair_files
from tools.evaluation import registration


def moved(pre, post, size_mm=9, side="left"):
    return everyday.local_motion(pre, post, locate(pre, side, bilateral=True), size_mm, np.random.default_rng(1))[1]


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), size_mm=st.floats(0, 5))
def test_warping_in_two_passes_equals_cubic_interpolation_in_three_dimensions(seed, size_mm):
    rng, spacing_mm = np.random.default_rng(seed), np.array([3.0, 1.5, 2.0])
    voxels = ndimage.gaussian_filter(rng.standard_normal((21, 41, 31)), 2).astype(np.float32)
    voxels[0, 0, 0] = -1  # values are not allowed below the lowest one
    volume = Volume(voxels, np.diag([*spacing_mm[::-1], 1]))
    nodes = ndimage.gaussian_filter(rng.standard_normal((3, 13, 13, 13)), (0, 3, 3, 3))
    field = Lattice(torch.tensor(size_mm * nodes / np.abs(nodes).max()).float(), np.zeros(3), np.full(3, 5.0))
    shifts = field.at_positions([step * np.arange(count) for step, count in zip(spacing_mm, voxels.shape, strict=True)])
    sources = np.indices(voxels.shape) + shifts.numpy() / spacing_mm[:, None, None, None]
    warped = warp(volume, field, outside=volume.with_voxels(np.full_like(voxels, 9))).voxels
    last = np.array(voxels.shape)[:, None, None, None] - 1
    inner = ((sources > 2) & (sources < last - 2)).all(axis=0) & (warped != 9)
    assert (warped - ndimage.map_coordinates(voxels, sources))[inner].std() < 0.04 * voxels.std()
    assert (warped[((sources < -0.51) | (sources > last + 0.51)).any(axis=0)] == 9).all()
    assert inner[4:-4, 6:-6, 6:-6].all()


@pytest.mark.slow
def test_each_phase_is_registered_and_its_mask_moves_with_it(tmp_path):
    pre, post, later = fine_phases()
    mask = pre.with_voxels(everyday.distance_mm(pre, locate(pre, "left", bilateral=True), 0.5) < 12)
    moved_mask = mask.with_voxels(moved(pre, mask).voxels > 0.5)
    assessed, repaired = repair_files(
        tmp_path, Pre=pre, Post_1=moved(pre, post), Post_2=moved(pre, later, side="right")
    )
    assert assessed.assessment.repairable == ("motion",) == tuple(kinds(repaired))
    assert (repaired.assessment.verdict, repaired.assessment.notes) == ("pass", ())
    (record,), (scan,) = repaired.repairs, repaired.scans
    assert all(
        record["before"][side]["motion_mm"] > 4.5 > 1.5 > record["after"][side]["motion_mm"] for side in scan.sides
    )
    carried = repaired.carry(moved_mask, drawn_on=1).voxels
    assert set(np.unique(carried)) == {0, 1}
    assert dice(carried > 0, mask.voxels > 0) > 0.85 > 0.6 > dice(moved_mask.voxels > 0, mask.voxels > 0)
    np.testing.assert_array_equal(repaired.carry(moved_mask).voxels, moved_mask.voxels)
    np.testing.assert_allclose(scan.post.voxels[..., :40], post.voxels[..., :40], atol=1)  # the far side did not move


def test_a_scan_that_did_not_move_comes_out_unchanged():
    pre, post, _ = fine_phases()
    np.testing.assert_array_equal(registration.with_qa_node(pre, post).voxels, post.voxels)


@pytest.mark.parametrize("fault", ["another patient", "noise"])
def test_registration_hides_no_other_fault(tmp_path, fault):
    pre, post, _ = fine_phases()
    if fault == "noise":
        pre, post = everyday.noise(
            pre, moved(pre, post), locate(pre, "left", bilateral=True), 0.4, np.random.default_rng(0)
        )
    else:
        post = fine_phases(1)[1]
    _, repaired = repair_files(tmp_path, Pre=pre, Post_1=post)
    assert (repaired.assessment.verdict, repaired.repairs) == ("flag", ())


def test_a_real_tumour_keeps_its_volume_and_its_enhancement(samples):
    case = registration.make_case(samples, "nact-06", size_mm=10, seed=0)
    found = registration.score(case, registration.with_qa_node(case.pre, case.moved))
    assert found.left_percent < 20
    assert abs(found.volume_percent) < 5 and abs(found.enhancement_percent) < 5
