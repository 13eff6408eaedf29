"""What reaches the AI, and what is held."""

import json
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom.dsutils import encode

from qa_node.simulate.dicom import series_datasets, study_attributes
from tests.support.peers import Pacs, free_port
from tests.support.phantoms import phases, qa_node
from tests.support.studies import SLICES, changed, damage, faulty_study, small_study

DAY = 86400


def uids(datasets):
    return [dataset.SOPInstanceUID for dataset in datasets]


def routed(ai):
    """The UID of each C-STORE, so that an object that came twice is there twice."""
    return [each[0] for each in ai.stored]


def t2_series(name="A", **attributes):
    t2 = {"SeriesDescription": "t2 tse", "ScanningSequence": "SE", "RepetitionTime": "4000", "EchoTime": "80"}
    return series_datasets(phases()[:1], 20, **study_attributes(name) | t2 | attributes)


def capture(name="A"):
    return t2_series(name, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OT")[:1]


def test_a_good_study_goes_on_byte_for_byte_and_a_faulty_one_waits_for_its_release(bench, images, ai, capsys):
    node, faulty = bench(route=[str(ai)], retention_days=0), faulty_study()
    node.send(images + faulty)
    node.drain()
    assert ai.stored == [
        (each.SOPInstanceUID, uid.ExplicitVRLittleEndian, encode(each, False, True)) for each in images
    ]
    node.wait(29 * DAY)
    assert [study.has_images for study in node.worklist.studies()] == [False, True]

    release = ["release", faulty[0].StudyInstanceUID, "--data", node.folder.root, "--by", "Dr Lee", "--reason", "seen"]
    for _ in range(2):
        assert qa_node(*release) == 0
        node.assess()
        node.deliver()
        assert routed(ai) == uids(images + faulty)
    capsys.readouterr()
    assert qa_node("status", "--json", "--data", node.folder.root) == 0
    study = json.loads(capsys.readouterr().out)["studies"][1]
    assert (study["verdict"], study["routes"][0]["state"]) == ("flag", "sent")
    assert (study["releases"][0]["by"], study["releases"][0]["reason"]) == ("Dr Lee", "seen")


def test_each_route_has_its_own_rules(bench, ai, tmp_path):
    (tmp_path / "thin.toml").write_text("[requirements]\nmax_slice_thickness_mm = 3")
    tolerate = ["reversed_subtraction"]
    with Pacs() as plain, Pacs() as strict:
        node = bench(
            route=[
                {"to": str(ai), "tolerate": tolerate, "series": "dynamic"},
                str(plain),
                {"to": str(strict), "tolerate": tolerate, "profile": str(tmp_path / "thin.toml"), "name": "strict"},
            ]
        )
        node.send(faulty_study() + t2_series("F"))
        reasons = {route.route: route.reason for route in node.work().routes}
    assert (routed(ai), plain.stored, strict.stored) == (uids(faulty_study()), [], [])
    assert (reasons[str(plain)], reasons["strict"]) == ("it has reversed_subtraction", "it has protocol_violation")


@pytest.mark.parametrize(
    ("profile", "reason"),
    [
        ("[limits.snr]\ntypical = 3000\nminor = 2000\nmajor = 1000", "it has low_snr"),
        ("[parameters]\nblank_slice_share = 100", "it has blank_slices"),
    ],
)
def test_a_route_measures_a_study_again_with_its_own_limits_or_parameters(bench, images, ai, tmp_path, profile, reason):
    (tmp_path / "strict.toml").write_text(profile)
    node = bench(route=[{"to": str(ai), "profile": str(tmp_path / "strict.toml")}])
    node.send(images)
    study = node.work()
    assert (study.verdict, study.routes[0].reason, ai.stored) == ("pass", reason, [])


def test_a_study_that_was_not_assessed_goes_only_if_released(bench, images, ai):
    node = bench(route=[{"to": str(ai), "tolerate": ["no_dce"], "series": "dynamic"}])
    node.send(images[:SLICES])
    assert (node.work(1800).verdict, ai.stored) == ("not_assessed", [])
    node.worklist.release(node.study.id, by="me")
    node.drain()
    assert routed(ai) == uids(images[:SLICES])


def test_conflicting_identities_are_never_routed(bench, images, ai):
    node = bench(route=[{"to": str(ai), "tolerate": ["conflicting_identity"]}])
    node.send(images + changed(t2_series(), PatientID="OTHER"))
    assert (node.work().state, node.study.routes[0].state, ai.stored) == ("held", "held", [])
    assert qa_node("release", node.study.id, "--data", node.folder.root) == 2


def test_routing_resumes_after_an_outage_and_retention_waits_for_it(bench, images, ai):
    settings = {"route": [str(ai)], "retention_days": 0, "hold_days": 0}
    node, ai.capacity = bench(**settings), 10
    node.send(images)
    assert (node.work().routes[0].reason, node.failing()) == ("status A700, out of resources", {"routes"})
    node.wait(99 * DAY)
    assert bench(retention_days=0).work().has_images  # not even without the route
    node, ai.capacity = bench(**settings), 99
    assert (node.work().routes[0].state, routed(ai), node.failing()) == ("sent", uids(images), set())
    assert not node.work().has_images


def test_a_route_that_is_down_does_not_stop_another(bench, images, ai):
    node = bench(route=[f"DOWN@127.0.0.1:{free_port()}", str(ai)])
    node.send(images)
    assert {route.state for route in node.work().routes} == {"pending", "sent"} and routed(ai) == uids(images)


def test_late_images_are_assessed_before_they_follow(bench, images, ai):
    node, late = bench(route=[str(ai)]), t2_series()
    node.send(images)
    node.drain()
    node.send(late[:9])
    node.drain(59)
    assert routed(ai) == uids(images)
    node.drain(1)
    assert routed(ai) == uids(images + late[:9])
    node.send(changed(late[9:], PatientID="OTHER"))
    node.drain()
    assert routed(ai) == uids(images + late[:9])


def test_what_the_destination_sends_back_causes_no_loop(bench, images, ai, pacs):
    node = bench(route=[str(ai)], forward=str(pacs))
    node.send(images)
    node.drain()
    node.send(changed(images, PatientName="ANONYMOUS") + t2_series(), title="AI")
    node.send(changed(capture(), new_uids=True), title="PACS")
    node.drain()
    node.send(small_study("under new UIDs"), title="AI")
    node.drain()
    assert routed(ai) == uids(images)
    assert [report.PatientName for report in pacs.received.values()] == ["PHANTOM^A", "PHANTOM^under new UIDs"]


def test_a_damaged_image_is_not_routed_until_it_has_come_again(bench, images, ai):
    node = bench(route=[str(ai)])
    node.send(images)
    node.wait(60)
    node.assess()
    damage(node.spool, 0.52)
    node.deliver()
    assert (node.work().state, len(ai.stored)) == ("failed", SLICES)
    node.send(images)
    node.drain()
    assert sorted(routed(ai)) == sorted(uids(images))


def test_other_objects_are_left_out_for_a_destination_that_takes_only_mr(bench, images):
    with Pacs(classes=[uid.MRImageStorage]) as ai:
        node = bench(route=[str(ai)])
        node.send(capture())
        node.send(images)
        (route,) = node.work().routes
    assert (route.state, routed(ai)) == ("sent", uids(images)) and "refused 1" in route.reason


@pytest.mark.parametrize("converter", [["dcmcjpeg"], ["dcmconv", "+tb"], ["dcmconv", "+td"]], ids=str)
def test_an_image_keeps_its_syntax_or_else_its_pixels(bench, images, ai, program, tmp_path, converter):
    images[0].save_as(tmp_path / "in.dcm", enforce_file_format=True)
    subprocess.run([program(converter[0]), *converter[1:], tmp_path / "in.dcm", tmp_path / "out.dcm"], check=True)
    image = pydicom.dcmread(tmp_path / "out.dcm")
    with Pacs(syntaxes=[uid.ImplicitVRLittleEndian]) as old:
        node = bench(route=[str(ai), str(old)])
        node.send([image])
        node.worklist.release(node.work(1800).id, by="me")
        node.drain()
    assert ai.stored[0][1] == image.file_meta.TransferSyntaxUID != old.stored[0][1]
    for destination in (ai, old):
        assert np.array_equal(destination.received[image.SOPInstanceUID].pixel_array, images[0].pixel_array)


def test_a_large_object_arrives_whole(bench, images, ai):
    node, image = bench(route=[str(ai)]), images[0]
    image.PixelData = np.random.default_rng(0).bytes(9_000_000)
    node.send([image])
    node.worklist.release(node.work(1800).id, by="me")
    node.drain()
    assert ai.stored[0][2] == encode(image, False, True)
