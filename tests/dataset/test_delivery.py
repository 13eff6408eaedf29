"""What reaches a training set or another site: nothing rejected, gone or misnamed, and no reviewer's note."""

import csv
import shutil

import pytest

import qa_node as api
from qa_node.imaging.volume_files import read_volume, write_nifti
from qa_node.review.decision_log import stored_decisions
from qa_node.simulate.dicom import study_datasets, write_files
from tests.release.conftest import unpack  # noqa: F401 (a fixture)
from tests.support.phantoms import check, codes, export, out_of, page_data, phases, write_case


@pytest.mark.slow
def test_the_filter_leaves_out_what_reviewers_reject_or_dispute(tmp_path):
    seeds = {"rejected": 0, "copy of rejected": 0, "disputed": 1, "half": 2, "kept": 3, "kept copy": 3}
    cases = [write_case(tmp_path / "in" / name, *phases(seed, 2)) for name, seed in seeds.items()]
    results = api.check(tmp_path / "in", tmp_path / "out")
    assert api.filter_dataset(cases, results) == cases

    ids = {case.name: study.id for case in cases for study in results.studies if study.source == str(case)}
    rows = "{rejected},reject,,A\n{disputed},accept,,A\n{disputed},reject,,B\n{half},reject,left,A".format(**ids)
    (table := tmp_path / "out/decisions.csv").write_text(f"id,decision,applies_to,reviewer\n{rows}")
    assert api.filter_dataset(cases, results) == cases[4:]
    assert api.filter_dataset(cases, results, ignore_decisions=True) == cases
    assert api.filter_dataset(cases[:1], api.check(cases[0], decisions=table)) == []  # no folder stays on disk


def test_the_filter_applies_decisions_of_release_0_1_0_and_leaves_the_folder_unchanged(unpack):  # noqa: F811
    root = unpack("volumes", "results")
    before = {path: path.read_bytes() for path in root.glob("results/*.*")}
    items = [root / f"scans/volumes/{name}/Post_1.nii" for name in ("rejected", "undecided")]
    results = api.Results.load(root / "results")
    assert api.filter_dataset(items, results, ignore_decisions=True) == items
    assert api.filter_dataset(items, results) == items[1:]
    assert {path: path.read_bytes() for path in root.glob("results/*.*")} == before


@pytest.mark.parametrize("form", ["numbered", "called delayed", "subtraction alone"])
def test_a_later_phase_is_written_under_its_own_number(tmp_path, monkeypatch, form):
    monkeypatch.setattr("qa_node.dataset.odelia.crop_grids", lambda scan: {})  # crops take long to compress
    (pre, _, post), names = phases(0, 3), ["Post_2", "Pre", "Sub_2"]
    if form == "numbered":
        write_nifti(pre, tmp_path / "in/Pre.nii")
        write_nifti(post, tmp_path / "in/Post_2.nii")
    elif form == "called delayed":
        datasets = study_datasets([pre, post], "A")
        for dataset in datasets:
            is_pre = dataset.SeriesInstanceUID == datasets[0].SeriesInstanceUID
            dataset.SeriesDescription = "T1 fs pre" if is_pre else "T1 fs post delayed"
        write_files(datasets, tmp_path / "in")
    else:
        write_nifti(pre.with_voxels(post.voxels - pre.voxels), tmp_path / "in/Sub_2.nii")
        names = ["Sub_2"]
    (entry,) = api.convert(tmp_path / "in", tmp_path / "set")
    written = tmp_path / "set" / entry["folders"][0]
    assert sorted(path.name.removesuffix(".nii.gz") for path in written.iterdir()) == names
    if "Pre" in names:
        assert (read_volume(written / "Post_2.nii.gz").voxels == post.voxels).all()
        (again,) = check(written)
        assert (again["verdict"], again["fingerprint"]) == (entry["verdict"], entry["fingerprint"])
        assert "late_first_post" in codes(again, "notes")


def test_the_manifest_lists_no_study_that_is_gone(tmp_path):
    for seed, name in enumerate(("gone", "here")):
        write_case(tmp_path / "in" / name, *phases(seed, 2))
    check(tmp_path / "in")
    shutil.rmtree(tmp_path / "in/gone")
    assert export(tmp_path / "in") == [{"here": "pass"}, {"gone": "unreadable"}]


def test_the_manifest_of_results_of_release_0_1_0_is_verified(unpack):  # noqa: F811
    root = unpack("volumes", "results")  # without the DICOM studies
    write_case(root / "scans/volumes/undecided", *phases(5, 2))
    exported = api.export(root / "results", root / "set")
    assert [row["source"] for row in exported.kept] == [str(root / "scans/volumes/accepted")]
    reasons = {row["reason"] for row in exported.excluded}
    assert reasons == {"rejected", "unreadable or gone", "changed since its check"}


def test_the_shared_page_has_no_notes_and_its_decisions_come_back_unharmed(tmp_path):
    case = write_case(tmp_path / "in", *phases(0, 2))
    (study,), out = check(case), out_of(case)
    rows = f"{study['id']},accept,Mrs Quixote moved,2025-01-01T00:00Z\n{study['id']},reject,,2025-01-02T00:00Z"
    (table := tmp_path / "decisions.csv").write_text(f"id,decision,note,decided_at\n{rows}")
    check(case, "--decisions", table)
    assert page_data(out)["decisions"][0]["note"] == "Mrs Quixote moved"
    assert not (out / "report.html").stat().st_mode & 0o077
    assert b"Quixote" not in (out / "share/report.html").read_bytes()

    stored, shared = stored_decisions(out), page_data(out / "share")["decisions"]
    assert [(each["decision"], each["note"]) for each in shared] == [("accept", "[withheld]"), ("reject", "")]
    with (out / "decisions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([shared[0].keys(), *(each.values() for each in shared)])
    assert stored_decisions(out) == stored
