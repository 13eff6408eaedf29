"""`convert` and `export` deliver exactly what was checked, and destroy nothing when they fail."""

import errno
import json
import shutil

import pytest

from qa_node.imaging.volume_files import read_volume, write_nifti
from qa_node.pipeline.study import score_scans
from qa_node.runtime.locks import locked_folder
from qa_node.simulate.dicom import study_datasets, write_files
from tests.dataset.conftest import flag_if_darker
from tests.support.phantoms import check, decide, export, out_of, phases, qa_node, rows_of, write_case

IMAGES = ("--layout", "odelia")


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    """Measuring the phantoms, and compressing crops of the true size, would take most of these tests' time."""
    monkeypatch.setattr("qa_node.pipeline.study.score_scans", flag_if_darker)
    monkeypatch.setattr("qa_node.runtime.parallel.process_count", lambda items: 1)
    monkeypatch.setattr("qa_node.dataset.odelia.crop_grids", lambda scan: dict.fromkeys(scan.sides, scan.pre.grid))


def images(out):
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*.nii.gz")}


def assert_holds_its_manifest(out):
    listed = [name for row in rows_of(out / "manifest.csv") for name in row["folders"].split()]
    assert sorted(listed) == sorted(path.relative_to(out).as_posix() for path in out.glob("data*/*"))


def fail_from(monkeypatch, number, error):
    """Makes the saving of each NIfTI file fail, from this one on."""
    saved = []

    def failing(volume, path):
        saved.append(path)
        if len(saved) >= number:
            raise error
        write_nifti(volume, path)

    monkeypatch.setattr("qa_node.dataset.images.write_nifti", failing)


def test_export_writes_the_checked_images_and_no_changed_ones(folder):
    first = check(folder)[0]["id"]
    write_case(folder / "b", *phases(1, 2)[::-1])
    assert export(folder) == export(folder, *IMAGES) == [{"a": "pass"}, {"b": "changed", "c": "flag"}]
    (written,) = folder.with_name("set").glob("data/*")
    assert written.name == first
    assert (read_volume(written / "Sub_1.nii.gz").voxels == phases()[1].voxels - phases()[0].voxels).all()


def test_files_that_were_only_copied_again_are_still_exported(folder):
    check(folder)
    write_case(folder / "b", *phases(1, 2))
    assert export(folder)[0] == {"a": "pass", "b": "pass"}


def test_an_export_that_is_interrupted_while_it_makes_images_changes_nothing(folder, monkeypatch):
    out = folder.with_name("set")
    check(folder)
    with monkeypatch.context() as patch:
        fail_from(patch, 11, KeyboardInterrupt)  # the first study has nine files
        assert qa_node("export", out_of(folder), "--out", out, *IMAGES) == 130
    assert [path.name for path in out.iterdir()] == [".lock"]
    assert export(folder, *IMAGES, "--decisions", decide(folder, a="reject"))[0] == {"b": "pass"}
    assert_holds_its_manifest(out)
    assert len(images(out)) == 9


def test_a_phase_that_the_study_no_longer_has_is_set_aside(folder):
    out = folder.with_name("set")
    write_nifti(phases(1, 3)[2], folder / "b/Post_2.nii")
    assert qa_node("convert", folder / "b", "--out", out) == 0 and len(list(out.rglob("Post_2.nii.gz"))) == 3
    (folder / "b/Post_2.nii").unlink()
    assert qa_node("convert", folder / "b", "--out", out) == 0 and not list(out.glob("data*/*/Post_2.nii.gz"))
    assert len(list(out.glob("set_aside/1/data*/*/Post_2.nii.gz"))) == 3


def test_a_later_phase_is_never_filled_up_with_other_voxels(folder):
    out, later = folder.with_name("set"), phases(1, 3)[2]
    write_nifti(later.cropped((slice(2, None), slice(0, None), slice(0, None))), folder / "b/Post_2.nii")
    write_nifti(later, folder / "b/Post_4.nii")
    assert qa_node("convert", folder / "b", "--out", out) == 0
    (entry,) = json.loads((out / "conversion.json").read_text())["studies"]
    assert entry["omitted"] == ["Post_2"]
    assert sorted(path.name for path in out.glob("data/*/Post*")) == ["Post_1.nii.gz", "Post_4.nii.gz"]


