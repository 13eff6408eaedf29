"""What users stored with release 0.1.0 opens whole. `make_0_1_0.py` tells what the archives hold.

These tests must keep passing in every later release. They do not ask today's checks for the verdicts of 0.1.0.
"""

import json
import shutil
from pathlib import Path

import pydicom
import pytest

import qa_node as api
from qa_node.benchmark.samples import Sample
from qa_node.workflows.results_folder import open_records, read_audit, read_results
from qa_node.workflows.upgrade import pictures_in
from tests.support.peers import Node, Pacs, eventually
from tests.support.phantoms import phases, qa_node, rows_of, write_case

DECISIONS = {
    "dicom/accepted": ("accepted", "Geprüft: accept"),
    "dicom/rejected": ("rejected", "Geprüft: reject"),
    "volumes/accepted": ("accepted", "Geprüft: accept"),
    "volumes/rejected": ("rejected", "Geprüft: reject"),
}


def read_json(path):
    return json.loads(path.read_text())


def export(results, out, *flags):
    """The rows of the studies that `export` keeps, and of those that it leaves out, by the end of their source."""
    assert qa_node("export", results, "--out", out, *flags) == 0
    return [
        {"/".join(Path(row["source"]).parts[-2:]): row for row in rows_of(out / table)}
        for table in ("manifest.csv", "excluded.csv")
    ]


def assert_decisions_apply(kept, left_out):
    rows = kept | left_out
    assert {name: (rows[name]["reason"], rows[name]["note"]) for name in DECISIONS} == DECISIONS
    assert {"dicom/accepted", "volumes/accepted"} <= set(kept)
    assert {"dicom/rejected", "volumes/rejected"} <= set(left_out)


def test_results_load_in_python(unpack):
    folder = unpack("results") / "results"
    stored = read_json(folder / "results.json")["studies"]
    results = api.Results.load(folder)
    assert [study.verdict for study in results.studies] == [study["verdict"] for study in stored]
    assert [study.codes for study in results.studies].count(["reversed_subtraction"]) == 2
    assert results.to_dataframe().score.tolist() == [study["score"] for study in stored]
    breast_scores = [breast["score"] for study in stored for breast in study["breasts"]]
    assert results.to_dataframe(by_breast=True).breast_score.tolist() == breast_scores


def test_results_are_read_in_todays_form(unpack):
    folder = unpack("results") / "results"
    stored = (folder / "results.json").read_bytes()
    with open_records(folder) as store:
        audit = read_audit(folder, store)
    ids = {entry.assessment.id for entry in audit.entries}
    assert len(ids) == 5 and all(each.startswith("k") for each in ids) and set(pictures_in(folder)) == ids
    assert len({entry.patient for entry in audit.entries}) == 5
    assert all(entry.details.has_picture for entry in audit.entries)
    assert all(study["breasts"][0]["measurements"] == {} for study in read_results(folder)["studies"])
    assert (folder / "results.json").read_bytes() == stored


def test_results_still_filter_a_data_set(unpack):
    root = unpack("volumes", "results")
    items = [root / "scans/volumes/undecided/Post_1.nii"]
    results = api.Results.load(root / "results")
    assert api.filter_dataset(items, results, verdicts=["pass"]) == items
    assert api.filter_dataset(items, results, verdicts=["flag"]) == []


def test_results_export_with_their_decisions(unpack):
    root = unpack("dicom", "volumes", "results")
    kept, left_out = export(root / "results", root / "set", "--layout", "odelia")
    assert_decisions_apply(kept, left_out)
    assert kept["volumes/undecided"]["reason"] == "pass"
    assert len(list(root.glob("set/data/*/Sub_1.nii.gz"))) == len(kept) == 3


@pytest.mark.usefixtures("one_process")
def test_stored_decisions_outlast_a_new_check(unpack):
    root = unpack("dicom", "volumes", "results")
    assert qa_node("check", root / "scans", "--out", root / "results") == 0
    assert len(read_json(root / "results/results.json")["studies"]) == 5
    assert_decisions_apply(*export(root / "results", root / "set"))


@pytest.mark.slow
def test_a_decisions_file_applies_to_new_results(unpack):
    root = unpack("dicom", "volumes", "results")
    assert qa_node("check", root / "scans", "--out", root / "new", "--decisions", root / "decisions.csv") == 0
    assert_decisions_apply(*export(root / "new", root / "set"))


