"""A release, a `tolerate` and a resumed transfer cover exactly what they name."""

import json

import numpy as np
import pytest
from pydicom.uid import JPEGBaseline8Bit, MRImageStorage
from pynetdicom import AE

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.pipeline import study as pipeline
from tests.node.runs import (
    capture,
    good_run,
    routed,
    run,
    run_with_motion,
    run_without_contrast,
    series,
    t2_series,
    uids,
)
from tests.support.phantoms import phases, qa_node
from tests.support.studies import SLICES, changed, damage, faulty_study, small_study


def fail_assessments(node, monkeypatch):
    """Lets the queued study fail three times."""
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "load_scans", lambda planned: 1 / 0)
        for _ in range(3):
            node.drain()


def test_a_tolerated_fault_hides_no_other(bench, ai):
    node, pre, rng = bench(route=[{"to": str(ai), "tolerate": ["low_snr"]}]), phases()[0], np.random.default_rng(0)
    noise = rng.normal(0, 0.4 * np.percentile(pre.voxels, 98), (2, 2, *pre.voxels.shape))
    node.send(run(0, *(pre.with_voxels(np.hypot(pre.voxels + real, imaginary)) for real, imaginary in noise)))
    assert "low_snr" in node.work().findings
    assert (node.study.routes[0].state, ai.stored) == ("held", [])


@pytest.mark.parametrize("side", ["left", pytest.param("right", marks=pytest.mark.slow)])
def test_a_release_does_not_cover_a_repeated_run(bench, ai, hook, side):
    url, alerts = hook
    node, first, repeat = bench(route=[str(ai)], notify=[url]), run_with_motion(0, "left"), run_with_motion(1, side)
    node.send(first)
    assert set(node.work().findings) == {"misregistration"}
    node.worklist.release(node.study.id, by="me")
    node.drain()
    node.send(t2_series())
    node.drain()
    assert (routed(ai), len(alerts)) == (uids(first + t2_series()), 1)
    node.send(repeat)
    assert (node.work().routes[0].state, routed(ai)) == ("held", uids(first + t2_series()))
    assert len(alerts) == 2 and f"Side: {side}" in alerts[1]["message"]


def test_a_study_without_a_verdict_cannot_be_released(bench, ai, capsys):
    node = bench(route=[str(ai)])
    node.send(faulty_study())
    assert qa_node("release", node.study.id, "--data", node.folder.root) == 2
    assert "no verdict yet" in capsys.readouterr().err
    assert (node.work().releases, ai.stored) == ([], [])


def test_a_release_names_the_faults_that_were_seen(bench, ai, capsys):
    node = bench(route=[str(ai)])
    node.send(run_with_motion(0, "left"))
    seen = node.work().seen
    node.send(run_without_contrast(1))
    release = ["release", node.work().id, "--data", node.folder.root]
    assert qa_node(*release, "--seen", seen) == 2 and "now has no_enhancement" in capsys.readouterr().err
    assert qa_node(*release, "--seen", node.study.seen) == 0
    assert "Released with no_enhancement" in (said := capsys.readouterr().out) and "it is not running" in said
    assert {fault.code for fault in node.work().releases[0].faults} == {"no_enhancement"}
    assert routed(ai) == uids(run_without_contrast(1))


@pytest.mark.parametrize(("fails_again", "state"), [(True, "sent"), (False, "held")])
def test_a_failed_study_is_released_unless_it_then_shows_a_fault(bench, ai, monkeypatch, fails_again, state):
    node = bench(route=[str(ai)])
    node.send(faulty_study())
    fail_assessments(node, monkeypatch)
    node.worklist.release(node.study.id, by="me")
    fail_assessments(node, monkeypatch) if fails_again else node.drain()
    assert (node.study.routes[0].state, bool(ai.stored)) == (state, fails_again)


def test_a_study_with_damaged_images_cannot_be_released(bench, images, ai):
    node = bench(route=[str(ai)])
    node.send(images)
    damage(node.spool)
    assert node.work().state == "failed"
    with pytest.raises(UsageError, match="send the whole study again"):
        node.worklist.release(node.study.id, by="me")
    assert "release" not in node.study.actions


def test_a_release_ends_with_a_discard(bench, ai):
    node, ai.status = bench(route=[str(ai)]), 0xA700
    node.send(faulty_study())
    node.worklist.release(node.work().id, by="me")
    node.worklist.discard(node.work().id)
    node.drain()
    node.send(faulty_study())
    assert node.work().routes[0].state == "held"


