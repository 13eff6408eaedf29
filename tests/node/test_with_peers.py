"""One real node between Orthanc and DCMTK, with real scans."""

import json
import os
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from qa_node.dce.plan import plan_study
from qa_node.imaging.pixels import load_phase
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.faults import failed_injection
from tests.support.peers import Node, eventually, free_port, http, orthanc
from tests.support.phantoms import phases, qa_node, read_studies
from tests.support.reports import assert_valid

pytestmark = pytest.mark.xdist_group("peers")
STUDIES = ["hff-13", "duke-001", "nact-06"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, program):
    folder, pacs_port = tmp_path_factory.mktemp("site"), free_port()
    node = Node(folder, "--forward", f"ORTHANC@127.0.0.1:{pacs_port}")
    with orthanc(folder, pacs_port, node.port, program) as pacs, node:
        yield node, pacs


def storescu(program, node, folder):
    command = [program("storescu"), "-aec", "QA_NODE", "+sd", "+r", "-R", "127.0.0.1", str(node.port), folder]
    subprocess.run(command, check=True, env=os.environ | {"TCP_NODELAY": "1"})


def reports_at(pacs, study_uid):
    return http(f"{pacs}/tools/find", {"Level": "Instance", "Query": {"StudyInstanceUID": study_uid, "Modality": "SR"}})


def test_echo(site, program):
    assert subprocess.run([program("echoscu"), "-aec", "QA_NODE", "127.0.0.1", str(site[0].port)]).returncode == 0


@pytest.mark.parametrize("name", STUDIES)
def test_orthanc_sends_a_study_and_gets_its_report(site, samples, program, tmp_path, name):
    node, pacs = site
    files = [path for path in (samples / "dce" / name).rglob("*") if path.is_file()]
    (stored,) = {
        (answer["ParentPatient"], answer["ParentStudy"])
        for path in files
        for answer in [http(f"{pacs}/instances", path.read_bytes())]
    }
    http(f"{pacs}/modalities/qa/store", [stored[1]])
    study_uid = pydicom.dcmread(files[0]).StudyInstanceUID
    (report,) = eventually(lambda: reports_at(pacs, study_uid))
    assert (http(f"{pacs}/instances/{report}/patient")["ID"], http(f"{pacs}/instances/{report}/study")["ID"]) == stored
    (tmp_path / "sr").write_bytes(http(f"{pacs}/instances/{report}/file"))
    assert "Verdict: pass (technical QA, not diagnostic)" in assert_valid(tmp_path / "sr", program)
    assert node.finished(study_uid)["instances"] == len(files)

    if name == "nact-06":  # the study again, now with the node's own report in it
        http(f"{pacs}/modalities/qa/store", [stored[1]])
        assert (node.studies()[study_uid]["state"], node.studies()[study_uid]["instances"]) == ("done", len(files))


FAULTS = {
    "swapped": (lambda pre, post: (post, pre), "reversed_subtraction"),
    "pre twice": (lambda pre, post: (pre, pre), "no_enhancement"),
    "failed injection": (lambda pre, post: (pre, failed_injection(pre, np.random.default_rng(0))), "no_enhancement"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", STUDIES)
def test_storescu_sends_real_headers_with_faulty_pixels(site, samples, program, tmp_path, name, fault):
    (study,) = read_studies([samples / "dce" / name])
    pair, study_uid, datasets = plan_study(study).used, generate_uid(), []
    for phase, volume in zip(pair, FAULTS[fault][0](*map(load_phase, pair)), strict=True):
        for frame, pixels in zip(phase.frames, volume.voxels, strict=True):
            datasets.append(dataset := pydicom.dcmread(frame.source.path))
            dataset.StudyInstanceUID, dataset.PixelData = study_uid, pixels.astype("<u2").tobytes()
    storescu(program, site[0], write_files(datasets, tmp_path))
    result = site[0].finished(study_uid)
    assert (result["verdict"], result["findings"]) == ("flag", [FAULTS[fault][1]])


def test_pet_is_flagged_and_its_report_kept_but_not_sent(site, samples, program, capsys):
    node, pacs = site
    storescu(program, node, samples / "other-anatomy/pet")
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
    node, _ = site
    datasets = study_datasets(phases()[:2], "Secretname")
    study_uid = datasets[0].StudyInstanceUID
    storescu(program, node, write_files(datasets[:18], tmp_path / "pre"))
    assert node.finished(study_uid, "waiting")["verdict"] is None
    storescu(program, node, write_files(datasets[18:], tmp_path / "post"))
    study = node.finished(study_uid)
    assert (study["verdict"], study["version"]) == ("pass", 1)

    api = f"http://127.0.0.1:{node.ui_port}/api"
    only = {"flow_runs": {"name": {"any_": [study["id"]]}, "state": {"type": {"any_": ["COMPLETED"]}}}}
    (run,) = eventually(lambda: http(f"{api}/flow_runs/filter", only))
    assert run["parameters"] == {"study_id": study["id"]}
    tasks = {"plan phases", "convert and subtract", "score", "report", "deliver"}
    eventually(lambda: {task["name"] for task in http(f"{api}/task_runs/filter", only)} == tasks)
    assert "**pass**" in http(f"{api}/artifacts/verdict-{study['id']}/latest")["data"]
    for path in [node.log, *(node.data / "prefect").glob("*.*")]:
        assert b"Secretname" not in path.read_bytes() and study_uid.encode() not in path.read_bytes()


def test_a_second_node_on_the_folder_is_refused(site, capsys):
    assert qa_node("serve", "--data", site[0].data, "--port", free_port()) == 2
    assert "another node is running" in capsys.readouterr().err
