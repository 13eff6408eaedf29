"""A fault of the machine or of the code is retried, logged and reported, and is never blamed on a scan."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import qa_node as api
from qa_node.pipeline import study as pipeline
from tests.support.phantoms import check, codes, export, out_of, qa_node


@pytest.fixture
def errors(monkeypatch):
    """Each error that is put into this list is raised by one call of the scoring."""
    waiting, score_scans = [], pipeline.score_scans

    def failing_scoring(*arguments, **options):
        if waiting:
            raise waiting.pop(0)
        return score_scans(*arguments, **options)

    monkeypatch.setattr(pipeline, "score_scans", failing_scoring)
    monkeypatch.setattr("qa_node.runtime.failures.PAUSE_SECONDS", 0)
    return waiting


def test_a_passing_lack_of_memory_changes_no_verdict(folder, errors):
    errors += [MemoryError(), RuntimeError("CUDA out of memory")]
    assert [study["verdict"] for study in check(folder)] == ["pass", "pass", "flag"]


def test_a_lasting_fault_gives_no_finding_and_status_3_and_is_tried_again_next_time(folder, errors, capsys):
    name = "".join(["Doe", "^Jane"])  # the log quotes lines of code, so the name must not stand in one
    errors += [KeyError(name)] * 3
    assert qa_node("check", folder, "--out", out_of(folder)) == 3
    log = capsys.readouterr().err
    assert "KeyError" in log and "in failing_scoring" in log and name not in log
    failed, *others = json.loads((out_of(folder) / "results.json").read_text())["studies"]
    assert (failed["verdict"], codes(failed), codes(failed, "notes")) == ("not_assessed", [], ["processing_failed"])
    assert [study["verdict"] for study in others] == ["pass", "flag"] and not list(out_of(folder).glob("sr/*"))
    assert check(folder)[0]["verdict"] == "pass"


def test_a_bug_in_the_pictures_keeps_the_verdict_and_shows_in_the_status(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("qa_node.pipeline.result.compute_descriptors", lambda scan: 1 / 0)
        with pytest.raises(api.ProcessingError) as raised:
            api.check(folder / "b", out_of(folder))
    assert raised.value.result.studies[0].verdict == "pass"
    assert api.check(folder / "b", out_of(folder)).studies[0].notes == ()


def test_convert_export_and_fit_report_it_too(folder, errors):
    errors += [MemoryError()] * 3
    assert qa_node("convert", folder / "b", "--out", folder.with_name("converted")) == 3
    (entry,) = json.loads((folder.with_name("converted") / "conversion.json").read_text())["studies"]
    assert (codes(entry), entry["folders"]) == ([], [])

    errors += [MemoryError()] * 3
    with pytest.raises(api.ProcessingError) as raised:
        api.fit(folder, folder.with_name("model"), detector="histogram", keep_odd=True)
    assert [study.codes for study in raised.value.result.left_out] == [[], ["reversed_subtraction"]]

    check(folder)
    errors += [MemoryError()] * 6
    assert export(folder, "--layout", "odelia", status=3) == [{}, {"a": "processing", "b": "processing", "c": "flag"}]


def test_an_error_outside_any_study_gives_status_3_and_no_patient_data(folder):
    script = (
        "import sys, qa_node.workflows.check as c, qa_node.cli as cli;"
        "c.Sites = lambda paths, *_: {}[paths[0].name]; cli.main(sys.argv[1:])"
    )
    call = [sys.executable, "-c", script, "check", "Doe_Jane", "--out", out_of(folder)]
    run = subprocess.run(call, capture_output=True, text=True)
    assert run.returncode == 3 and "KeyError" in run.stderr and "Doe_Jane" not in run.stderr


def overwrite_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096] + b"\xff" * (len(content) - 4096))


def garble_records(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE studies SET details = substr(details, 1, 20)")


@pytest.mark.parametrize(
    "damage",
    [lambda path: path.write_bytes(b""), lambda path: path.write_text("text" * 99), overwrite_pages, garble_records],
)
def test_a_damaged_store_is_refused_and_the_results_stay(folder, capsys, damage):
    check(folder / "b")
    out = out_of(folder / "b")
    before = (out / "results.json").read_bytes()
    damage(out / "audit.sqlite")
    for call in (["check", folder / "b", "--out", out], ["export", out, "--out", folder.with_name("set")]):
        assert qa_node(*call) == 2
        assert "audit.sqlite is damaged" in capsys.readouterr().err
    assert (out / "results.json").read_bytes() == before
