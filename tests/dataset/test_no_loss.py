"""`export` and `convert` delete or replace only what they wrote, and can make again or a reviewer has rejected."""

import errno
import json
import os
import shutil
from unittest.mock import Mock

import pytest

from tests.support.phantoms import rows_of


@pytest.mark.parametrize("through_a_link", [False, True])
def test_an_output_that_holds_the_input_is_refused(project, through_a_link):
    project.export()
    project.scans = project.out
    if through_a_link:
        (project.root / "linked").mkdir()
        (project.root / "linked/cases").symlink_to(project.out / "data")
        project.scans = project.root / "linked"
    project.check()
    project.refuses("holds the input")


def test_convert_refuses_to_write_into_its_input(project):
    project.export()
    before = project.files()
    assert project.run("convert", project.out / "data", "--out", project.out) == 2
    assert "holds the input" in project.printed and project.files() == before


@pytest.mark.parametrize("then", ["check", "--reviewed-only"])
def test_only_copies_stay_and_are_named(project, then):
    project.export()
    only_copies = project.images_of("a")
    project.remove("a")
    if then == "check":
        project.check()
    assert project.export(*([] if then == "check" else [then])) == 0
    assert len(only_copies) == 12 and only_copies.items() <= project.files().items()
    assert all(f"keep: {path} (" in project.printed for path in only_copies)
    assert not any(row["source"].endswith("a") for row in rows_of(project.out / "manifest.csv"))


def test_an_only_copy_is_listed_again_when_it_is_wanted_again(project):
    project.export()
    before = project.files("*.gz")
    project.remove("a")
    assert project.export("--reviewed-only") == project.export() == 0
    assert project.reasons() == {"a": "pass", "b": "pass"} and project.files("*.gz") == before


@pytest.mark.parametrize("touched", [False, True])
def test_what_can_be_made_again_is_deleted_and_each_deletion_is_printed(project, touched):
    project.export()
    images = project.files("*.gz")
    if touched:
        project.write("a", 0)
    assert project.export("--reviewed-only") == 0 and not project.files("*.gz")
    assert all(f"delete: {path} (not reviewed)" in project.printed for path in images)


def test_a_rejection_deletes_an_only_copy_but_not_the_other_breast(project):
    project.export()
    before = project.images_of("a")
    project.decide("a", "reject", "left")
    project.decide("b", "reject")
    shutil.rmtree(project.scans)
    assert project.export() == 0 and project.reasons() == {"a": "right breast only", "b": "rejected"}
    assert project.files("*.gz") == {
        path if "_right" in path else f"set_aside/1/{path}": content
        for path, content in before.items()
        if "_left" not in path
    }


def test_the_images_of_a_source_that_has_changed_are_set_aside(project):
    project.export()
    before = project.images_of("a")
    project.write("a", 7)
    project.check()
    assert project.export() == 0
    now = project.files()
    assert all(now[f"set_aside/1/{path}"] == content != now[path] for path, content in before.items())


def test_a_study_that_has_moved_is_not_kept_twice(project):
    project.export()
    (project.scans / "a").rename(project.scans / "moved")
    project.check()
    assert project.export() == 0 and len(project.files("*.gz")) == 24 and len(project.images_of("moved")) == 12


@pytest.mark.parametrize("name", ["cases.csv", "manifest.csv", "metadata/annotation.csv"])
def test_a_users_table_is_not_overwritten(project, name):
    (project.out / name).parent.mkdir(parents=True)
    (project.out / name).write_text("case,Lesion\na,2\n")
    project.refuses("no record of writing it")
    project.refuses("holds the input", "--labels", project.out / name)
    assert not (project.out / ".lock").exists()


def test_a_table_that_the_user_has_filled_in_is_kept_or_refused(project):
    project.export()
    table = project.out / "metadata/annotation.csv"
    table.write_text(edited := table.read_text().replace('""', '"2"'))
    assert project.export() == 0 and table.read_text() == edited
    project.decide("a", "reject")
    project.refuses("annotation.csv is in the way")