@pytest.mark.parametrize("was_held", [True, False])
def test_a_failed_run_stays_behind_with_its_subtraction(bench, ai, was_held):
    node = bench(route=[str(ai)])
    subtractions = [series(phases()[0], 105 + 10 * each, "t1 dyn SUB", 12 + 30 * each) for each in (0, 1)]
    t2 = t2_series(AcquisitionTime="092000")
    node.send(run_without_contrast(0) + subtractions[0] + t2)
    assert not was_held or node.work().routes[0].state == "held"
    node.send(good_run(1) + subtractions[1])
    (route,) = node.work().routes
    assert sorted(routed(ai)) == sorted(uids(good_run(1) + subtractions[1] + t2))
    assert (route.state, route.reason) == ("sent", "54 objects of a failed run stay behind")


def test_a_held_run_stays_behind_although_the_headers_show_no_repeat(bench, ai):
    node, other = bench(route=[str(ai)]), small_study(count=3, SeriesDescription="vibe dyn", FlipAngle="20")
    node.send(run_without_contrast(0))
    assert node.work().routes[0].state == "held"
    node.send(other)
    assert (node.work().verdict, routed(ai)) == ("pass", uids(other))


@pytest.mark.parametrize("later", ["another sender's object", "one known image", "another series"])
def test_an_aborted_transfer_is_held_until_it_is_resumed(bench, ai, later):
    node, images = bench(route=[str(ai)]), small_study(count=3)
    node.send(images[: 2 * SLICES], abort=True)
    assert node.work(1800).routes[0].state == "held"
    if later == "another sender's object":
        node.send(capture(), title="VIEWER")
    else:
        node.send(images[:1] if later == "one known image" else t2_series())
    assert (node.work(1800).routes[0].state, ai.stored) == ("held", [])
    node.send(images[2 * SLICES :])
    assert node.work().routes[0].state == "sent" and set(routed(ai)) >= set(uids(images))


def test_an_aborted_transfer_may_come_again_in_several_associations(bench, images, ai):
    node = bench(route=[str(ai)])
    node.send(images, abort=True)
    node.send(images[:SLICES])
    assert node.work(1800).routes[0].state == "held"
    node.send(images[SLICES:])
    assert (node.work().routes[0].state, routed(ai)) == ("sent", uids(images))


@pytest.mark.parametrize("cause", ["too large", "full disk", "no study UID"])
def test_a_study_whose_last_phase_was_refused_is_held_until_that_comes(bench, ai, monkeypatch, cause):
    """Nothing in the headers of the first two phases shows that there is a third."""
    node, images = bench(route=[str(ai)], max_instance_mb=1), small_study(count=3)
    harm = {"too large": {"PixelData": bytes(2_000_000)}, "no study UID": {"StudyInstanceUID": ""}}.get(cause, {})
    node.send(images[: 2 * SLICES])
    with monkeypatch.context() as patch:
        patch.setattr(DataFolder, "free_bytes", lambda _: 0 if cause == "full disk" else 10**12)
        assert 0 not in node.send(changed(images[-2:], **harm))
    node.wait(0)
    assert node.work().state == "waiting"
    assert (node.work(1800).verdict, ai.stored) == ("pass", []) and "refused" in node.study.routes[0].reason
    assert "images_refused" in str(node.worklist.result(node.study.id)["notes"])
    node.send(images[2 * SLICES :])
    assert (node.work().routes[0].state, routed(ai)) == ("sent", uids(images))
    assert "images_refused" not in str(node.worklist.result(node.study.id)["notes"])


def test_a_refused_transfer_syntax_holds_only_the_open_studies_of_its_sender(bench, images, ai):
    node, other = bench(route=[str(ai)]), small_study("B")
    node.send(images)
    node.send(other, title="ANOTHER")
    lossy = AE("SCANNER")
    lossy.add_requested_context(MRImageStorage, JPEGBaseline8Bit)
    assert not lossy.associate("127.0.0.1", node.settings.port).is_established
    node.wait_for_senders()
    node.wait(0)
    node.drain(1800)
    assert routed(ai) == uids(other)
    node.worklist.release(images[0].StudyInstanceUID, by="me")
    node.drain()
    assert routed(ai) == uids(other + images)


def test_a_refused_object_that_is_no_mr_image_holds_nothing(bench, images, ai):
    node = bench(route=[str(ai)], max_instance_mb=1)
    node.send(images)
    assert node.send(changed(capture(), PixelData=bytes(2_000_000))) == {0xC000}
    assert (node.work().routes[0].state, routed(ai)) == ("sent", uids(images))


def test_a_run_that_lacks_slices_of_a_later_phase_is_held_unless_the_route_tolerates_that(bench, ai, pacs):
    node = bench(route=[str(ai), {"to": str(pacs), "tolerate": ["incomplete_run"]}])
    images = small_study(count=3)
    node.send(images[:-5])
    assert (node.work(1800).verdict, ai.stored, routed(pacs)) == ("pass", [], uids(images[:-5]))
    assert [fault.code for fault in node.study.faults] == ["incomplete_run"]
    node.send(images[-5:])
    node.drain()
    assert routed(ai) == uids(images)


