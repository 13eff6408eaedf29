"""One real node between DCMTK and two Orthancs, with real scans."""

import io
import json
import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from qa_node.dce.plan import plan_study
from qa_node.node.demo_peers import webhook
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.faults import failed_injection
from tests.support.peers import Node, eventually, free_port, http, orthanc
from tests.support.phantoms import phases, qa_node, read_studies
from tests.support.reports import assert_valid

pytestmark = [pytest.mark.xdist_group("peers"), pytest.mark.slow]
STUDIES = ["hff-13", "duke-001", "nact-06"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, program):
    """A node, an Orthanc as its PACS, a second Orthanc as the AI, and a webhook."""
    folder, pacs_port, ai_port = tmp_path_factory.mktemp("site"), free_port(), free_port()
    peers = ["--forward", f"ORTHANC@127.0.0.1:{pacs_port}", "--route", f"AI@127.0.0.1:{ai_port}"]
    with webhook() as (url, alerts):
        node = Node(folder, *peers, "--notify", url)
        with (
            orthanc(folder, pacs_port, node.port, program) as pacs,
            orthanc(tmp_path_factory.mktemp("ai"), ai_port, node.port, program, {"DicomAet": "AI"}) as ai,
            node,
        ):
            yield SimpleNamespace(node=node, pacs=pacs, pacs_port=pacs_port, ai=ai, alerts=alerts)


def storescu(program, port, folder):
    command = [program("storescu"), "-aec", "QA_NODE", "+sd", "+r", "-R", "127.0.0.1", str(port), folder]
    subprocess.run(command, check=True, env=os.environ | {"TCP_NODELAY": "1"})


def scan_and_forward(site, program, folder, study_uid):
    """The scanner sends a study to the PACS, and that sends it to the node. Returns its id in the PACS."""
    storescu(program, site.pacs_port, folder)
    (study,) = http(f"{site.pacs}/tools/find", {"Level": "Study", "Query": {"StudyInstanceUID": study_uid}})
    http(f"{site.pacs}/modalities/qa/store", [study])
    return study


def pixels_by_uid(datasets):
    return {(each.SeriesInstanceUID, each.SOPInstanceUID): each.get("PixelData") for each in datasets}


def at_the_ai(site, study_uid):
    found = http(f"{site.ai}/tools/find", {"Level": "Instance", "Query": {"StudyInstanceUID": study_uid}})
    return pixels_by_uid(pydicom.dcmread(io.BytesIO(http(f"{site.ai}/instances/{each}/file"))) for each in found)


def wait_until_routed(site, study_uid):
    eventually(lambda: [route["state"] for route in site.node.studies()[study_uid]["routes"]] == ["sent"])


def alerts_about(site, study):
    return [alert["message"] for alert in site.alerts if study["id"] in alert["message"]]


def reports_at(pacs, study_uid):
    return http(f"{pacs}/tools/find", {"Level": "Instance", "Query": {"StudyInstanceUID": study_uid, "Modality": "SR"}})


def test_echo(site, program):
    assert subprocess.run([program("echoscu"), "-aec", "QA_NODE", "127.0.0.1", str(site.node.port)]).returncode == 0


@pytest.mark.parametrize("name", STUDIES)
def test_a_good_study_goes_from_the_pacs_to_the_ai_and_its_report_comes_back(site, samples, program, tmp_path, name):
    node, pacs, folder = site.node, site.pacs, samples / "dce" / name
    datasets = [pydicom.dcmread(path) for path in folder.rglob("*") if path.is_file()]
    study_uid = datasets[0].StudyInstanceUID
    in_pacs = scan_and_forward(site, program, folder, study_uid)
    (report,) = eventually(lambda: reports_at(pacs, study_uid))
    assert http(f"{pacs}/instances/{report}/study")["ID"] == in_pacs  # which Orthanc derives from the patient ID too
    (tmp_path / "sr").write_bytes(http(f"{pacs}/instances/{report}/file"))
    assert "Verdict: pass (technical QA, not diagnostic)" in assert_valid(tmp_path / "sr", program)
    study = node.finished(study_uid)
    wait_until_routed(site, study_uid)
    assert at_the_ai(site, study_uid) == pixels_by_uid(datasets)
    assert (study["instances"], alerts_about(site, study)) == (len(datasets), [])
    assert datasets[0].ManufacturerModelName in study["site"]

    if name == "nact-06":  # the study again, now with the node's own report in it
        http(f"{pacs}/modalities/qa/store", [in_pacs])
        assert (node.studies()[study_uid]["state"], node.studies()[study_uid]["instances"]) == ("done", len(datasets))


