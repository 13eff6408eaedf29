"""What may be shared identifies nobody, and all the rest is private."""

import os
import shutil
import signal
import stat
import subprocess
import sys

import pytest

import qa_node as api
from qa_node.imaging.volume_files import write_nifti
from qa_node.runtime.identifiers import current_id, opaque_id, short_hash
from qa_node.runtime.site_key import VARIABLE
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import check, decide, export, out_of, page_data, phases, qa_node, write_case

IDENTITY = {"PatientName": "Quixote^Dulcinea", "PatientID": "4815162", "PatientBirthDate": "19610203"}


def shared_bytes(out):
    return b"".join(path.name.encode() + path.read_bytes() for path in (out / "share").rglob("*") if path.is_file())


def test_an_id_cannot_be_computed_from_a_guessed_path(tmp_path):
    case = write_case(tmp_path / "4815162", *phases(0, 2))
    (study,) = check(case)
    assert short_hash(str(case.resolve()))[1:].encode() not in shared_bytes(out_of(case))
    assert study["id"] == current_id(short_hash(str(case.resolve()))) == current_id(study["id"])
    assert api.check(case, id_key="the key of another site").studies[0].id != study["id"]
    assert api.check(case).studies[0].id == study["id"]


def test_the_key_is_made_once_and_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE)
    ids = []
    for user in ("first", "second", "first"):
        monkeypatch.setattr("platformdirs.user_config_path", lambda name, user=user, **_: tmp_path / user / name)
        ids.append(opaque_id("1.2.3"))
    key = tmp_path / "first/qa-node/id-key"
    assert ids[0] == ids[2] != ids[1] and stat.S_IMODE(key.stat().st_mode) == 0o600
    monkeypatch.setenv(VARIABLE, key.read_text().strip())
    assert opaque_id("1.2.3") == ids[0]


@pytest.mark.slow
def test_results_keep_their_ids_and_decisions_under_another_key(folder, monkeypatch):
    before = [study["id"] for study in check(folder, "--decisions", decide(folder, a="reject", b="accept"))]
    monkeypatch.setenv(VARIABLE, "the key of a colleague")
    assert export(folder, "--layout", "odelia") == [{"b": "accepted"}, {"a": "rejected", "c": "flag"}]
    assert [study["id"] for study in check(folder)] == before
    assert api.filter_dataset([folder / "b", folder / "c"], api.Results.load(out_of(folder))) == [folder / "b"]


def test_only_the_owner_can_read_what_names_a_patient(tmp_path):
    folder = write_files(study_datasets(phases(0, 2), "A", AccessionNumber="ACC9988", **IDENTITY), tmp_path / "in")
    (study,), out = check(folder), out_of(folder)
    files = [path for path in out.rglob("*") if path.is_file() and path.stat().st_size]
    readable = {path.relative_to(out).as_posix() for path in files if path.stat().st_mode & 0o077}
    pages = ["report.html", f"pictures/{study['id']}.jpg"]
    assert readable <= {*pages, *(f"share/{name}" for name in pages)}
    assert (out / "share" / pages[1]).read_bytes() == (out / pages[1]).read_bytes()
    expected = page_data(out)
    for series in expected["studies"][0]["series"]:
        series["description"] = ""
    assert page_data(out / "share") == expected
    stored = (out / "audit.sqlite").read_bytes() + shared_bytes(out)
    assert [word for word in (b"Quixote", b"Dulcinea", b"4815162", b"19610203", b"ACC9988") if word in stored] == []


@pytest.mark.usefixtures("one_process")
def test_patients_folders_of_volume_files_get_pseudonyms_on_the_page(tmp_path):
    for seed, place in enumerate(("Quixote_Dulcinea/2023", "Quixote_Dulcinea/2024", "Panza_Teresa/2024")):
        write_case(tmp_path / "in" / place, *phases(seed, 2))
    for seed in (3, 4):
        write_files(study_datasets(phases(seed, 2), str(seed), PatientID=f"P{seed}"), tmp_path / f"in/Toledo/{seed}")
    sites = {study["site"] for study in check(tmp_path / "in", "--site-level", 1)}
    assert sites == {"Quixote_Dulcinea", "Panza_Teresa", "Toledo"}
    out = out_of(tmp_path / "in")
    assert b"Quixote" not in shared_bytes(out) and b"Panza" not in shared_bytes(out)
    assert [site["site"].split()[0] for site in page_data(out)["sites"]] == ["site", "site", "Toledo"]


def test_a_study_that_left_the_input_leaves_the_results(folder):
    gone, out = check(folder)[0], out_of(folder)
    (out / "sr/notes.txt").write_text("the user's own")
    shutil.rmtree(folder / "a")
    check(folder)
    assert [path.name for path in out.rglob("*") if gone["id"] in path.name] == [] and (out / "sr/notes.txt").exists()
    stored = (out / "audit.sqlite").read_bytes()
    assert gone["study_uid"].encode() not in stored and gone["id"].encode() not in stored


@pytest.mark.slow
def test_a_killed_fit_leaves_no_crops_behind(folder, tmp_path):
    script = (
        "import os, sys, qa_node.workflows.training_set as t; from qa_node.imaging.discover import studies_in;"
        "from qa_node.settings import Settings; from pathlib import Path\n"
        "with t.prepare_training_set(studies_in([Path(sys.argv[1])]), Settings(), t.Need.CROP) as crops:\n"
        "    assert crops.inputs(*crops.kept)[1].crop.shape == (32, 256, 256); os.kill(os.getpid(), 9)"
    )
    (scratch := tmp_path / "scratch").mkdir()
    run = subprocess.run([sys.executable, "-c", script, folder / "b"], env=os.environ | {"TMPDIR": str(scratch)})
    assert run.returncode == -signal.SIGKILL and [path for path in scratch.rglob("*") if path.is_file()] == []


def test_a_key_that_could_be_guessed_is_refused(folder, monkeypatch):
    monkeypatch.setenv(VARIABLE, "short")
    assert qa_node("check", folder, "--out", out_of(folder)) == 2


@pytest.mark.usefixtures("one_process")
def test_no_layout_of_volume_files_puts_a_file_name_on_the_page(tmp_path):
    pre, post, later = phases(0, 3)
    layouts = {
        "a/Quixote_pre.nii": pre,
        "a/Quixote_post_2.nii": post,
        "a/Quixote_post_3.nii": later.cropped((slice(0, 4), slice(0, None), slice(0, None))),
        "b/pre/Quixote.nii": pre,
        "b/post/Quixote.nii": post,
        "c/Quixote_pre.nii": pre,
        "d/Quixote_post_1.nii": post,
        "d/Quixote_post_1.nii.gz": post,
        "e/Quixote_mask.nii": pre,
        "f/Quixote one.nii": pre,
        "f/Quixote two.nii": post,
        "g/Quixote 0s.nii": post,
        "g/Quixote 90s.nii": pre,
    }
    for name, volume in layouts.items():
        write_nifti(volume, tmp_path / "in" / name)
    (tmp_path / "in/Quixote_Dulcinea.nii").write_text("cut off")
    assert len(check(tmp_path / "in")) >= 7
    assert b"quixote" not in shared_bytes(out_of(tmp_path / "in")).lower()
