"""Faults of the machine: lost and damaged files, a full disk, a wrong clock, errors and hangs."""

import errno
import re
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qa_node.errors import UsageError
from qa_node.node import spooled_study, transport
from qa_node.pipeline import study as pipeline
from qa_node.runtime import spool
from tests.support.phantoms import qa_node
from tests.support.studies import SLICES, changed, damage, small_study

DAY = 86400
HARMS = {"deleted": lambda path: path.unlink(), "damaged": damage, "emptied": lambda path: path.write_bytes(b"")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("harm", HARMS)
def test_a_resend_restores_a_spool(bench, images, pacs, harm):
    node = bench(forward=str(pacs))
    node.send(images[:SLICES])
    assert node.work().state == "waiting"
    HARMS[harm](node.spool)
    assert node.send(images) == {0}
    assert (node.work().verdict, len(pacs.received)) == ("pass", 1)


@pytest.mark.parametrize("harm", HARMS)
def test_a_study_that_has_lost_objects_fails_visibly_and_gets_no_report(bench, images, pacs, harm):
    node = bench(forward=str(pacs))
    node.send(images[:SLICES])
    HARMS[harm](node.spool)
    node.send(images[SLICES:])
    assert (node.work().state, node.study.report, node.failing()) == ("failed", None, {"assessment"})
    assert "send the whole study again" in node.study.reason


def test_a_spool_that_is_emptied_during_the_assessment_gives_no_report(bench, images, pacs, monkeypatch):
    node, real = bench(forward=str(pacs)), pipeline.load_scans
    monkeypatch.setattr(pipeline, "load_scans", lambda planned: node.spool.write_bytes(b"") or real(planned))
    node.send(images)
    node.drain()
    assert (node.work().state, pacs.received) == ("failed", {})


@settings(max_examples=60)
@given(st.lists(st.binary(max_size=60), min_size=1, max_size=5), st.floats(0, 0.999))
def test_one_changed_byte_costs_a_spool_exactly_one_record(tmp_path_factory, data_sets, share):
    path, records = tmp_path_factory.mktemp("spool") / "a.spool", []
    for number, data_set in enumerate(data_sets):
        content = transport.Incoming(path.parent, 1000)
        content.write(data_set)
        records.append(spool.append(path, spool.Label("1.2", str(number), "QAS1", "c"), b"header", content))
    damage(path, share)
    hit = next(record for record in records if record.end > int(path.stat().st_size * share))
    assert list(filter(None, spool.scan(path))) == [record for record in records if record != hit]
    for record in records:
        assert spool.verified_record(path, record.offset, record.label.sop_uid, "c") == (
            None if record == hit else record
        )


def test_a_half_written_object_is_skipped_after_a_crash(bench, images):
    node = bench()
    node.send(images[:-1])
    with node.spool.open("ab") as file:
        file.write(node.spool.read_bytes()[:1000])
    node = bench()
    node.send(images[-1:])
    assert node.work().verdict == "pass"


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_report_is_written_anew_and_does_not_stop_the_others(bench, pacs, harm):
    node = bench(forward=str(pacs))
    for name in "AB":
        node.send(small_study(name))
    node.wait(60)
    node.assess()
    HARMS[harm](node.worklist.studies()[0].report)
    node.deliver()
    assert (len(pacs.received), node.failing()) == (1, {"outbox"})
    node.drain()
    assert {report.PatientID for report in pacs.received.values()} == {"PHANTOM-A", "PHANTOM-B"}
    assert qa_node("retry", "--data", node.folder.root) == 0 and not node.failing()


def test_after_a_lost_ledger_nothing_is_destroyed_or_sent_until_someone_says_so(bench, pacs, ai):
    settings = {"forward": str(pacs), "route": [str(ai)], "retention_days": 1}
    node = bench(**settings)
    pulled = small_study("pulled")
    node.ledger.intake.expect_pull(pulled[0].StudyInstanceUID, send_reports=False)
    node.send(pulled)
    node.drain()
    node.send(small_study("B"))
    damage(node.folder.spool(node.worklist.studies()[1].id), 0.001)
    before = contents(node.folder.spools) | contents(node.folder.reports)
    node.stop()
    node.folder.ledger.unlink()
    assert qa_node("status", "--data", node.folder.root) == 2

    node = bench(**settings)
    node.drain()
    node.wait(2 * DAY)
    assert before.items() <= (contents(node.folder.spools) | contents(node.folder.reports)).items()
    assert (pacs.received, ai.received) == ({}, {})
    studies = {study.state: study for study in node.worklist.studies()}
    assert (studies["done"].verdict, studies["failed"].instances) == ("pass", 35)
    assert "qa-node retry" in studies["done"].reason and "damaged" in studies["failed"].reason
    node.worklist.retry(studies["done"].id)
    node.drain()
    assert (len(pacs.received), len(ai.received)) == (1, 36)


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_ledger_is_refused_with_a_way_out(bench, images, start):
    node = bench()
    node.send(images)
    node.stop()
    content = node.folder.ledger.read_bytes()
    node.folder.ledger.write_bytes(content[:start] + b"\xff" * (len(content) - start))
    with pytest.raises(UsageError, match=r"is damaged.*move it away"):
        bench()
    node.folder.ledger.rename(node.folder.root / "aside")
    assert bench().study.instances == 36


def test_retention_frees_space_although_the_ledger_cannot_be_written(bench, images):
    node = bench(retention_days=1)
    node.send(images)
    node.drain()
    node.ledger.run("PRAGMA query_only = ON")
    with pytest.raises(sqlite3.OperationalError):
        node.wait(DAY)
    assert not node.spool.exists()
    node.ledger.run("PRAGMA query_only = OFF")
    node.wait(0)
    assert node.ledger.intake.lacks_purged_objects(node.study.id)


@pytest.mark.parametrize("days", [365, -365])
def test_a_wrong_system_clock_neither_purges_nor_stalls(bench, images, monkeypatch, days):
    node = bench(retention_days=14)
    node.send(images)
    node.drain()
    node.send(small_study("B", 1)[:1])
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + days * DAY)
    node = bench(retention_days=14)
    node.drain()
    assert [(study.state, study.has_images) for study in node.worklist.studies()] == [("done", True), ("waiting", True)]


