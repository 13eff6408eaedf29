"""The default ensemble, and its PatchCore on the image network's features. The scans are phantoms."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.detectors.base import DetectorContext, Need, Score
from qa_node.detectors.calibration import Scale
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.phase_slices import slices_without_anatomy
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.detectors.screening import NEEDS
from qa_node.detectors.stored_inputs import packed, unpacked
from qa_node.imaging.volume import Volume
from qa_node.quality.assess import assess_quality
from qa_node.quality.profile import load_profile
from tests.detectors.test_tiles import SAGITTAL, inputs, with_noise_near
from tests.support.phantoms import phases

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("default")]
NAME = "patchcore-phases"


def slices(scan):
    return [each.slices for each in inputs(scan, Need.SLICES)]


@pytest.fixture(scope="module")
def breasts():
    return [each for seed in range(4) for each in inputs(scan_of_pair(*phases(seed, 2)), NEEDS)]


@pytest.fixture(scope="module")
def model(breasts):
    ensemble = Ensemble.build(load_recipes([DEFAULT], "quick"), DetectorContext())
    ensemble.fit(breasts[:6], breasts[6:], [])
    return ensemble


@pytest.mark.parametrize("direction", [np.eye(3), SAGITTAL])
def test_patchcores_map_points_at_a_local_fault(model, direction):
    pre, post = phases(20, 2)
    prepared = assess_quality(scan_of_pair(pre, post), load_profile()).prepared
    centre_mm = prepared.grid.to_patient(np.argwhere(prepared.breasts[1].mask).mean(axis=0)[::-1])
    normal, faulty = (
        model.detectors[NAME].score_many(slices(scan_of_pair(pre.reoriented(direction), each.reoriented(direction))))
        for each in (post, with_noise_near(post, centre_mm))
    )
    rise = [after.value - before.value for before, after in zip(normal, faulty, strict=True)]
    assert rise[1] > max(2 * abs(rise[0]), 0.15)  # in typical distances between normal patches
    heat = faulty[1].heat
    peak_mm = Volume(heat, faulty[1].affine).grid.to_patient(np.argwhere(heat == heat.max())[0, ::-1])
    assert np.linalg.norm(peak_mm - centre_mm) < 30


def test_patchcore_sees_what_the_subtraction_hides(model):
    pre, post = phases(20, 2)
    noise = np.random.default_rng(0).uniform(0, 0.4 * np.percentile(pre.voxels, 99), pre.voxels.shape)
    noisy = [each.with_voxels(each.voxels + noise.astype(np.float32)) for each in (pre, post)]
    normal, faulty = (model.detectors[NAME].score(slices(scan_of_pair(*each))[0]) for each in ((pre, post), noisy))
    assert faulty.value > 1.3 * normal.value


def test_patchcore_judges_a_lone_subtraction_on_the_scale_of_pairs(model):
    pre, post = phases(20, 2)
    difference = post.voxels - pre.voxels
    stripes = 15 * (np.arange(difference.shape[2]) % 4 == 0)
    normal, faulty = (
        model.detectors[NAME].score(slices(scan_of_subtraction(pre.with_voxels(each)))[0]).value
        for each in (difference, difference + stripes)
    )
    assert normal == pytest.approx(model.scales[NAME].centre, rel=0.25) and faulty > 1.3 * normal


@pytest.mark.parametrize("weight", [0, 1])
def test_a_known_patch_in_the_wrong_place_costs_the_weight_of_the_position(breasts, weight):
    (recipe,) = load_recipes([NAME])
    detector = replace(recipe, options=recipe.options | {"position_weight": weight}).build(DetectorContext())
    detector.fit([each.slices for each in breasts[:4]], [])
    breast = breasts[0].slices
    moved = breast._replace(position=breast.position + np.float32([0.5, 0, 0]))  # by a quarter of the breast
    assert detector.score(breast).heat.min() == pytest.approx(0, abs=0.02)
    assert detector.score(moved).heat.min() == pytest.approx(weight / 4, abs=0.02)


def test_the_patches_of_a_new_site_join_the_bank(model):
    def noisier(seed):
        rng = np.random.default_rng(seed)
        return slices(
            scan_of_pair(*(each.with_voxels(np.abs(rng.normal(each.voxels, 30))) for each in phases(seed, 2)))
        )

    detector, new = model.detectors[NAME], noisier(2)[0]
    before = detector.score(new).value
    assert detector.extended(noisier(0) + noisier(1)).score(new).value < 0.9 * before
    assert detector.score(new).value == before


def test_one_member_that_objects_is_enough(model):
    unit = replace(model, scales=dict.fromkeys(model.scales, Scale(0, 1)))
    score = unit.fuse({"tiles": Score(-1, np.zeros(1)), NAME: Score(6, np.ones(1))})
    assert score.fused == pytest.approx(6, abs=0.01) and score.heat == 1


def test_a_bundle_scores_the_same_with_a_later_network_and_without_pytorch(model, breasts, tmp_path, monkeypatch):
    model.save(tmp_path)
    monkeypatch.setattr("qa_node.detectors.phase_patchcore.network_file", lambda: b"other weights")
    loaded = Ensemble.load(tmp_path, "cpu")
    assert loaded.score(breasts[7])[:3] == model.score(breasts[7])[:3]
    np.save(tmp_path / "breast.npy", packed(breasts[7:]))
    script = (
        "import sys, pathlib, numpy; from qa_node.pipeline.model import Model; from qa_node.settings import Settings\n"
        "from qa_node.detectors.stored_inputs import unpacked\n"
        "Model.load(pathlib.Path(), Settings()).ensemble.score_many(unpacked(numpy.load('breast.npy')))\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_stored_inputs_come_back_whole(breasts):
    np.testing.assert_equal(unpacked(packed(breasts[:2])), breasts[:2])


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 50, 130)])
@pytest.mark.parametrize("scale", [0, 1e7])
def test_any_slices_get_a_finite_score(shape, scale):
    breast = slices_without_anatomy(scale * np.random.default_rng(0).random((2, *shape)), 0.7)
    detector = load_recipes([NAME])[0].build(DetectorContext())
    detector.fit([breast], [])
    assert np.isfinite(detector.score(breast).value)
