"""A study from its first object to its report, on a controlled clock."""

import pydicom
import pytest
from pydicom.uid import CTImageStorage, EnhancedSRStorage, MRImageStorage, SecondaryCaptureImageStorage

from qa_node.pipeline import study as pipeline
from tests.node.runs import t2_series
from tests.support.peers import Pacs, associate
from tests.support.phantoms import qa_node
from tests.support.reports import assert_valid
from tests.support.studies import SLICES, changed, damage, faulty_study, small_study


def cited(report):
    return [
        each.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for each in report.get("PredecessorDocumentsSequence", [])
    ]


def test_every_object_restarts_the_idle_time(bench, images):
    node = bench()
    for start in range(0, 36, 12):
        node.send(images[start : start + 12])
        assert node.work(59).state == "receiving"
    assert node.work(1).verdict == "pass"


@pytest.fixture
def loads(monkeypatch):
    """The number of instances of each study whose pixels have been read."""
    counts, real = [], pipeline.load_scans
    monkeypatch.setattr(pipeline, "load_scans", lambda check: counts.append(len(check.study.instances)) or real(check))
    return counts


def test_a_quiet_study_is_assessed_while_it_waits_and_sent_only_when_it_is_complete(bench, images, pacs, ai, loads):
    node = bench(forward=str(pacs), route=[str(ai)], secondary_capture=True)
    node.send(images)
    node.drain(10)
    assert loads == []
    assert (node.work(10).verdict, loads, pacs.received, ai.received) == (None, [36], {}, {})
    assert (node.work(40).verdict, loads, len(pacs.received), len(ai.received)) == ("pass", [36], 2, 36)
    assert node.folder.picture(node.study.id).exists()


@pytest.mark.parametrize("change", ["more images", "an abort", "damage"])
def test_an_early_verdict_is_not_used_after_a_change(bench, images, loads, change):
    node = bench()
    node.send(images)
    node.drain(20)
    if change == "damage":
        damage(node.spool)
    else:
        node.send(images[:1] if change == "an abort" else t2_series(), abort=change == "an abort")
    expected = {"more images": ("done", [36, 54]), "an abort": ("done", [36, 36]), "damage": ("failed", [36])}
    assert (node.work(1800).state, loads) == expected[change]


def test_an_open_association_keeps_a_study_open_unless_it_only_sends_echoes(bench, images):
    node = bench()
    association = associate(node.settings.port)
    association.send_c_store(images[0])
    assert node.work(9999).state == "receiving"
    association.send_c_echo()
    assert node.work(0).state == "done"
    association.release()


def test_a_study_without_its_pair_waits_half_an_hour_unless_completed(bench, images):
    node = bench()
    node.send(images[:SLICES])
    assert [node.work(seconds).state for seconds in (60, 1739, 1)] == ["waiting", "waiting", "done"]
    assert node.study.findings == ["no_dce"]
    node.send(images[18:19])
    assert qa_node("complete", "--data", node.folder.root, images[0].StudyInstanceUID) == 0
    assert node.work(0).state == "done"


def test_a_run_that_is_cut_short_waits_for_the_rest(bench, pacs):
    node, images = bench(forward=str(pacs)), small_study(count=3)
    node.send(images[:41])
    assert (node.work().state, pacs.received) == ("waiting", {})
    node.send(images[41:])
    assert (node.work().verdict, len(pacs.received)) == ("pass", 1)