def test_a_study_keeps_its_age_over_a_restart(bench, images):
    node = bench(retention_days=14)
    node.send(images)
    node.drain()
    node.wait(13 * DAY)
    node = bench(retention_days=14)
    assert [node.work(DAY - 1).has_images, node.work(1).has_images] == [True, False]


def test_only_a_whole_resend_is_assessed_after_retention(bench, images):
    node = bench(retention_days=7)
    node.send(images[:30])
    first = node.work(1800).report
    node.wait(7 * DAY)
    node.send(images[30:])
    assert node.work(DAY).report == first and "purged" in node.study.reason
    node.send(images)
    assert (node.work().verdict, node.study.reason) == ("pass", None)


def test_a_refused_resend_does_not_fail_a_study_whose_images_are_purged(bench, images):
    node = bench(retention_days=0, max_instance_mb=1)
    node.send(images)
    node.drain()
    node.wait(0)
    assert node.send(changed(images[:1], PixelData=bytes(2_000_000))) == {0xC000}
    node.wait(0)
    assert (node.work(1800).state, node.study.verdict) == ("done", "pass")


def test_no_patient_data_outlives_retention(bench, pacs):
    secrets = {"PatientName": "Secretname", "PatientID": "ID7654321", "AccessionNumber": "AC1234567"}
    node = bench(forward=str(pacs), retention_days=1, secondary_capture=True)
    node.send(small_study(**secrets, PatientBirthDate="19610203"))
    assert node.work().accession == "AC1234567"
    node.wait(DAY)
    stored = b"".join(path.read_bytes() for path in node.folder.root.rglob("*") if path.is_file())
    assert [word for word in (*secrets.values(), "19610203") if word.encode() in stored] == []
    assert pydicom.dcmread(node.study.report).StudyInstanceUID == node.study.study_uid


@pytest.mark.parametrize(
    ("error", "times", "state"),
    [(MemoryError, 2, "done"), (KeyError, 3, "failed"), (lambda text: OSError(errno.ENOSPC, text), 5, "done")],
)
def test_an_error_is_retried_and_never_blamed_on_the_scan(bench, images, pacs, monkeypatch, log, error, times, state):
    errors, real = [error(images[0].PatientID) for _ in range(times)], pipeline.load_scans

    def load_scans_or_fail(planned):
        if errors:
            raise errors.pop()
        return real(planned)

    monkeypatch.setattr(pipeline, "load_scans", load_scans_or_fail)
    node = bench(forward=str(pacs))
    node.send(images)
    for _ in range(times + 1):
        node.drain()
    assert (node.study.state, node.study.findings, len(pacs.received)) == (state, [], state == "done")
    assert node.failing() == ({"assessment"} if state == "failed" else set())
    assert "in load_scans_or_fail" in log.text and "PHANTOM-A" not in log.text


@pytest.mark.parametrize("revive", ["retry", "resend"])
def test_a_study_that_hangs_fails_after_three_attempts_and_can_start_afresh(bench, images, revive):
    node = bench()
    node.send(images)
    node.wait(60)
    for _ in range(3):
        assert node.ledger.studies.claim()
        node.wait(901)
    assert (node.study.state, node.worker_process.killed) == ("failed", 3)
    assert node.study.reason == "it took longer than study_timeout_seconds (900) (attempt 3 of 3)"
    node.send(images[:1]) if revive == "resend" else qa_node("retry", "--data", node.folder.root)
    assert node.work().verdict == "pass"


def test_a_worker_that_needs_too_much_memory_is_restarted(bench, images):
    node = bench(worker_memory_gb=2)
    node.send(images[:1])
    node.wait(60)
    node.ledger.studies.claim()
    node.worker_process.memory = 2.1e9
    node.wait(0)
    assert (node.worker_process.killed, node.study.state) == (1, "queued") and "worker_memory_gb" in node.study.reason


def test_a_study_whose_headers_end_the_worker_is_left_alone_while_it_arrives(bench, images, monkeypatch):
    """What a killed worker leaves in the ledger is what it had written when it began to read."""
    node, reads = bench(), []

    def read_and_die(path, record):
        reads.append(path)
        node.ledger.note_worker_ended("the worker ended with status -9")
        raise SystemExit

    monkeypatch.setattr(spooled_study, "_instance", read_and_die)
    node.send(images[:1])
    node.send(small_study("B", 1)[:1])
    for _ in range(4):
        node.wait(10)
        with suppress(SystemExit):
            node.worker.step()
    assert len(reads) == len(set(reads)) == 2


def test_the_ledger_needs_no_sqlite_newer_than_3_26():
    """RHEL 8 has that one. These came later."""
    newer = re.compile(r"\bRETURNING\b|\biif\(|DROP COLUMN|->>|\bunixepoch\(|\bFILTER \(|NULLS (FIRST|LAST)|\) STRICT")
    sources = Path(transport.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if newer.search(path.read_text())] == []