def test_labels_do_not_leave_the_tables_silently(project):
    (labels := project.root / "labels.csv").write_text("case,Lesion_Left\na,2\n")
    for flags, says_so in ((["--labels", labels], False), ([], True), ([], False)):
        assert project.export(*flags, layout="manifest") == 0
        assert ("no longer have the labels" in project.printed) == says_so


def test_labels_whose_table_is_gone_are_set_aside(project):
    (labels := project.root / "labels.csv").write_text("case,Lesion_Left\na,2\n")
    project.export("--labels", labels)
    annotation = project.files()["metadata/annotation.csv"]
    labels.unlink()
    assert project.export() == 0 and project.files()["set_aside/1/metadata/annotation.csv"] == annotation


def test_a_users_mask_in_a_case_outlasts_the_case(project):
    project.export()
    own = {f"data/{project.studies['a']['id']}/{name}.nii.gz": name.encode() for name in ("Mask", "My_mask")}
    for path, content in own.items():
        (project.out / path).write_bytes(content)
    project.write("a", 0)
    assert project.export() == 0 and own.items() <= project.files().items()
    project.decide("a", "reject")
    assert project.export() == 0 and project.images_of("a") == own
    assert all(f"keep: {path}" in project.printed for path in own)


def test_a_corrected_label_of_nnunet_is_kept_or_refused(project):
    project.export("--test-percent", 0, layout="nnunet")
    label = project.out / f"labelsTr/{project.studies['a']['id']}.nii.gz"
    label.write_bytes(b"corrected")
    assert project.export(layout="nnunet") == 0 and label.read_bytes() == b"corrected"
    project.decide("a", "reject")
    project.refuses("has been changed since", layout="nnunet")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "Mask_tumor"], "no study has the mask Mask_tumor; choose one of Mask"),
        (["--target", "tumour"], "no study has the mask"),
        (["--channels", "Pre", "Post_7"], "lacks Post_7"),
        (["--shift"], "must not mix"),
    ],
)
def test_a_mistaken_flag_leaves_an_nnunet_set_as_it_is(project, flags, message):
    project.export(layout="nnunet")
    project.refuses(message, *flags, layout="nnunet")


def test_an_nnunet_set_that_holds_an_only_copy_is_refused(project):
    project.export(layout="nnunet")
    project.remove("a")
    project.check()
    project.refuses("only copy", layout="nnunet")


def test_a_changed_nnunet_set_asks_for_a_new_preprocessing(project):
    for _ in range(2):
        assert project.export(layout="nnunet") == 0 and "nnUNet_preprocessed" not in project.printed
    project.decide("a", "reject")
    assert project.export(layout="nnunet") == 0 and "delete the folder set in nnUNet_preprocessed" in project.printed


def test_the_folder_that_is_sent_takes_no_data_set(project):
    for name in ("share", "share/set"):
        project.out = project.results / name
        project.refuses("meant to be sent", layout="manifest")


@pytest.mark.parametrize("linked", ["case", "file", "table"])
def test_nothing_behind_a_symbolic_link_is_changed(project, linked):
    project.export()
    case = project.out / "data" / project.studies["a"]["id"]
    link = {"case": case, "file": case / "Pre.nii.gz", "table": project.out / "metadata"}[linked]
    link.symlink_to(target := link.rename(project.root / "elsewhere"))
    before = {path: path.read_bytes() for path in (target, *target.glob("*")) if path.is_file()}
    project.decide("a", "reject")
    project.refuses(f"{link} is a symbolic link")
    assert before and all(path.read_bytes() == content for path, content in before.items())


def test_a_record_cannot_name_a_file_outside_the_data_set(project):
    project.export()
    record = json.loads((project.out / "conversion.json").read_text())
    record["files"]["../scans/a/Pre.nii"] = record["files"]["cases.csv"]
    (project.out / "conversion.json").write_text(json.dumps(record))
    project.refuses("damaged")


