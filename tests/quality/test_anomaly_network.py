"""The anomaly network in a default verdict."""

import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pydicom
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qa_node.dce.scan import DeferredPhase, scan_of_pair
from qa_node.imaging.volume import Volume
from qa_node.pipeline.scoring import Model, score_scans
from qa_node.quality.artefacts import Artefact
from qa_node.quality.profile import load_profile
from qa_node.quality.resampling import working_grid
from qa_node.quality.slice_stacks import AXIAL, SAGITTAL, SliceStack
from qa_node.runtime.onnx import session
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.injection import Host
from qa_node.simulate.phantom import Site, make_phantom
from tests.support import everyday, real_cases
from tests.support.phantoms import check, out_of, phases
from tools.anomaly_training import losses, sources
from tools.anomaly_training.__main__ import as_batch
from tools.anomaly_training.examples import cropped, examples
from tools.anomaly_training.network import AnomalyNetwork, export
from tools.evaluation import cases
from tools.optimizer import Optimizer

pytestmark = pytest.mark.xdist_group("anomaly network")


@pytest.fixture(scope="module")
def host():
    phantom = make_phantom(3, Site(spacing_mm=(1.8, 1.8, 3.0), field_mm=(340.0, 300.0, 150.0), noise=0.02))
    scan = scan_of_pair(phantom.phase(0), phantom.phase(1))
    return Host(scan, "left", scan.subtraction.grid)


def with_local_fringes(host):
    """Returns both phases with rings in a ball of the left breast, and the ball's centre in the patient."""
    pre, where = host.pair[0], host.landmarks
    z, y, x = everyday.places_mm(pre, where)
    rings = 1 + 0.8 * np.cos(np.hypot(y + 30, x - 20)) * (np.sqrt(z**2 + y**2 + x**2) < 27)
    centre = pre.grid.to_patient(np.array([where.centre[1], (where.tip + where.base) / 2, where.centre[0]]))
    return [each.with_voxels(each.voxels * rings) for each in host.pair], centre


@settings(max_examples=20)
@given(st.tuples(*[st.floats(0.8, 3)] * 3), st.sampled_from([AXIAL, SAGITTAL]))
def test_a_cell_shows_the_place_that_it_is_said_to_show(spacing, axis):
    z, y, x = np.indices(np.round(np.divide((100, 110, 120), spacing[::-1])).astype(int), np.float32)
    ramp = Volume(x * spacing[0] + 2 * y * spacing[1] + 3 * z * spacing[2], np.diag([*spacing, 1]))
    grid = working_grid(ramp.grid)
    region = np.pad(np.ones(np.subtract(grid.size[::-1], 16), bool), 8)
    stack = SliceStack(region, ramp.grid, axis, across_slices=True)
    count, rows, columns = stack.breast_shares.shape
    means = stack.cut(ramp).reshape(count, rows, 8, columns, 8).mean(axis=(2, 4))
    inside = stack.breast_shares > 0.9
    expected = grid.to_patient(stack.cell_places[..., ::-1]) @ [1, 2, 3]
    assert inside.any()
    np.testing.assert_allclose(means[inside], expected[inside], atol=1.5)


def test_a_fault_that_no_rule_knows_is_unexplained_with_place_extent_category_and_a_score_in_the_report(host, tmp_path):
    faulty, centre = with_local_fringes(host)
    write_files(study_datasets([each.with_voxels(each.voxels.round()) for each in faulty], "A"), tmp_path / "in")
    (study,) = check(tmp_path / "in")
    assert {(each["code"], each["side"], each["extent"]) for each in study["findings"]} == {("unexplained", "left", 1)}
    assert np.linalg.norm(study["findings"][0]["position_mm"] - centre) < 25
    left, right = study["breasts"]
    assert (study["category"], left["category"], right["category"]) == ("near_ood", "near_ood", "id")
    report = pydicom.dcmread(out_of(tmp_path / "in") / f"sr/{study['id']}.dcm")
    assert json.dumps(left["measurements"]["anomaly_score"]) in report.to_json().split("Anomaly score", 1)[1]


def test_a_sound_phantom_passes_with_a_score_for_each_breast(host):
    result = score_scans([host.scan], Model())
    assert result.findings == []
    assert all(each.measurements["anomaly_score"] < 1 for each in result.breasts)


def test_coarse_pixels_are_no_anomaly_and_the_result_says_why():
    breast = score_scans([scan_of_pair(*phases()[:2])], Model()).breasts[0]
    assert breast.not_measured["anomaly_score"] == "the voxels are too large for the anomaly network"