def test_only_the_breast_that_was_not_rejected_is_written(folder):
    out, study = folder.with_name("set"), check(folder)[1]["id"]
    export(folder, *IMAGES)
    (table := folder.with_name("d.csv")).write_text(f"id,decision,applies_to\n{study},reject,right")
    export(folder, *IMAGES, "--decisions", table)
    row = rows_of(out / "manifest.csv")[1]
    assert (row["breasts"], row["folders"]) == ("left", f"data_unilateral/{study}_left")
    assert_holds_its_manifest(out)


@pytest.mark.parametrize("command", ["convert", "export"])
def test_a_full_disk_fails_the_command_and_spares_the_earlier_files(folder, monkeypatch, capsys, command):
    out = folder.with_name("set")
    check(folder)
    call = ["convert", folder] if command == "convert" else ["export", out_of(folder), *IMAGES]
    assert qa_node(*call, "--out", out) == 0
    before, listed = images(out), (out / "conversion.json").read_bytes()
    fail_from(monkeypatch, 3, OSError(errno.ENOSPC, "No space left on device"))
    assert qa_node(*call, "--out", out, "--tissue-map") == 2
    assert "No space left" in capsys.readouterr().err
    assert images(out) == before and (out / "conversion.json").read_bytes() == listed


def test_exported_images_stay_when_their_source_has_gone_or_is_damaged(folder):
    check(folder)
    export(folder, *IMAGES)
    before = images(folder.with_name("set"))
    shutil.rmtree(folder / "a")
    (folder / "b/Pre.nii").write_bytes(b"cut off")
    assert export(folder, *IMAGES)[0] == {"a": "pass", "b": "pass"}
    (folder.with_name("set") / "conversion.json").unlink()
    export(folder, *IMAGES, status=2)
    assert images(folder.with_name("set")) == before


def test_another_copy_stands_in_for_one_that_is_gone(folder, monkeypatch):
    monkeypatch.setattr("qa_node.pipeline.study.score_scans", score_scans)  # only measured studies are compared
    shutil.copytree(folder / "b", folder / "d")
    check(folder)
    assert export(folder)[1]["d"] == "duplicate"
    shutil.rmtree(folder / "b")
    assert export(folder) == export(folder, *IMAGES) == [{"a": "pass", "d": "pass"}, {"b": "unreadable", "c": "flag"}]


def test_export_deletes_nothing_that_is_not_its_own(folder, capsys):
    out = folder.with_name("set")
    check(folder)
    assert qa_node("convert", write_case(folder.with_name("other"), *phases(3, 2)), "--out", out) == 0
    before = images(out)
    for flags, message in ((IMAGES, "not from these results"), ((), "holds images")):
        assert qa_node("export", out_of(folder), "--out", out, *flags) == 2
        assert message in capsys.readouterr().err and images(out) == before


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "subtraction": "signed", "studies": [{"id": "x"}]}'])
def test_a_damaged_record_is_refused_and_left_as_it_is(folder, capsys, content):
    record = folder.with_name("set") / "conversion.json"
    record.parent.mkdir()
    record.write_text(content)
    assert qa_node("convert", folder, "--out", record.parent) == 2
    assert "conversion.json is damaged" in capsys.readouterr().err and record.read_text() == content


@pytest.mark.parametrize("command", ["check", "convert", "export", "fit"])
def test_a_second_command_on_one_folder_is_refused(folder, capsys, command):
    if command == "export":
        check(folder)
    flags = ["--detector", "histogram"] if command == "fit" else []
    with locked_folder(folder.with_name("busy")) as out:
        assert qa_node(command, out_of(folder) if command == "export" else folder, "--out", out, *flags) == 2
    assert "another qa-node command is using" in capsys.readouterr().err


def test_a_patients_visits_share_a_pseudonym_in_the_manifest(tmp_path):
    for name, seed, patient in (("a", 0, "1234567"), ("b", 1, "1234567"), ("c", 2, "7654321")):
        write_files(study_datasets(phases(seed, 2), name, PatientID=patient), tmp_path / "in" / name)
    check(tmp_path / "in")
    export(tmp_path / "in")
    first, second, third = (row["patient"] for row in rows_of(tmp_path / "set/manifest.csv"))
    assert first == second != third and "1234567" not in first