def test_one_patient_id_with_two_names_is_not_routed(bench, images, ai):
    node = bench(route=[str(ai)])
    node.send(images[:SLICES] + changed(images[SLICES:], PatientName="OTHER^WOMAN", PatientBirthDate="19550505"))
    assert (node.work().findings, ai.stored) == (["conflicting_identity"], [])


def test_a_late_phase_that_is_marked_secondary_waits_for_a_release(bench, ai):
    node, images = bench(route=[str(ai)]), small_study(count=3)
    node.send(images[: 2 * SLICES])
    node.drain()
    node.send(changed(images[2 * SLICES :], ImageType=["ORIGINAL", "SECONDARY", "M"]))
    node.send(capture())
    (route,) = node.work().routes
    assert (route.state, len(ai.stored)) == ("held", 2 * SLICES) and "SECONDARY" in route.reason
    node.worklist.release(node.study.id, by="me")
    (route,) = node.work().routes
    assert (route.state, routed(ai)) == ("sent", uids(images)) and "1 late objects stay behind" in route.reason


def test_a_pending_study_is_held_once_its_fault_is_no_longer_tolerated(bench, images, ai):
    node, ai.status = bench(route=[{"to": str(ai), "tolerate": ["reversed_subtraction"]}]), 0xA700
    node.send(images + faulty_study())
    node.drain()
    node, ai.status = bench(route=[str(ai)]), 0
    node.deliver()
    node.drain()
    assert [study.routes[0].state for study in node.worklist.studies()] == ["sent", "held"]
    assert routed(ai) == uids(images)


def test_a_pending_study_is_judged_again_if_the_profiles_file_is_edited(bench, images, ai, tmp_path):
    profile, ai.status = tmp_path / "site.toml", 0xA700
    profile.write_text("[requirements]\nmax_slice_thickness_mm = 9")
    node = bench(route=[str(ai)], profile=str(profile))
    node.send(images)
    node.drain()
    assert bench(route=[str(ai)], profile=str(profile)).study.routes[0].state == "pending"
    profile.write_text("[requirements]\nmax_slice_thickness_mm = 3")
    node, ai.status = bench(route=[str(ai)], profile=str(profile)), 0
    node.deliver()
    assert (node.work().routes[0].reason, routed(ai)) == ("it has protocol_violation", [])


def test_a_study_that_is_judged_again_does_not_wait_for_its_images_again(bench, images, ai):
    node, ai.status = bench(route=[str(ai)], shadow=True), 0xA700
    node.send(images, abort=True)
    node.worklist.complete(node.study.id)
    assert node.work().routes[0].state == "pending"
    study = bench(route=[str(ai)]).work()
    assert (study.state, study.routes[0].reason) == ("done", "its sender aborted, so it may be incomplete")


def test_shadow_mode_routes_every_study_alerts_nobody_and_records_what_it_would_hold(
    bench, ai, hook, capsys, monkeypatch
):
    url, alerts = hook
    node = bench(route=[str(ai)], notify=[url], shadow=True)
    conflict = small_study("C", 1) + changed(t2_series("C"), PatientID="OTHER")
    studies = [small_study("good"), faulty_study(), conflict, run_without_contrast(0) + good_run(1)]
    for study in studies:
        node.send(study)
        node.drain()
    node.send(small_study("failing"))
    fail_assessments(node, monkeypatch)
    assert (set(routed(ai)), alerts) == ({uid for each in [*studies, small_study("failing")] for uid in uids(each)}, [])
    assert qa_node("status", "--data", node.folder.root, "--json") == 0
    status = json.loads(capsys.readouterr().out)
    assert status["shadow"] and [study["routes"][0]["would_hold"] for study in status["studies"]] == [
        None,
        "it has reversed_subtraction",
        "it has conflicting identities",
        "36 objects belong to a failed run",
        "it has no verdict",
    ]
    assert qa_node("status", "--data", node.folder.root) == 0
    assert "would have held 4 of 5 studies" in capsys.readouterr().out


def test_after_shadow_mode_what_is_still_unsent_is_held_and_the_record_stays(bench, ai):
    node, ai.capacity = bench(route=[str(ai)], shadow=True), 2 * SLICES
    for name in ("sent", "unsent"):
        node.send(faulty_study(name))
        node.drain()
    node, ai.capacity = bench(route=[str(ai)]), 999
    node.send(t2_series("sent"))
    node.deliver()
    node.drain()
    assert routed(ai) == uids(faulty_study("sent"))
    routes = {(study.routes[0].state, study.routes[0].would_hold) for study in node.worklist.studies()}
    assert routes == {("held", "it has reversed_subtraction")}
