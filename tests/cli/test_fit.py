"""fit, and its model in check and serve."""

import csv
import re
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from qa_node.pipeline.model import Model
from qa_node.settings import Settings
from qa_node.simulate.dicom import study_datasets
from qa_node.simulate.phantom import make_phantom
from tests.support.peers import Node, send
from tests.support.phantoms import COARSE, check, codes, out_of, phases, qa_node, rows_of, write_case
from tests.support.reports import assert_valid, groups

pytestmark = pytest.mark.xdist_group("fit")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("fit")
    for seed in range(16):
        write_case(root / f"scans/{seed}", *phases(seed, 2))
    (root / "two.toml").write_text('members = ["patchcore-pe", "histogram"]')
    flags = ["--detector", root / "two.toml", "--size", "quick", "--keep-odd", "--false-alarm-rate", 0.125]
    assert qa_node("fit", root / "scans", "--out", root / "model", *flags) == 0
    return root / "model"


def stripes(post):
    return post.with_voxels(post.voxels + 15 * (np.arange(post.voxels.shape[2]) % 4 == 0))


@pytest.fixture
def striped(tmp_path, stripes_unforeseen):
    pre, post = phases(20, 2)
    return write_case(tmp_path / "in", pre, stripes(post))


def test_with_too_few_patients_the_model_scores_and_says_so_and_flags_nothing(model, striped):
    (study,) = check(striped, "--model", model, "--false-alarm-rate", 0.01)
    assert (study["verdict"], codes(study, "notes")) == ("pass", ["uncalibrated_model"])
    assert "needs 99 calibration patients, and the model has 7, which allows 12.5%" in study["notes"][0]["message"]
    assert all(set(b["detectors"]) == {"patchcore-pe", "histogram"} and b["p_value"] is None for b in study["breasts"])


def test_a_model_flags_at_the_rate_it_was_fitted_for_and_invents_no_cause(model, striped):
    (study,) = check(striped, "--model", model)
    assert (study["verdict"], set(codes(study))) == ("flag", {"unexplained"})
    breast = max(study["breasts"], key=lambda breast: breast["score"])
    assert breast["p_value"] == 0.125 and breast["score"] >= 0.5
    assert breast["grades"]["extent"] in (1, 2) and breast["grades"]["anatomy"] == 0
    assert breast["category"] == {1: "near_ood", 2: "medium_far_ood"}[breast["grades"]["extent"]]
    assert breast["detector_z_scores"].keys() == breast["detectors"].keys()
    assert max(breast["detector_z_scores"].values()) > 2
    assert float(rows_of(out_of(striped) / "results.csv")[0]["histogram_z"]) != 0


def test_a_model_is_never_overwritten(model, capsys):
    assert qa_node("fit", model.parent / "scans", "--out", model) == 2
    assert "already holds a model" in capsys.readouterr().err


@pytest.mark.slow
def test_serve_runs_a_senders_ensemble_and_its_report_names_detectors_and_device(model, tmp_path, program):
    (tmp_path / "s.toml").write_text(f"[senders.MR1]\nmodel = '{model}'")
    with Node(tmp_path, "--config", tmp_path / "s.toml") as node:
        reports = {}
        for sender in ("MR1", "MR2"):
            datasets = study_datasets(phases(20, 2), sender)
            assert set(send(datasets, node.port, title=sender)) == {0}
            reports[sender] = node.data / f"reports/{node.finished(datasets[0].StudyInstanceUID)['id']}-1.dcm"
    assert "model=built-in" in groups(pydicom.dcmread(reports["MR2"]))["Study"]["Algorithm Parameters"]
    report = reports["MR1"]
    assert_valid(report, program)
    left = groups(pydicom.dcmread(report))["Left breast"]
    assert {"patchcore-pe", "histogram"} < set(left["Algorithm Name"]) and len(left["Raw detector score"]) == 2
    assert len(left["Standardised detector score"]) == 2
    assert {"model=patchcore-pe+histogram", "device=cpu"} < set(left["Algorithm Parameters"])


@pytest.mark.slow
def test_fit_leaves_out_and_lists_faulty_scans_of_known_and_unknown_kinds(tmp_path, stripes_unforeseen):
    for seed in range(20):
        pre, post = phases(seed, 2)
        write_case(
            tmp_path / f"scans/{seed}", *((post, pre) if seed == 0 else (pre, stripes(post) if seed < 3 else post))
        )
    assert qa_node("fit", tmp_path / "scans", "--out", tmp_path / "model", "--detector", "histogram") == 0
    with (tmp_path / "model-left-out.csv").open() as file:
        listed = {row["source"].rpartition("/")[2]: row["findings"] for row in csv.DictReader(file)}
    assert listed == {"0": "reversed_subtraction", "1": "unexplained", "2": "unexplained"}


@pytest.mark.slow
def test_the_same_scans_give_the_same_model_wherever_they_lie(tmp_path):
    for place, names in (("here", "abcdefgh"), ("there", "hgfedcba")):
        for seed, name in enumerate(names):
            write_case(tmp_path / place / name, *phases(seed, 2))
        flags = ["--detector", "histogram", "--keep-odd"]
        assert qa_node("fit", tmp_path / place, "--out", tmp_path / f"{place}-model", *flags) == 0
    here, there = (Model.load(tmp_path / f"{place}-model", Settings()) for place in ("here", "there"))
    assert here.identity.digest == there.identity.digest


@pytest.mark.slow
def test_calibrate_brings_another_site_towards_one_half(model, tmp_path, capsys):
    for seed in range(30, 40):
        phantom = make_phantom(seed, replace(COARSE, noise=0.07, coil_reach_mm=50))
        write_case(tmp_path / f"site/{seed}", phantom.phase(0), phantom.phase(1))
    assert qa_node("calibrate", tmp_path / "site", "--model", model, "--out", tmp_path / "adapted") == 0
    before, after = map(float, re.search(r"(\S+) before, (\S+) after", capsys.readouterr().out).groups())
    assert before > 0.85 and abs(after - 0.5) < 0.15
    (study,) = check(tmp_path / "site/30", "--model", tmp_path / "adapted")
    assert (study["verdict"], codes(study, "notes")) == ("pass", ["adapted_model"])


def test_fit_follows_the_curators_decisions(tmp_path, capsys):
    for seed in range(3):
        write_case(tmp_path / f"scans/{seed}", *phases(seed, 2)[:: -1 if seed else 1])
    normal, accepted, _ = (study["id"] for study in check(tmp_path / "scans"))
    (tmp_path / "d.csv").write_text(f"id,decision\n{normal},reject\n{accepted},accept")
    flags = ["--detector", "histogram", "--keep-odd", "--decisions", tmp_path / "d.csv"]
    assert qa_node("fit", tmp_path / "scans", "--out", tmp_path / "model", *flags) == 0
    printed = capsys.readouterr().out
    assert "as rejected: 1" in printed and "1 to learn from" in printed
    assert [row["source"][-1] for row in rows_of(tmp_path / "model-left-out.csv")] == ["2", "2"]
