"""The detector `tiles`, on phantoms."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.detectors.base import DetectorContext, Need
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.features import features_of_slices
from qa_node.detectors.recipes import load_recipes
from qa_node.detectors.screening import HeldOut, screen
from qa_node.detectors.tiles import network, training
from qa_node.detectors.tiles.statistics import OF_A_PAIR, OF_A_SUBTRACTION
from qa_node.detectors.tiles.suspects import suspects
from qa_node.imaging.volume import Volume
from qa_node.pipeline.breast_values import breast_values
from qa_node.pipeline.detector_inputs import inputs_of_scan
from qa_node.quality.assess import assess_quality
from qa_node.quality.profile import load_profile
from qa_node.quality.readings import Reading
from tests.support.phantoms import phases

pytestmark = pytest.mark.xdist_group("tiles")
SAGITTAL = np.array([[0, 0, 1], [1, 0, 0], [0, -1, 0]])


def inputs(scan, needs=Need.FEATURES, profile=None):
    return inputs_of_scan(assess_quality(scan, profile or load_profile()), needs)


@pytest.fixture(scope="module")
def patients():
    return [inputs(scan_of_pair(*phases(seed, 2)), Need.FEATURES | Need.COPIES) for seed in range(8)]


@pytest.fixture(scope="module")
def model(patients):
    ensemble = Ensemble.build(load_recipes(["tiles"]), DetectorContext())
    ensemble.fit([each for patient in patients[:6] for each in patient], [*patients[6], *patients[7]], [])
    return ensemble


def with_noise_near(volume, centre_mm):
    places = volume.grid.to_patient(np.indices(volume.voxels.shape)[::-1].transpose(1, 2, 3, 0))
    near = np.linalg.norm(places - centre_mm, axis=-1) < 25
    noise = np.random.default_rng(0).normal(0, 0.4 * np.percentile(volume.voxels, 99), near.shape)
    return volume.with_voxels(np.abs(volume.voxels + near * noise))


@pytest.mark.parametrize("direction", [np.eye(3), SAGITTAL])
def test_a_local_fault_raises_its_breasts_score_and_the_map_points_at_it(model, direction):
    pre, post = phases(20, 2)
    prepared = assess_quality(scan_of_pair(pre, post), load_profile()).prepared
    centre_mm = prepared.grid.to_patient(np.argwhere(prepared.breasts[0].mask).mean(axis=0)[::-1])
    normal, faulty = (
        model.score_many(inputs(scan_of_pair(pre.reoriented(direction), each.reoriented(direction))))
        for each in (post, with_noise_near(post, centre_mm))
    )
    rise = [after.raw["tiles"] - before.raw["tiles"] for before, after in zip(normal, faulty, strict=True)]
    assert rise[0] > 2 and abs(rise[1]) < 1
    added = np.maximum(faulty[0].heat - 0.7 * faulty[0].heat.max(), 0)
    middle = np.indices(added.shape).reshape(3, -1) @ added.ravel() / added.sum()
    assert np.linalg.norm(Volume(added, faulty[0].affine).grid.to_patient(middle[::-1]) - centre_mm) < 15


def test_a_model_of_pairs_also_judges_a_lone_subtraction(model):
    pre, post = phases(20, 2)
    difference = post.voxels - pre.voxels
    stripes = 15 * (np.arange(difference.shape[2]) % 4 == 0)
    normal, faulty = (
        max(score.raw["tiles"] for score in model.score_many(inputs(scan_of_subtraction(pre.with_voxels(each)))))
        for each in (difference, difference + stripes)
    )
    assert normal < 3 and faulty > normal + 3  # in standard deviations of normal breasts


def test_the_shipped_graph_is_the_network_that_is_trained(model, patients):
    weights, tiles = model.detectors["tiles"].weights, patients[7][0].features.tiles
    layers = {name: torch.from_numpy(each) for name, each in weights.items()}
    kinds, cells = training.forward(layers, *map(torch.from_numpy, network.standardised(tiles, weights, np.float32)))
    for scored, trained in zip(network.predict(weights, tiles), (kinds[:, 1:] - kinds[:, :1], cells), strict=True):
        np.testing.assert_allclose(scored, trained, atol=1e-4)


def test_adapting_moves_the_centres_towards_the_new_site(model):
    def noisier(seed):
        rng = np.random.default_rng(seed)
        pair = [each.with_voxels(np.abs(rng.normal(each.voxels, 30))) for each in phases(seed, 2)]
        return [each.features for each in inputs(scan_of_pair(*pair))]

    detector, new = model.detectors["tiles"], noisier(2)[0]
    before = detector.score(new).value
    assert detector.extended(noisier(0) + noisier(1)).score(new).value < 0.7 * before
    assert detector.score(new).value == before


def test_a_measurement_without_a_limit_is_no_input():
    scan, profile = scan_of_pair(*phases(0, 2)), load_profile()
    off = profile.limits["snr"].model_copy(update={"minor": None, "major": None})
    without = profile.model_copy(update={"limits": profile.limits | {"snr": off}})
    every, rest = (set(inputs(scan, profile=each)[0].features.values) for each in (profile, without))
    assert every - rest == {"snr"}


def test_the_image_networks_score_is_no_input():
    quality = assess_quality(scan_of_pair(*phases(0, 2)), load_profile())
    quality.readings.append(Reading("anomaly_score", 5.0))
    breast = quality.prepared.breasts[0]
    assert quality.measurements(breast)[0]["anomaly_score"] == 5 and "anomaly_score" not in breast_values(
        quality, breast
    )


def test_scans_that_share_a_fault_are_kept_out_of_training(patients):
    cohort = {str(number): [each.features for each in breasts] for number, breasts in enumerate(patients)}
    for name in ("0", "1"):
        pre, post = phases(int(name), 2)
        moved = post.with_voxels(np.roll(post.voxels, 3, axis=1))
        cohort[name] = [each.features for each in inputs(scan_of_pair(pre, moved), Need.FEATURES | Need.COPIES)]
    assert suspects(cohort) == {"0", "1"}


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 150), st.integers(1, 150)),
    pixel_mm=st.floats(0.3, 4),
    scales=st.tuples(*[st.sampled_from([0, 1e-6, 1, 1e7])] * 2),
    is_pair=st.booleans(),
)
@example(shape=(2, 60, 60), pixel_mm=1.5, scales=(0, 1e7), is_pair=True)
def test_any_slices_have_finite_features(shape, pixel_mm, scales, is_pair):
    pre, post = (scale * np.random.default_rng(seed).random(shape) for seed, scale in enumerate(scales))
    breast = features_of_slices(pre if is_pair else None, post, pixel_mm, copies=True)
    for tiles in (breast.tiles, breast.copies.tiles):
        assert (tiles.cells.shape[2], tiles.whole.shape[1]) == (OF_A_PAIR if is_pair else OF_A_SUBTRACTION)
        assert np.isfinite(tiles.cells).all() and np.isfinite(tiles.whole).all()


def test_the_scanners_scale_does_not_matter():
    pre, post = (each.voxels[len(each.voxels) // 2 :][:2] for each in phases(0, 2))
    first, second = (features_of_slices(scale * pre, scale * post, 2).tiles for scale in (1, 37))
    np.testing.assert_allclose(first.cells, second.cells, atol=0.02)
    np.testing.assert_allclose(first.whole, second.whole, atol=0.02)


def test_rounding_as_on_another_processor_does_not_change_the_copies():
    def kinds(seed, error):
        rng = np.random.default_rng(0)
        pair = [each.with_voxels(each.voxels * rng.normal(1, error, each.voxels.shape)) for each in phases(seed, 2)]
        breasts = inputs(scan_of_pair(*pair), Need.FEATURES | Need.COPIES)
        return [tuple(each.features.copies.kinds) for each in breasts]

    exact, rounded = ([*kinds(0, error), *kinds(1, error)] for error in (0, 1e-7))
    assert rounded == exact
    assert len(set(exact)) == 4  # each breast has copies of its own


def test_a_site_is_not_flagged_for_its_level_but_its_outlier_is():
    rng = np.random.default_rng(0)
    sites = {str(number): str(number % 3) for number in range(60)}
    levels = {study: rng.normal(20 * (site == "2")) + 12 * (study == "0") for study, site in sites.items()}
    studies = {study: [HeldOut({"network/0": level}, "pair", np.ones(1), np.eye(4))] for study, level in levels.items()}
    screening = screen(studies, sites, 0.1)
    assert [study for study in studies if screening.is_outlier(study).any()] == ["0"]