def test_a_fault_that_the_profile_allows_does_not_come_back_as_an_anomaly(host, tmp_path):
    scan = scan_of_pair(*everyday.metal_void(*host.pair, host.landmarks, 36, np.random.default_rng(0)))
    (tmp_path / "own.toml").write_text("[limits.largest_void_mm]\nmajor = false\n")
    assert real_cases.found(scan) == ["metal_artefact"]
    assert score_scans([scan], Model(profile=load_profile(tmp_path / "own.toml"))).findings == []


def test_a_fault_that_the_profile_allows_does_not_hide_an_anomaly(host, tmp_path):
    scan = scan_of_pair(*everyday.spikes(*with_local_fringes(host)[0], host.landmarks, 0.1, np.random.default_rng(0)))
    (tmp_path / "own.toml").write_text("[limits.stripe_strength_percent]\nmajor = false\n")
    assert real_cases.found(scan) == ["stripes"]
    findings = score_scans([scan], Model(profile=load_profile(tmp_path / "own.toml"))).findings
    assert {(each.code, each.side) for each in findings} == {("unexplained", "left")}


def test_a_fault_in_a_later_phase_does_not_hide_an_anomaly_in_the_first(host):
    _, striped = everyday.spikes(*host.pair, host.landmarks, 0.3, np.random.default_rng(0))
    scan = replace(
        scan_of_pair(*with_local_fringes(host)[0]), later_posts=(DeferredPhase(2, "Post_2", lambda: striped),)
    )
    assert {"stripes", "unexplained"} <= set(real_cases.found(scan))


def test_pixels_of_6_mm_are_flagged():
    coarse = (each.resampled(each.grid.window(np.zeros(3), (58, 56, 18), np.array([1.5, 1.5, 1]))) for each in phases())
    findings = score_scans([scan_of_pair(*islice(coarse, 2))], Model()).findings
    assert [(each.code, each.measurement, each.value) for each in findings] == [("unexplained", "pixel_size_mm", 6)]


def test_motion_does_not_hide_an_anomaly(host):
    moved = everyday.rigid_motion(*with_local_fringes(host)[0], host.landmarks, 8, np.random.default_rng(0))
    assert real_cases.found(scan_of_pair(*moved)) == ["misregistration", "unexplained"]


@pytest.fixture(scope="module")
def patient(samples):
    return cases.Patient("hff-13", real_cases.patient_scan(samples, "hff-13"), seed=1)


def outcomes(chosen):
    return {case.name: real_cases.found(case.make()) for case in chosen}


def test_gross_faults_in_a_real_patient_are_flagged_and_none_is_called_surgery(patient):
    found = outcomes(islice(cases.trained_kinds(patient), 9))  # from moiré to suppressed water
    assert [name for name, codes in found.items() if not codes or {"implant", "mastectomy"} & set(codes)] == []
    assert found["head and feet exchanged"] == ["wrong_orientation"]
    assert found["water suppressed"] == ["fat_suppression_failure"]


def test_ordinary_preparations_of_a_real_patient_pass(patient):
    chosen = (case for case in cases.preparations(patient) if "lone" not in case.name or "band" in case.name)
    found = outcomes(chosen)
    assert len(found) == 15 and {name: codes for name, codes in found.items() if codes} == {}


def test_motion_is_found_in_a_subtraction_whose_negative_values_were_clipped(patient):
    pre, post = patient.scan.pre, patient.scan.post
    moved = np.roll(post.voxels, round(10 / pre.grid.spacing_mm[1]), axis=1)
    assert "misregistration" in real_cases.found(real_cases.scan_of([pre.with_voxels((moved - pre.voxels).clip(0))]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_training_lowers_the_loss_and_the_export_gives_the_same_map(tmp_path):
    torch.manual_seed(0)
    made = list(islice(examples(list(sources.phantom_slices(3)), seed=0), 600))
    assert all(np.isfinite(each.inputs).all() for each in made)
    assert {int(each.labels.max()) for each in made} >= set(Artefact) - {Artefact.IMPLANT}
    inputs, labels, weights, kinds, _ = as_batch(
        [cropped(each, 8, np.random.default_rng(0)) for each in made[:16]], "cpu"
    )
    network = AnomalyNetwork().to(memory_format=torch.channels_last)
    optimizer, totals = Optimizer(network, weight_decay=0.03), []
    for _ in range(12):
        total = losses.cell_losses(losses.of_own_kind(network.outputs(inputs)[0], kinds), labels, weights).sum()
        optimizer.step(total, 3e-3)
        totals.append(total.item())
    assert totals[-1] < 0.5 * totals[0]
    export(network, tmp_path / "network.onnx")
    (found,) = session((tmp_path / "network.onnx").read_bytes()).run(["artefacts"], {"inputs": made[0].inputs[None]})
    np.testing.assert_allclose(found, network(torch.from_numpy(made[0].inputs[None]))[0].detach(), atol=0.05)
