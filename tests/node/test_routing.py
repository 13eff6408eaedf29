"""What reaches the AI, and what is held."""

import copy
import json
import socket
import subprocess
import threading
import time
import zlib
from contextlib import contextmanager, suppress

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate
from pynetdicom import evt
from pynetdicom.dsutils import encode

from tests.node.runs import capture, routed, series, t2_series, uids
from tests.support.peers import Pacs, free_port
from tests.support.phantoms import phases, qa_node
from tests.support.studies import SLICES, changed, damage, faulty_study, small_study

DAY = 86400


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


@pytest.mark.slow
def test_a_copy_that_returns_through_the_pacs_is_held_but_a_corrected_study_is_routed(bench, images, ai):
    node = bench(route=[str(ai)])
    returned = changed(images, new_uids=True, StudyInstanceUID="1.2.3")
    corrected = changed(returned, new_uids=True, StudyInstanceUID="1.2.4", PatientID="RIGHT")
    for study in (images, returned, corrected):
        node.send(study)
        node.drain()
    assert routed(ai) == uids(images + corrected)
    node.worklist.release("1.2.3", by="me")
    node.drain()
    node.send(t2_series())
    node.drain()
    assert routed(ai) == uids(images + corrected + returned + t2_series())


@pytest.mark.parametrize(
    ("keyword", "retention_days"),
    [
        ("PatientName", None),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [("AccessionNumber", None), ("PatientID", 0)]),
    ],
)
def test_a_corrected_study_is_routed_again_but_no_other_change_is(bench, images, ai, keyword, retention_days):
    node, corrected = bench(route=[str(ai)], retention_days=retention_days), changed(images, **{keyword: "RIGHT"})
    for study in (images, corrected, changed(corrected, ImageComments="read")):
        node.send(study)
        assert node.work().routes[0].state == "sent"
        node.wait(0)
    assert routed(ai) == uids(images) * 2 and all(each.get(keyword) == "RIGHT" for each in ai.received.values())


def test_a_study_that_is_discarded_while_it_is_routed_starts_afresh(bench, images, ai):
    node, (store, _) = bench(route=[str(ai)]), ai.server.get_handlers(evt.EVT_C_STORE)

    def discard_and_store(event):
        node.worklist.discard(node.study.id)
        node.wait(0)
        return store(event)

    ai.server.bind(evt.EVT_C_STORE, discard_and_store)
    node.send(images)
    assert node.work().state == "discarded"
    ai.server.bind(evt.EVT_C_STORE, store)
    node.send(images)
    node.drain()
    assert routed(ai) == uids(images[:1] + images)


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


def test_a_refused_projection_is_left_out_but_a_refused_phase_is_not(bench, images, ai):
    mip = series(phases()[0], 30, "MIP", 15, ImageType=["DERIVED", "SECONDARY", "MIP"])[:1]
    refused = set(uids(mip + images[-1:]))
    store, _ = ai.server.get_handlers(evt.EVT_C_STORE)
    ai.server.bind(evt.EVT_C_STORE, lambda event: 0xC000 if event.dataset.SOPInstanceUID in refused else store(event))
    node = bench(route=[str(ai)])
    node.send(mip + images)
    (route,) = node.work().routes
    assert (route.state, routed(ai)) == ("pending", uids(images[:-1]))
    assert route.reason == "status C000, cannot understand"
    refused.remove(images[-1].SOPInstanceUID)
    (route,) = node.work().routes
    assert (route.state, routed(ai)) == ("sent", uids(images)) and "refused 1" in route.reason


def routed_uncompressed(bench, image):
    """Returns the image as a destination gets it that takes only uncompressed data."""
    with Pacs(syntaxes=[uid.ExplicitVRLittleEndian]) as ai:
        node = bench(route=[str(ai)])
        node.send([image])
        node.worklist.release(node.work(1800).id, by="me")
        node.drain()
    (arrived,) = ai.received.values()
    return arrived


def test_signed_pixels_of_12_bits_are_decompressed_exactly(bench, images):
    image, pixels = images[0], np.random.default_rng(0).integers(-2048, 2048, (64, 64), np.int16)
    image.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)
    image.PixelData = encapsulate(
        [imagecodecs.jpeg2k_encode(pixels.view("u2") & 0xFFF, bitspersample=12, codecformat="j2k")]
    )
    image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    image.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    arrived = routed_uncompressed(bench, image)
    assert np.array_equal(arrived.pixel_array, pixels)


def test_a_compressed_icon_is_converted_with_its_image(bench, images):
    image, icon, pixels = images[0], Dataset(), images[0].pixel_array
    small = copy.deepcopy(image)
    small.set_pixel_data(np.arange(64, dtype=np.uint8).reshape(8, 8), "MONOCHROME2", 8)
    for each in (image, small):
        each.compress(uid.RLELossless, generate_instance_uid=False)
    icon.update({element.tag: element for element in small if element.tag.group in (0x0028, 0x7FE0)})
    icon["PixelData"].is_undefined_length = True
    image.IconImageSequence = [icon]
    arrived = routed_uncompressed(bench, image)
    assert np.array_equal(arrived.pixel_array, pixels)
    assert arrived.IconImageSequence[0].PixelData == bytes(range(64))


def test_a_deflated_object_of_odd_length_is_padded(bench, images, ai, monkeypatch):
    image = images[0]
    for image.ImageComments in map(str, range(99)):
        if len(deflated := zlib.compress(encode(image, False, True), wbits=-zlib.MAX_WBITS)) % 2:
            break
    image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    monkeypatch.setattr("pynetdicom.association.encode", lambda *_: deflated)
    node = bench(route=[str(ai)])
    node.send([image])
    node.worklist.release(node.work(1800).id, by="me")
    node.drain()
    assert len(deflated) % 2 and ai.stored[0][2] == deflated + b"\0"


@contextmanager
def slow_link(port, bytes_per_second):
    """Gives a port that passes one connection on to `port`."""

    def pump(source, target, seconds_per_byte):
        with suppress(OSError):
            while content := source.recv(2**16):
                target.sendall(content)
                time.sleep(len(content) * seconds_per_byte)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with server.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            threading.Thread(target=pump, args=(far, near, 0), daemon=True).start()
            pump(near, far, 1 / bytes_per_second)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


@pytest.mark.slow
def test_a_converted_object_may_take_longer_than_the_timeout_on_a_slow_link(bench, images):
    images[0].PixelData = bytes(40_000_000)
    with Pacs(syntaxes=[uid.ImplicitVRLittleEndian]) as ai, slow_link(ai.port, 4e6) as port:
        node = bench(route=[f"AI@127.0.0.1:{port}"], network_timeout_seconds=5)
        node.send(images[:1])
        node.worklist.release(node.work(1800).id, by="me")
        assert (node.work().routes[0].state, routed(ai)) == ("sent", uids(images[:1]))


def test_a_destination_that_does_not_answer_is_given_up(bench, images, ai):
    node, over = bench(route=[str(ai)], network_timeout_seconds=2), threading.Event()
    ai.server.bind(evt.EVT_C_STORE, lambda event: over.wait(60) and 0)
    node.send(images)
    assert node.work().routes[0].reason == "no answer"
    over.set()
