"""However a run is stored, the same subtraction comes out, on the same sides."""

import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from qa_node.imaging.volume import Volume
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import study_attributes
from qa_node.simulate.phantom import Site, make_phantom
from tests.support import encodings
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import read_studies

SITE = Site(spacing_mm=(9.0, 9.0, 4.0), field_mm=(324.0, 306.0, 132.0), noise=0.01)

directions = st.builds(
    lambda order, signs: np.eye(3)[:, order] * signs,
    st.sampled_from(list(permutations(range(3)))),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
)
tilts = st.sampled_from([(0, 0, 0), (2, 0, 0), (-11, 6, 9)])


@pytest.fixture(scope="module")
def phantom_phases():
    phantom = make_phantom(0, SITE)
    return [phantom.phase(number) for number in range(3)]


@pytest.fixture(scope="module")
def duke_phases(samples):
    """Every fifth real pixel in each direction; a later phase is the first with more enhancement."""
    (scan,) = load_study(*read_studies([samples / "dce/duke-001"])).scans
    pre, post = (
        Volume(each.voxels[::5, ::5, ::5], each.grid.window(np.zeros(3), (90, 90, 32), 5).affine)
        for each in (scan.pre, scan.post)
    )
    return [pre, post, post.with_voxels(np.maximum(post.voxels, pre.voxels))]


def assert_same_subtraction(phases, layout, encoding, direction, tilt=(0, 0, 0), seed=0):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xyz", tilt, degrees=True).as_matrix()
    phases = [Volume(phase.voxels, turn @ phase.affine) for phase in phases]
    expected = phases[0].with_voxels(phases[1].voxels - phases[0].voxels)
    datasets = LAYOUTS[layout]([phase.reoriented(direction) for phase in phases], study_attributes("P"))
    with tempfile.TemporaryDirectory() as folder:
        (study,) = read_studies([encodings.write(datasets, Path(folder), encoding, seed)])
        loaded = load_study(study)
    assert loaded.problem is None
    scans = loaded.scans
    assert [side for scan in scans for side in scan.sides] == ["left", "right"]
    np.testing.assert_array_equal(np.concatenate([s.subtraction.voxels for s in scans[::-1]], axis=2), expected.voxels)
    np.testing.assert_allclose(scans[-1].subtraction.affine, expected.affine, atol=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_phantom_in_every_layout(phantom_phases, layout):
    assert_same_subtraction(phantom_phases, layout, "explicit", np.eye(3))


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=3)
@given(encoding=st.sampled_from(list(encodings.SYNTAXES)), direction=directions, tilt=tilts, seed=st.integers(0, 99))
def test_phantom_in_every_layout_stored_at_random(phantom_phases, layout, encoding, direction, tilt, seed):
    assert_same_subtraction(phantom_phases, layout, encoding, direction, tilt, seed)


@pytest.mark.parametrize("encoding", encodings.SYNTAXES)
@pytest.mark.parametrize("layout", ["philips", "enhanced_one_file"])
def test_phantom_in_every_encoding(phantom_phases, layout, encoding):
    assert_same_subtraction(phantom_phases, layout, encoding, np.eye(3))


@pytest.mark.slow
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_phantom_in_every_orientation(phantom_phases, order):
    for signs in np.ndindex(2, 2, 2):
        direction = np.eye(3)[:, order] * (1 - 2 * np.array(signs))
        assert_same_subtraction(phantom_phases, "abbreviated", "explicit", direction)


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(LAYOUTS)))
def test_real_pixels_in_every_layout_and_in_turn_every_encoding_and_plane(duke_phases, seed, layout):
    order = list(permutations(range(3)))[seed % 6]
    direction = np.eye(3)[:, order] * np.random.default_rng(seed).choice([1, -1], 3)
    assert_same_subtraction(duke_phases, layout, list(encodings.SYNTAXES)[seed % 8], direction, seed=seed)