def test_a_dry_run_prints_the_plan_and_changes_nothing(project):
    assert project.export("--dry-run") == 0 and project.printed.count(".nii.gz") == 24
    assert project.run("convert", project.scans, "--out", project.out, "--dry-run") == 0
    assert project.printed.count(".nii.gz") == 24
    assert not project.out.exists() and not (project.results / "key.csv").exists()
    project.export()
    before = project.files()
    (table := project.root / "d.csv").write_text(f"id,decision\n{project.studies['a']['id']},reject")
    assert project.export("--dry-run", "--decisions", table) == 0 and project.files() == before
    planned = [line for line in project.printed.splitlines() if line.startswith("delete: ")]
    assert project.export() == 0 and project.reasons()["a"] == "pass"
    project.export("--decisions", table)
    assert len(planned) == 12 and planned == [line for line in project.printed.splitlines() if "delete: d" in line]


def test_a_study_that_is_up_to_date_is_not_read_again(project, monkeypatch):
    project.export()
    monkeypatch.delattr("qa_node.pipeline.study.score_scans")
    assert project.export() == 0 and project.reasons() == {"a": "pass", "b": "pass"}


@pytest.mark.parametrize("nth", [2, 12, 34, 38, 53])
def test_the_next_run_finishes_one_that_crashed(project, crashing, nth):
    project.export()
    before = project.images_of("a")
    project.write("a", 7)
    project.check()
    project.decide("b", "reject")
    assert crashing(project.export, project.out, nth) == 130
    assert set(before.values()) <= set(project.files().values())
    assert project.export() == 0
    after = project.files()
    assert set(before.values()) <= set(after.values())
    project.out = project.root / "fresh"
    project.export()
    assert {path: content for path, content in after.items() if "set_aside" not in path} == project.files()


def test_files_of_a_killed_run_are_cleared_and_a_users_are_not(project):
    (staging := project.out / "unfinished.partial").mkdir(parents=True)
    for name in (f"staged-{32 * 'a'}.nii.gz", "mine.txt"):
        (staging / name).write_text("")
    assert project.export() == 0 and [path.name for path in staging.iterdir()] == ["mine.txt"]


def test_a_set_of_release_0_2_0_keeps_what_was_edited_and_sets_aside_what_differs(project):
    project.export(layout="nnunet")
    path = project.out / "conversion.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3, "files": {}}))
    image = next(project.out.glob("images*/*"))
    image.write_bytes(b"as another version wrote it")
    recorded = path.stat().st_mtime
    os.utime(image, (recorded + 60, recorded + 60))
    project.refuses("has been changed since", layout="nnunet")
    os.utime(image, (recorded - 60, recorded - 60))
    assert project.export(layout="nnunet") == 0
    assert list(project.files("set_aside/*/*/*.gz").values()) == [b"as another version wrote it"]


def test_convert_does_not_change_what_the_tables_of_an_export_list(project):
    project.decide("a", "reject", "left")
    project.export()
    before = project.files()
    assert project.run("convert", project.scans, "--out", project.out) == 2
    assert "is an exported data set" in project.printed and project.files() == before


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), MemoryError()])
def test_a_source_that_cannot_be_read_does_not_count_as_a_second_copy(project, monkeypatch, error):
    project.export(layout="nnunet")
    monkeypatch.setattr("qa_node.runtime.failures.PAUSE_SECONDS", 0)
    monkeypatch.setattr("qa_node.pipeline.study.load_scans", Mock(side_effect=error))
    project.refuses("only copy", layout="nnunet")


def test_other_folds_alone_ask_for_a_new_preprocessing(project):
    for first, second in (("train", "val"), ("val", "train")):
        (split := project.root / "split.csv").write_text(f"case,split\na,{first}\nb,{second}")
        assert project.export("--split", split, layout="nnunet") == 0
    assert "nnUNet_preprocessed" in project.printed


def test_a_column_that_the_user_adds_to_the_key_stays(project):
    project.export(layout="manifest")
    header, first, second = (key := project.results / "key.csv").read_text().splitlines()
    key.write_text(f'{header},"Consent, given on"\n{first},2024-05-06\n{second},')
    assert project.export(layout="manifest") == 0
    assert [row["Consent, given on"] for row in rows_of(key)] == ["2024-05-06", ""]


@pytest.mark.parametrize("out", ["results", "."])
def test_a_data_set_that_holds_its_results_is_not_offered_for_passing_on(project, out):
    project.out = project.root / out
    assert project.export(layout="manifest") == 0
    assert "Do not pass" in project.printed and "leave out what is private" not in project.printed