FAULTS = {
    "swapped": (lambda pre, post: (post, pre), "reversed_subtraction"),
    "pre twice": (lambda pre, post: (pre, pre), "no_enhancement"),
    "failed injection": (lambda pre, post: (pre, failed_injection(pre, np.random.default_rng(0))), "no_enhancement"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", STUDIES)
def test_a_faulty_study_raises_one_alert_and_is_held_until_released(site, samples, program, tmp_path, name, fault):
    (study,) = read_studies([samples / "dce" / name])
    pair, study_uid, datasets = plan_study(study).used, generate_uid(), []
    for phase, volume in zip(pair, FAULTS[fault][0](*(each.load() for each in pair)), strict=True):
        for frame, pixels in zip(phase.frames, volume.voxels, strict=True):
            datasets.append(dataset := pydicom.dcmread(frame.source.path))
            dataset.StudyInstanceUID, dataset.PixelData = study_uid, pixels.astype("<u2").tobytes()
    scan_and_forward(site, program, write_files(datasets, tmp_path), study_uid)
    result = site.node.finished(study_uid)
    assert (result["verdict"], result["findings"]) == ("flag", [FAULTS[fault][1]])
    (alert,) = eventually(lambda: alerts_about(site, result))
    assert FAULTS[fault][1] in alert and datasets[0].PatientID not in alert
    assert (result["routes"][0]["state"], at_the_ai(site, study_uid)) == ("held", {})
    if name == "nact-06":
        assert qa_node("release", study_uid, "--data", site.node.data) == 0
        wait_until_routed(site, study_uid)
        assert at_the_ai(site, study_uid) == pixels_by_uid(datasets) and alerts_about(site, result) == [alert]


def test_pet_is_flagged_and_its_report_kept_but_not_sent(site, samples, program, capsys):
    node, pacs = site.node, site.pacs
    storescu(program, node.port, samples / "other-anatomy/pet")
    (study,) = read_studies([samples / "other-anatomy/pet"])
    node.finished(study.uid)
    assert qa_node("status", "--data", node.data, "--json") == 0
    (row,) = (row for row in json.loads(capsys.readouterr().out)["studies"] if row["study_uid"] == study.uid)
    assert (row["verdict"], row["findings"], row["instances"], row["delivery"]) == (
        "flag",
        ["wrong_modality"],
        48,
        "kept",
    )
    assert_valid(row["report"], program)
    assert reports_at(pacs, study.uid) == []


def test_a_study_waits_for_its_post_and_prefect_learns_nothing_about_the_patient(site, program, tmp_path):
    node = site.node
    datasets = study_datasets(phases()[:2], "Secretname")
    study_uid = datasets[0].StudyInstanceUID
    storescu(program, node.port, write_files(datasets[:18], tmp_path / "pre"))
    assert node.finished(study_uid, "waiting")["verdict"] is None
    storescu(program, node.port, write_files(datasets[18:], tmp_path / "post"))
    study = node.finished(study_uid)
    assert (study["verdict"], study["report"].name) == ("pass", f"{study['id']}-1.dcm")

    api = f"http://127.0.0.1:{node.ui_port}/api"
    only = {"flow_runs": {"name": {"any_": [study["id"]]}, "state": {"type": {"any_": ["COMPLETED"]}}}}
    (run,) = eventually(lambda: http(f"{api}/flow_runs/filter", only))
    assert run["parameters"] == {"study_id": study["id"]} and "verdict:pass" in run["tags"]
    tasks = {"convert and subtract", "score", "write and queue the report", "store the pictures"}
    optional = {"draw the pictures"}  # if the study was assessed while it waited
    eventually(lambda: {task["name"] for task in http(f"{api}/task_runs/filter", only)} - optional == tasks)
    assert "**pass**" in http(f"{api}/artifacts/verdict-{study['id']}/latest")["data"]
    for path in [node.log, *(node.data / "prefect").glob("*.*")]:
        assert b"Secretname" not in path.read_bytes() and study_uid.encode() not in path.read_bytes()


def test_a_second_node_on_the_folder_is_refused(site, capsys):
    assert qa_node("serve", "--data", site.node.data, "--port", free_port()) == 2
    assert "another node is running" in capsys.readouterr().err