def test_three_quarters_of_a_real_study_are_no_plain_pass(bench, samples, pacs):
    node, files = bench(forward=str(pacs)), sorted((samples / "dce/nact-06/2").iterdir())
    node.send([pydicom.dcmread(path) for path in files[: len(files) * 3 // 4]])
    assert (node.work().state, pacs.received) == ("waiting", {})
    result = node.worklist.result(node.work(1800).id)
    assert "incomplete_run" in [note["code"] for note in result["notes"]]


def test_an_aborted_transfer_waits_and_is_then_no_plain_pass(bench, images, pacs, ai):
    node = bench(forward=str(pacs), route=[str(ai)])
    node.send(images, abort=True)
    assert (node.work().state, pacs.received) == ("waiting", {})
    assert (node.work(1800).routes[0].state, ai.received) == ("held", {})
    assert "transfer_aborted" in [note["code"] for note in node.worklist.result(node.study.id)["notes"]]
    node.send(images)
    assert (node.work().routes[0].state, len(ai.received), len(pacs.received)) == ("sent", 36, 2)


def test_late_objects_give_a_new_report_only_if_the_result_changes(bench, pacs, program):
    node, images = bench(forward=str(pacs)), small_study(count=3)
    node.send(images[:30])
    assert node.work(1800).findings == ["missing_slices"]
    node.send(images[30:36])
    assert node.work().verdict == "pass"
    first, second = pacs.received.values()
    assert cited(second) == [first.SOPInstanceUID]
    assert_valid(node.study.report, program)
    node.send(images[36:])
    assert (node.work().state, node.study.instances, len(pacs.received)) == ("done", 54, 2)


def test_objects_that_arrive_during_an_assessment_stop_its_report(bench, images, monkeypatch):
    node, real = bench(), pipeline.load_scans
    node.send(images[:30])
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "load_scans", lambda planned: node.send(images[30:]) and real(planned))
        node.drain(1800)
    assert list(node.folder.reports.iterdir()) == []
    assert node.work().verdict == "pass" and node.study.report.name.endswith("-1.dcm")


def test_a_resend_and_the_nodes_own_documents_change_nothing(bench, images, pacs, program):
    node = bench(forward=str(pacs), secondary_capture=True)
    node.send(images)
    before, size = node.work(), node.spool.stat().st_size
    report, capture = map(pydicom.dcmread, node.folder.report_files(before.id, 1, with_capture=True))
    assert set(pacs.received) == {report.SOPInstanceUID, capture.SOPInstanceUID}
    assert_valid(capture.filename, program, "SCImage")
    assert capture.PatientID == "PHANTOM-A" and "pass" in capture.SeriesDescription and capture.pixel_array.any()
    assert node.send(images) | node.send([report]) | node.send([capture]) == {0}
    assert node.study == before and node.spool.stat().st_size == size


@pytest.mark.parametrize("keyword", ["PatientID", "PixelData", "PatientName"])
def test_two_identities_hold_a_study_until_it_is_discarded(bench, images, pacs, keyword):
    node = bench(forward=str(pacs), forward_scope="all")
    value = bytes(len(images[0].PixelData)) if keyword == "PixelData" else "OTHER"
    node.send([*images, *changed(images[20:21], **{keyword: value})])
    assert (node.work().state, node.study.findings, pacs.received) == ("held", ["conflicting_identity"], {})
    assert qa_node("discard", "--data", node.folder.root, node.study.id) == 0
    assert (node.work().state, node.study.instances) == ("discarded", 0)
    node.send(images)
    assert node.work().verdict == "pass"
    assert [cited(report) for report in pacs.received.values()] == [[]]


@pytest.mark.parametrize(
    ("correction", "retention_days"),
    [
        ({"PatientID": "RIGHT"}, 0),
        ({"PatientID": "RIGHT", "new_uids": True}, 0),
        ({"PatientName": "RIGHT"}, None),
        ({"AccessionNumber": "RIGHT"}, None),
    ],
)
def test_a_corrected_study_gets_a_report_under_its_new_identity(bench, images, pacs, correction, retention_days):
    node = bench(forward=str(pacs), retention_days=retention_days)
    node.send(images)
    node.drain()
    node.wait(0)
    node.send(changed(images, **correction))
    node.drain()
    first, second = pacs.received.values()
    assert second.get(next(iter(correction))) == "RIGHT" and cited(second) == [first.SOPInstanceUID]


def test_a_corrected_copy_under_new_uids_holds_the_study(bench, images, pacs):
    node = bench(forward=str(pacs))
    node.send(images + changed(images, new_uids=True, PatientName="RIGHT"))
    assert (node.work().state, pacs.received) == ("held", {})


def test_a_report_waits_with_back_off_and_one_that_is_out_of_date_is_neither_sent_nor_cited(bench, images, pacs):
    node = bench(forward=str(pacs))
    pacs.status = 0xA700
    node.send(images[:30])
    assert (node.work(1800).delivery, node.study.delivery_error) == ("pending", "status A700, out of resources")
    assert node.failing() == {"outbox"}
    node.send(images[30:])
    node.drain()
    node.drain(2)
    pacs.status = 0
    assert [node.work(seconds).delivery for seconds in (3, 1)] == ["pending", "sent"]
    (report,) = pacs.received.values()
    assert "pass" in report.SeriesDescription and cited(report) == [] and not node.failing()


def test_retry_sends_a_report_that_waits_after_a_long_outage(bench, images, pacs):
    node, pacs.status = bench(forward=str(pacs)), 0xA700
    node.send(images)
    for _ in range(9):
        node.drain(300)
    pacs.status = 0
    node.worklist.retry(node.study.id)
    assert (node.work(1).delivery, len(pacs.received)) == ("sent", 1)


def test_a_discarded_studys_report_is_not_sent(bench, pacs, ai):
    node, pacs.status = bench(forward=str(pacs), route=[str(ai)]), 0xA700
    node.send(faulty_study())
    said = node.worklist.discard(node.work().id)
    pacs.status = 0
    assert (node.work().state, pacs.received, node.failing()) == ("discarded", {}, set())
    assert "with its unsent report" in said


def test_a_pacs_without_comprehensive_sr_gets_what_it_accepts(bench, images, program, tmp_path):
    with Pacs(classes=[MRImageStorage]) as pacs:
        node = bench(forward=str(pacs), secondary_capture=True)
        node.send(images)
        assert "does not accept Comprehensive SR" in node.work().delivery_error and node.failing() == {"outbox"}
    with Pacs(classes=[SecondaryCaptureImageStorage]) as pacs:
        node = bench(forward=str(pacs))
        assert "only the Secondary Capture" in node.work().delivery_error and len(pacs.received) == 1
    with Pacs(classes=[EnhancedSRStorage]) as pacs:
        node = bench(forward=str(pacs))
        node.send(changed(images, PatientName="NEW"))
        assert node.work().delivery == "sent" and not node.failing()
    (report,) = pacs.received.values()
    report.save_as(tmp_path / "sr.dcm", enforce_file_format=True)
    assert_valid(tmp_path / "sr.dcm", program, "EnhancedSR")
    assert cited(report) == []


@pytest.mark.parametrize(
    ("scope", "part", "sent"), [("breast-mr", "KNEE", 0), ("all", "KNEE", 1), ("breast-mr", "", 1)]
)
def test_which_reports_are_forwarded(bench, pacs, scope, part, sent):
    node = bench(forward=str(pacs), forward_scope=scope)
    node.send(small_study(BodyPartExamined=part))
    node.drain()
    assert len(pacs.received) == sent


def test_breast_studies_are_assessed_first(bench):
    node = bench()
    kinds = {
        "CT": {"SOPClassUID": CTImageStorage, "Modality": "CT"},
        "knee": {"BodyPartExamined": "KNEE"},
        "unnamed": {"BodyPartExamined": ""},
        "breast": {},
    }
    for name, attributes in kinds.items():
        node.send(small_study(name, 1, **attributes)[:1], title=name)
        node.now += 1
    node.wait(60)
    assert [node.ledger.studies.claim().sender for _ in kinds] == ["breast", "unnamed", "knee", "CT"]


def test_behind_a_pacs_the_site_is_the_scanner(bench):
    node = bench(scanners={"*mr2": {"label": "South"}})
    for station in ("MR1", "MR2"):
        node.send(small_study(station, 1, StationName=station, PatientName="X", ManufacturerModelName="Aera")[:1])
    assert [study.site for study in node.worklist.studies()] == ["Aera MR1", "South"]
