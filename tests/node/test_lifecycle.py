"""A study from its first instance to its purge, on a controlled clock."""

import copy
import io

import pydicom
import pytest

from qa_node.node.job import Job
from qa_node.node.outbox import deliver_due
from qa_node.pipeline.scoring import Model
from qa_node.simulate.dicom import study_datasets
from tests.support.peers import Pacs, associate
from tests.support.phantoms import phases, qa_node
from tests.support.reports import assert_valid

DAY = 86400


@pytest.fixture
def images():
    """Three phases of 18 slices."""
    return study_datasets(phases(), "A")


@pytest.fixture
def pacs():
    with Pacs() as server:
        yield server


def test_every_instance_resets_the_clock(bench, images):
    node = bench()
    for start in range(0, 36, 6):
        node.send(images[start : start + 6])
        assert node.work(59)["state"] == "receiving"
    assert node.work(1)["verdict"] == "pass"


def test_a_study_stays_open_while_its_association_does(bench, images):
    node = bench()
    association = associate(node.settings.port)
    association.send_c_store(images[0])
    assert node.work(9999)["state"] == "receiving"
    association.release()


def test_a_study_without_its_pair_waits_half_an_hour_unless_completed(bench, images):
    node = bench()
    node.send(images[:18])
    assert [node.work(seconds)["state"] for seconds in (60, 1739, 1)] == ["waiting", "waiting", "done"]
    assert node.study["findings"] == ["no_dce"]
    node.send(images[18:19])
    assert qa_node("complete", "--data", node.folder.root, images[0].StudyInstanceUID) == 0
    assert node.work(0)["state"] == "done"


def test_late_instances_give_a_new_report_only_if_the_result_changes(bench, images, pacs, program):
    node = bench(forward=str(pacs))
    node.send(images[:30])
    assert node.work()["findings"] == ["missing_slices"]
    node.send(images[30:36])
    assert (node.work()["verdict"], node.study["version"]) == ("pass", 2)
    first, second = pacs.received.values()
    cited = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert cited.ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert_valid(node.folder.report(node.study["id"], 2), program)
    node.send(images[36:])
    assert (node.work()["state"], node.study["instances"], len(pacs.received)) == ("done", 54, 2)


def test_instances_that_arrive_during_an_assessment_stop_its_report(bench, images):
    node = bench()
    node.send(images[:30])
    node.wait(60)
    job = Job(node.ledger.claim(), node.settings, node.ledger, Model())
    node.send(images[30:])
    for step in (job.plan_phases, job.subtract, job.score, job.report):
        step()
    assert list(node.folder.reports.iterdir()) == []
    assert (node.work()["verdict"], node.study["version"]) == ("pass", 1)


def test_a_resend_and_the_nodes_own_documents_change_nothing(bench, images, pacs, program):
    node = bench(forward=str(pacs), secondary_capture=True)
    node.send(images)
    before, size = node.work(), node.folder.spool(node.study["id"]).stat().st_size
    report, capture = (pydicom.dcmread(path(before["id"], 1)) for path in (node.folder.report, node.folder.capture))
    assert set(pacs.received) == {report.SOPInstanceUID, capture.SOPInstanceUID}
    assert_valid(capture.filename, program, "SCImage")
    assert capture.PatientID == "PHANTOM-A" and "pass" in capture.SeriesDescription and capture.pixel_array.any()
    assert node.send(images) | node.send([report]) | node.send([capture]) == {0}
    assert node.study == before and node.folder.spool(before["id"]).stat().st_size == size


@pytest.mark.parametrize("change", [{"PatientID": "OTHER"}, {"PixelData": bytes(88 * 84 * 2)}])
def test_two_identities_hold_a_study_until_it_is_discarded(bench, images, pacs, change):
    node, altered = bench(forward=str(pacs), forward_scope="all"), copy.deepcopy(images[20])
    altered.update(change)
    node.send([*images, altered])
    assert (node.work()["state"], node.study["findings"], pacs.received) == ("held", ["conflicting_identity"], {})
    assert qa_node("discard", "--data", node.folder.root, node.study["id"]) == 0
    assert (node.work()["state"], node.study["instances"]) == ("discarded", 0)
    node.send(images)
    assert (node.work()["verdict"], len(pacs.received)) == ("pass", 1)


def test_reports_wait_in_the_outbox_with_back_off_and_keep_their_images(bench, images, pacs):
    node = bench(forward=str(pacs), retention_days=0)
    pacs.status = 0xA700
    node.send(images)
    assert (node.work()["delivery"], node.study["delivery_error"]) == ("pending", "status A700")
    node.wait(2)
    deliver_due(node.settings, node.ledger)
    pacs.status = 0
    for seconds, delivery in ((3, "pending"), (1, "sent")):
        node.wait(seconds)
        assert node.folder.spool(node.study["id"]).exists()
        deliver_due(node.settings, node.ledger)
        assert node.study["delivery"] == delivery
    node.wait(0)
    assert not node.folder.spool(node.study["id"]).exists() and node.folder.report(node.study["id"], 1).exists()


def test_no_report_comes_from_the_remnant_of_a_purged_study(bench, images):
    node = bench(retention_days=7)
    node.send(images[:30])
    node.work()
    node.wait(7 * DAY - 1)
    assert list(node.folder.spools.iterdir())
    node.wait(1)
    assert not list(node.folder.spools.iterdir())
    node.send(images[30:])
    assert node.work(DAY)["version"] == 1 and "purged" in node.study["reason"]
    node.send(images)
    assert (node.work()["version"], node.study["verdict"], node.study["reason"]) == (2, "pass", None)


@pytest.mark.parametrize("revive", ["retry", "resend"])
def test_a_study_that_hangs_fails_after_three_attempts_and_can_start_afresh(bench, images, revive):
    node = bench()
    node.send(images)
    node.wait(60)
    for _ in range(3):
        assert node.ledger.claim()
        node.wait(901)
    assert (node.study["state"], node.worker.killed) == ("failed", 3)
    assert node.study["reason"] == "it took longer than study_timeout_seconds (900) (attempt 3 of 3)"
    node.send(images[:1]) if revive == "resend" else qa_node("retry", "--data", node.folder.root)
    assert node.work()["verdict"] == "pass"


def test_a_worker_that_needs_too_much_memory_is_restarted(bench, images):
    node = bench(worker_memory_gb=2)
    node.send(images)
    node.wait(60)
    node.ledger.claim()
    node.worker.memory = 2.1e9
    node.wait(0)
    assert (node.worker.killed, node.study["state"]) == (1, "queued") and "worker_memory_gb" in node.study["reason"]


def test_the_spool_restores_a_lost_ledger_and_drops_a_torn_record(bench, images):
    node = bench()
    node.send(images)
    with node.folder.spool(node.study["id"]).open("r+b") as spool:
        spool.truncate(spool.seek(0, io.SEEK_END) - 100)
    node.ledger.close()
    node.folder.ledger.unlink()
    again = bench()
    assert again.study["instances"] == 53
    again.send(images[-1:])
    assert again.work()["verdict"] == "pass"


@pytest.mark.parametrize(
    ("scope", "part", "sent"), [("breast-mr", "KNEE", 0), ("all", "KNEE", 1), ("breast-mr", "", 1)]
)
def test_which_reports_are_forwarded(bench, pacs, scope, part, sent):
    node = bench(forward=str(pacs), forward_scope=scope)
    node.send(study_datasets(phases()[:2], "A", BodyPartExamined=part))
    node.work()
    assert len(pacs.received) == sent
