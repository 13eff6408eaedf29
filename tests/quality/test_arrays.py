"""Averaging and registration, on arrays whose answers are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from qa_node.imaging.volume import LPS, Volume
from qa_node.quality.registration import Registration
from qa_node.quality.resampling import Averager

SAGITTAL = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])


@settings(max_examples=25)
@given(st.tuples(*[st.floats(0.6, 5)] * 3), st.sampled_from([LPS, SAGITTAL, -LPS]))
def test_means_keep_their_place_at_any_voxel_size_and_storage_order(spacing, stored):
    z, y, x = np.indices((20, 22, 24)) * np.array(spacing)[::-1, None, None, None]
    ramp = Volume((x + 2 * y + 3 * z).astype(np.float32), np.diag([*spacing, 1]))
    averager = Averager(ramp.grid, stored)
    places = averager.grid.to_patient(np.indices(averager.grid.size).T)
    inner = np.s_[1:-1, 1:-1, 1:-1]
    np.testing.assert_allclose(
        averager.means(ramp)[inner], (places @ [1, 2, 3])[inner], atol=np.dot(spacing, [1, 2, 3]) / 7
    )


def texture():
    return np.exp(4 * ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((36, 40, 36)), 1)).astype(
        np.float32
    )


def registered_mm(moving):
    mask = np.pad(np.ones((24, 28, 24), bool), 6)
    return 3 * Registration(texture(), mask).register(moving).at_voxels(mask.shape)[:, mask]


@settings(max_examples=15)
@given(st.tuples(*[st.floats(-4, 4)] * 3))
def test_a_shift_is_found_within_half_a_millimetre(voxels):
    field = registered_mm(1.7 * ndimage.shift(texture(), voxels, mode="nearest"))
    assert np.percentile(np.linalg.norm(field.T - 3 * np.array(voxels), axis=1), 95) < 0.5


def test_local_motion_is_found_and_enhancement_is_not_motion():
    places = np.indices(texture().shape).astype(float)
    distance = np.linalg.norm(places.T - [18, 20, 18], axis=-1).T
    places[1] -= 2 * np.exp(-((distance / 13) ** 4))
    assert registered_mm(ndimage.map_coordinates(texture(), places, mode="nearest"))[1].max() == pytest.approx(6, abs=1)
    assert np.abs(registered_mm(texture() + 3 * (distance < 6))).max() < 1


def test_a_double_image_is_told_from_a_shift():
    fixed = texture()
    registration, moved = Registration(fixed, np.ones(fixed.shape, bool)), np.roll(fixed, 4, axis=1)
    double = registration.register(0.6 * fixed + 0.4 * moved)
    assert double.double_mm == pytest.approx(12, abs=1) and double.double_ratio > 0.4
    assert registration.register(moved).double_ratio < 0.1