@pytest.mark.usefixtures("one_process")
def test_a_rejection_follows_volume_files_that_have_moved(unpack):
    root = unpack("volumes", "results")
    moved = shutil.move(root / "scans", root / "moved")
    assert qa_node("check", moved, "--out", root / "new") == 0
    _, left_out = export(root / "new", root / "set", "--decisions", root / "decisions.csv")
    assert left_out["volumes/rejected"]["reason"].startswith("rejected")


def test_a_converted_folder_takes_more_studies(unpack):
    root = unpack("converted")
    folder = root / "converted"
    images = {path: path.read_bytes() for path in folder.rglob("*.nii.gz")}
    (stored,) = read_json(folder / "conversion.json")["studies"]
    case = write_case(root / "another", *phases()[:2])
    assert qa_node("convert", case, "--out", folder, "--shift") == 2  # the folder holds signed subtractions
    assert qa_node("convert", case, "--out", folder) == 0
    first, _ = read_json(folder / "conversion.json")["studies"]
    assert stored.items() <= first.items()
    assert len(images) == 6 and all(path.read_bytes() == content for path, content in images.items())
    (study,) = api.check(folder / stored["folders"][-1]).studies
    assert [breast.side for breast in study.breasts] == ["left"]


@pytest.mark.slow
def test_a_bundle_with_every_kind_of_detector_scores_as_it_did(unpack):
    root = unpack("volumes", "model")
    before = read_json(root / "model-results.json")
    flags = ["--model", root / "model", "--false-alarm-rate", 0.25]
    assert qa_node("check", root / "scans/volumes/undecided", "--out", root / "new", *flags) == 0
    after = read_json(root / "new/results.json")
    assert after["model"]["name"] == before["model"]["name"]
    for old, new in zip(before["studies"][0]["breasts"], after["studies"][0]["breasts"], strict=True):
        assert len(old["detectors"]) == 5
        assert new["detectors"] == pytest.approx(old["detectors"], rel=1e-3)
        assert (new["side"], new["p_value"]) == (old["side"], old["p_value"])


def test_a_benchmarks_manifest_and_bundle(unpack):
    root = unpack("volumes", "benchmark")
    samples = [Sample(**each) for each in json.loads((root / "benchmark/manifest.json").read_bytes())["samples"]]
    assert {sample.name for sample in samples} == {row["sample"] for row in rows_of(root / "benchmark/scores.csv")}
    (study,) = api.check(root / "scans/volumes/undecided", model=root / "benchmark/models/histogram").studies
    assert [list(breast.detectors) for breast in study.breasts] == [["histogram"], ["histogram"]]


def node_status(data, capsys):
    capsys.readouterr()
    assert qa_node("status", "--data", data, "--json") == 0
    return json.loads(capsys.readouterr().out)["studies"]


def test_a_nodes_folder_gives_its_status_report_and_export(unpack, capsys):
    root = unpack("node")
    data = root / "data"
    finished, pending = node_status(data, capsys)
    assert (finished["state"], finished["verdict"], finished["delivery"]) == ("done", "pass", "pending")
    assert (pending["state"], pending["instances"]) == ("receiving", 36)
    assert pydicom.dcmread(finished["report"]).StudyInstanceUID == finished["study_uid"]

    (before,) = read_json(data / "report/results.json")["studies"]
    assert qa_node("report", "--data", data) == 0
    (after,) = read_json(data / "report/results.json")["studies"]
    for key in ("study_uid", "verdict", "score", "phases", "fingerprint"):
        assert after[key] == before[key]
    assert len(list(data.glob("report/**/*.jpg"))) >= 1
    kept, left_out = export(data / "report", root / "set")
    assert not kept and [row["reason"] for row in left_out.values()] == ["rejected"]


@pytest.mark.slow
def test_a_node_finishes_what_the_release_left_undone(unpack, capsys):
    """It sends the report that was waiting as it was written, and assesses the study that was still arriving."""
    root = unpack("node")
    finished, pending = node_status(root / "data", capsys)
    waiting_report = pydicom.dcmread(finished["report"])
    with Pacs() as pacs, Node(root, "--forward", pacs) as node:
        assessed = node.finished(pending["study_uid"])
        eventually(lambda: len(pacs.received) >= 2)
    assert (assessed["verdict"], assessed["instances"]) == ("flag", 36)
    assert pacs.received[waiting_report.SOPInstanceUID].ContentSequence == waiting_report.ContentSequence
    reported = sorted(report.StudyInstanceUID for report in pacs.received.values())
    assert reported == sorted([finished["study_uid"], pending["study_uid"]])
