"""A rerun does only what changed; and what `export` keeps."""

import os
import shutil

import pytest

from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.workflows.check_study import check_study
from tests.support.phantoms import check, decide, export, out_of, page_data, phases, qa_node, write_case


@pytest.fixture
def assessed(monkeypatch):
    """The names of the studies that get assessed. A "stop" among them interrupts the next one."""
    names = []

    def spy(study_ref, **options):
        if "stop" in names and len(names) > 1:
            raise KeyboardInterrupt
        names.append(study_ref.source[-1])
        return check_study(study_ref, **options)

    monkeypatch.setattr("qa_node.workflows.check_run.check_study", spy)
    return names


def test_an_interrupted_run_goes_on(folder, assessed):
    assessed.append("stop")
    assert qa_node("check", folder, "--out", out_of(folder)) == 130
    assessed.clear()
    studies = check(folder)
    assert assessed == ["b", "c"]
    shutil.rmtree(out_of(folder))
    assert check(folder) == studies


def test_only_changes_are_assessed_again(folder, assessed, tmp_path):
    def again(*flags):
        assessed.clear()
        return [study["verdict"] for study in check(folder, *flags)], "".join(assessed)

    assert again() == (["pass", "pass", "flag"], "abc")
    assert again() == (["pass", "pass", "flag"], "")
    before = {path: path.stat() for path in (folder / "a").iterdir()}
    write_files(study_datasets(phases(0, 2)[::-1], "A"), folder / "a")
    for path, status in before.items():  # as `cp -p` would leave them
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert again() == (["flag", "pass", "flag"], "a")
    shutil.rmtree(folder / "c")
    shutil.rmtree(out_of(folder) / "sr")
    assert again() == (["flag", "pass"], "a")
    (tmp_path / "s.toml").write_text("[[rules]]\npre = {series_number = 6}\npost = {series_number = 5}")
    assert again("--config", tmp_path / "s.toml") == (["pass", "pass"], "ab")


@pytest.mark.usefixtures("one_process")
def test_export_follows_decisions_then_verdicts_and_keeps_one_duplicate(folder):
    shutil.copytree(folder / "b", folder / "d")
    check(folder)
    assert export(folder) == [{"a": "pass", "b": "pass"}, {"c": "flag", "d": "duplicate"}]
    assert export(folder, "--decisions", decide(folder, a="reject", c="accept", d="accept")) == [
        {"c": "accepted", "d": "accepted"},
        {"a": "rejected", "b": "duplicate"},
    ]
    assert export(folder, "--decisions", decide(folder, d="reject"), "--reviewed-only")[0] == {"c": "accepted"}
    assert export(folder) == [{"c": "accepted"}, {"a": "rejected", "b": "copy", "d": "rejected"}]


def test_a_decision_survives_a_rerun_but_not_other_images(folder, capsys):
    check(folder, "--decisions", decide(folder, b="accept", c="accept"))
    write_case(folder / "c", *phases(3, 2)[::-1])
    check(folder)
    assert "need a new one: 1" in capsys.readouterr().out and len(page_data(out_of(folder))["decisions"]) == 2
    assert export(folder) == [{"a": "pass", "b": "accepted"}, {"c": "changed"}]


@pytest.mark.usefixtures("one_process")
def test_a_rejection_follows_volume_files_that_move(folder, capsys):
    study, table = check(folder)[0], folder.with_name("reviewed.csv")
    table.write_text(f"id,decision,fingerprint\n{study['id']},reject,{study['fingerprint']}")
    moved = folder.rename(folder.with_name("moved"))
    check(moved)
    assert export(moved)[0] == {"a": "pass", "b": "pass"}
    assert export(moved, "--decisions", table) == [{"b": "pass"}, {"a": "rejected", "c": "flag"}]
    flags = ["--detector", "histogram", "--keep-odd", "--decisions", table]
    assert qa_node("fit", moved, "--out", folder.with_name("model"), *flags) == 0
    assert "as rejected: 1" in capsys.readouterr().out
    assert export(moved, "--decisions", decide(moved, a="accept"))[0] == {"a": "accepted", "b": "pass"}


@pytest.mark.slow
def test_an_edited_export_beats_the_original_for_good(folder):
    study = check(folder)[0]["id"]
    for path, word in ((out_of(folder) / "decisions.csv", "accept"), (folder.with_name("edited.csv"), "reject")):
        path.write_text(f"id,decision,decided_at\n{study},{word},2020-01-01T00:00:00.000Z")
    assert export(folder, "--decisions", path)[1]["a"] == export(folder)[1]["a"] == "rejected"
