"""The suite of real slices: its file, its split, its faults, its control, and the command."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qa_node.benchmark.experiment import Experiment
from qa_node.benchmark.metrics import failed_controls
from qa_node.benchmark.slices import arrays
from qa_node.benchmark.slices.arrays import read_slices, split_slices
from qa_node.benchmark.slices.suite import FAULTS, SliceSuite
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.errors import UsageError
from qa_node.runtime.parallel import map_serially
from qa_node.simulate import slices as simulation
from tests.benchmark.test_benchmark import benchmark

IMAGES = np.random.default_rng(0).integers(1, 200, (12, 2, 1, 64, 64), np.uint8)
NAMES = [f"patient {number}" for number in range(12)]


@pytest.fixture(scope="module")
def real(samples):
    return read_slices(samples / "tumour-crops.npz")


@pytest.fixture
def some_real(real, tmp_path):
    """A file with the middle slice of 61 patients of the first sites, and of 21 of I-SPY1."""
    external = np.char.startswith(real.patients, "ISPY1")
    unseen = [index for index in np.flatnonzero(external) if not arrays.is_known_to_the_network(real.patients[index])]
    chosen = [*np.flatnonzero(~external)[::7][:61], *unseen[:21]]
    np.savez(tmp_path / "some.npz", images=real.images[chosen, :, 1:2], patients=np.take(real.patients, chosen))
    return tmp_path / "some.npz"


def test_other_number_types_and_byte_strings_give_the_same_arrays(tmp_path):
    images = IMAGES.copy()
    images[:, 1, 0, 0, 0] = 255
    np.savez_compressed(tmp_path / "a.npz", images=images * 7.5, patients=np.char.encode([f" {n}" for n in NAMES]))
    read = read_slices(tmp_path / "a.npz")
    assert read.images.dtype == np.uint8 and np.array_equal(read.images, images) and read.patients == NAMES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"images": IMAGES}, "patients is not a file"),
        ({"images": IMAGES, "patients": np.array(NAMES, object)}, "a list of strings"),
        ({"images": IMAGES, "patients": NAMES[1:]}, "one name for each of the 12"),
        ({"images": IMAGES[:, :1], "patients": NAMES}, "at least 2 phases"),
        ({"images": IMAGES[:, :, 0], "patients": NAMES}, "needs the axes"),
        ({"images": IMAGES - 100.0, "patients": NAMES}, "not negative"),
        ({"images": IMAGES * np.nan, "patients": NAMES}, "finite"),
        ({"images": IMAGES * 0, "patients": NAMES}, "index 0 has a blank phase"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, content, cause):
    np.savez(tmp_path / "a.npz", **content)
    with pytest.raises(UsageError, match=cause):
        read_slices(tmp_path / "a.npz")


def test_a_file_that_is_too_large_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", images=np.ones_like(IMAGES), patients=NAMES)
    monkeypatch.setattr(arrays, "MAX_UNPACKED_BYTES", IMAGES.size // 2)
    with pytest.raises(UsageError, match="which is the limit"):
        read_slices(tmp_path / "a.npz")


@given(st.integers(10, 40), st.integers(1, 40), st.integers(1, 3))
def test_each_study_is_in_one_part_with_all_of_its_patient(own, external, visits):
    patients = ([f"own{n}" for n in range(own)] + [f"Other{n}" for n in range(external)]) * visits
    split = split_slices(patients, ["other"])
    names = [{patients[study] for study in part} for part in split]
    assert sorted(study for part in split for study in part) == list(range(len(patients)))
    assert sum(map(len, names)) == own + external
    assert names[3] | names[4] == {name for name in patients if name.startswith("Other")}
    assert not names[3] or min(len(names[3]), len(names[4])) >= 10


def test_a_prefix_that_matches_nobody_is_refused():
    with pytest.raises(UsageError, match="no patient's name starts with that"):
        split_slices(NAMES, ["ISPY1"])


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_changes_the_images_and_is_stored_as_a_normal_is(real, name):
    for index in (0, 200, 400):
        study = real.images[index, :, 1:2]
        faulty = simulation.simulate(FAULTS[name], study, real.images[1, :, 1:2], np.random.default_rng(index))
        normal = simulation.without_margin(study[:2])
        assert (faulty.dtype, faulty.shape, faulty.max()) == (np.uint8, normal.shape, normal.max())
        assert np.abs(faulty.astype(int) - normal).mean(axis=(1, 2, 3)).max() > 0.05 * normal.mean()
        assert (faulty == faulty.max()).sum() < 10  # nothing is clipped
        for phase in faulty:  # the histogram has no gaps
            low, high = np.percentile(phase, [20, 80]).astype(int)
            assert np.bincount(phase.ravel())[low:high].all()


def test_storing_by_itself_changes_no_pixel(real):
    stored = simulation.simulate(lambda host, rng: host.pair, real.images[0], real.images[1], np.random.default_rng(0))
    assert np.abs(stored.astype(int) - simulation.without_margin(real.images[0, :2])).mean() < 0.05


@pytest.mark.parametrize("fault", [simulation.do_nothing, FAULTS["misregistration"]])
def test_a_moved_slice_shows_no_mirror_image_at_its_edge(fault):
    ramps = (2 * np.indices((112, 112)) + 20).astype(np.uint8)[:, None]  # one phase rises along each axis
    for seed in range(20):
        down, across = simulation.simulate(fault, ramps, ramps, np.random.default_rng(seed))[:, 0].astype(int)
        assert (down[2:] > down[:-2]).all() and (across[:, 2:] > across[:, :-2]).all()


def test_patients_that_the_image_network_has_seen_are_left_out():
    patients = [*NAMES, "ISPY1_1001", "ispy1-1003", "ISPY1_1004"]
    split = split_slices(patients, ["ISPY1"])
    assert split.external == [14] and sum(map(len, split)) == 13


def test_the_list_of_those_patients_is_whole(samples):
    assert all(map(arrays.is_known_to_the_network, np.load(samples / "breast-slices.npz")["patients"]))


def controls_that_fail(path, out):
    suite = SliceSuite(path, [], quick=True)
    experiment = Experiment(suite, load_recipes(["histogram"]), "small", [0], "cpu", out, map_serially)
    experiment.run()
    return failed_controls(pd.read_csv(out / "summary.csv"))


def test_the_control_fails_only_if_the_simulator_leaves_a_trace(real, tmp_path, monkeypatch):
    np.savez(tmp_path / "half.npz", images=real.images[::2, :, 1:2], patients=real.patients[::2])
    assert controls_that_fail(tmp_path / "half.npz", tmp_path / "clean") == []
    warped = simulation.warped
    monkeypatch.setattr(simulation, "warped", lambda images, by: warped(images, by).clip(max=np.median(images)))
    assert controls_that_fail(tmp_path / "half.npz", tmp_path / "clipped") == ["histogram"]


def test_a_detector_that_needs_volumes_is_refused(some_real):
    suite = SliceSuite(some_real, [], quick=True)
    assert suite.adjusted(load_recipes(["patchcore"])[0]).options["slabs"] == 1
    for recipe in load_recipes(["ra-3d", "vqgan-ddpm"]):
        with pytest.raises(UsageError, match="needs whole volumes"):
            suite.adjusted(recipe)


def test_the_command_rates_both_halves_and_the_external_site(some_real, tmp_path):
    out = tmp_path / "out"
    printed = benchmark("--slices", some_real, "--external", "ispy1", "--detector", DEFAULT, "--out", out)
    assert "held_out" in printed and "external_calibrated" in printed and "CONTROL FAILED" not in printed

    tables = [pd.read_csv(out / f"{name}.csv") for name in ("metrics", "summary")]
    assert list(tables[0].detector.unique()) == ["tiles", "patchcore-phases", DEFAULT]
    by_fault, summary = (each[each.detector == DEFAULT].set_index("group") for each in tables)
    assert by_fault.samples.to_dict() == dict.fromkeys(FAULTS, 4)
    assert summary.auroc.worst_group == by_fault.auroc.min() and summary.auroc.group_weighted > 0.7
    assert tables[0].set_index(["detector", "group"]).auroc["tiles", "reversed_subtraction"] == 1
    assert summary.auroc[["development", "held_out"]].mean() == pytest.approx(summary.auroc.group_weighted, abs=1e-5)
    assert summary.samples.external_normal == summary.samples.external_calibrated == 11

    samples = pd.DataFrame(json.loads((out / "manifest.json").read_text())["samples"])
    assert samples.groupby("source").part.nunique().max() == 1
    assert not set(samples[samples.part != "test"].group) & set(SliceSuite.grouping.categories["held_out"])
    assert "ISPY" not in (out / "report.html").read_text().split("<img")[0] + (out / "scores.csv").read_text()
    assert not (out / "models").exists()
