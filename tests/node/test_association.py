"""Which associations and objects the node accepts, and that a bad sender cannot harm the others."""

import io
import socket
import ssl
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.uid import HTJ2K, UID, HTJ2KLossless, HTJ2KLosslessRPCL, JPEGBaseline8Bit, MRImageStorage, UID_dictionary
from pynetdicom import AE
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode

from qa_node.imaging.sources import ByteRange
from qa_node.node import transport
from qa_node.runtime import spool
from tests.support.peers import Pacs, associate, eventually
from tests.support.phantoms import qa_node


@pytest.mark.parametrize("flags", [["--host", "0.0.0.0"], ["--config", 'ui_host = "0.0.0.0"']])
def test_nothing_is_exposed_by_accident(tmp_path, capsys, flags):
    if flags[0] == "--config":
        (tmp_path / "s.toml").write_text(flags[1])
        flags = ["--config", tmp_path / "s.toml"]
    assert qa_node("serve", "--data", tmp_path / "data", *flags) == 2
    assert "0.0.0.0" in capsys.readouterr().err and not (tmp_path / "data").exists()


def test_only_listed_senders_that_call_the_right_title_get_in(bench, images, log):
    node = bench(allow="MR1@127.0.0.0/24, FAR@192.0.2.7")
    for options in ({"title": "OTHER"}, {"title": "FAR"}, {"title": "MR1", "ae_title": "ELSE"}):
        assert associate(node.settings.port, **options).is_rejected
    assert node.send(images[:1], title="MR1") == {0}
    assert "'FAR@127.0.0.1 calling QA_NODE': expected one of the senders MR1@127.0.0.0/24" in log.text
    assert "expected the called AE title QA_NODE" in log.text
    assert node.receiver.counts["rejections", "sender"] == 2


def test_the_association_limit_is_logged_and_counted(bench, images, log):
    node = bench(max_associations=2)
    first, second, third = (associate(node.settings.port) for _ in range(3))
    assert (
        third.is_rejected and "at most 2 associations" in log.text and node.receiver.counts["rejections", "busy"] == 1
    )
    first.release()
    second.release()
    assert node.send(images[:1]) == {0}


def test_a_syntax_that_cannot_be_decoded_is_refused_and_logged(bench, log):
    ae = AE()
    ae.add_requested_context(MRImageStorage, JPEGBaseline8Bit)
    assert not ae.associate("127.0.0.1", bench().settings.port).is_established
    eventually(lambda: f"offered ['{JPEGBaseline8Bit}']; expected 1.2.840.10008.1.2.1" in log.text, 10)


def test_every_storage_class_is_accepted_and_so_is_mr_in_htj2k(bench, images):
    node = bench()
    classes = [uid for uid, (name, kind, *_) in UID_dictionary.items() if kind == "SOP Class" and " Storage" in name]
    classes = [uid for uid in classes if "Commitment" not in UID(uid).name]
    wanted = [(uid, images[0].file_meta.TransferSyntaxUID) for uid in classes]
    wanted += [(MRImageStorage, syntax) for syntax in (HTJ2KLossless, HTJ2KLosslessRPCL, HTJ2K)]
    assert len(wanted) > 200
    for start in range(0, len(wanted), 128):
        ae = AE()
        for context in wanted[start : start + 128]:
            ae.add_requested_context(*context)
        association = ae.associate("127.0.0.1", node.settings.port)
        assert association.is_established and association.rejected_contexts == []
        association.release()
    for image, retired_or_not_of_a_patient in zip(
        images, ["1.2.840.10008.5.1.4.1.1.6", "1.2.840.10008.5.1.4.38.1"], strict=False
    ):
        image.SOPClassUID = retired_or_not_of_a_patient
        assert node.send([image]) == {0}


@pytest.mark.filterwarnings("ignore")
def test_private_classes_and_odd_uids_are_stored_inside_a_private_folder(bench, images):
    node = bench()
    images[0].SOPClassUID, images[0].StudyInstanceUID = "1.3.12.2.1107.5.9.1", "../../escape"
    assert node.send(images[:1]) == {0}
    assert [path.parent for path in node.folder.root.parent.rglob("*.spool")] == [node.folder.spools]
    assert node.folder.root.stat().st_mode & 0o077 == 0
    del images[1].StudyInstanceUID
    assert node.send(images[1:2]) == {0xA900}


@pytest.mark.parametrize("megabytes", [0.1, 40])
def test_the_stored_bytes_are_the_sent_ones_and_large_objects_go_through_the_disk(
    bench, images, megabytes, monkeypatch
):
    held, parts = [], transport.Incoming.parts
    monkeypatch.setattr(transport.Incoming, "parts", lambda self: held.append(len(self.getvalue())) or parts(self))
    node, image = bench(), images[0]
    image.PixelData = np.random.default_rng(0).bytes(int(megabytes * 1e6))
    assert node.send([image]) == {0}
    path = node.folder.spool(node.study.id)
    (record,) = spool.scan(path)
    stored = ByteRange(path, record.offset, record.length, "").read()
    assert stored.endswith(encode(image, False, True))
    assert pydicom.dcmread(io.BytesIO(stored)).file_meta.MediaStorageSOPInstanceUID == image.SOPInstanceUID
    assert held[0] <= transport.IN_MEMORY_BYTES


def test_an_oversized_instance_is_refused_and_the_next_is_taken(bench, images, log):
    node = bench(max_instance_mb=1)
    images[0].PixelData = bytes(20_000_000)
    assert node.send(images[:2]) == {0xC000, 0} and node.study.instances == 1
    assert "it has 20 MB; max_instance_mb is 1" in log.text


@pytest.mark.parametrize("fault", ["floor", "write"])
def test_a_full_disk_answers_a700_and_recovers(bench, images, monkeypatch, fault):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    node = bench()
    node.send(images[:5])
    with monkeypatch.context() as full:
        full.setattr(
            *(
                ("os.fsync", no_space)
                if fault == "write"
                else ("qa_node.node.folder.DataFolder.free_bytes", lambda _: 10**8)
            )
        )
        assert node.send(images[5:8]) == {0xA700}
    assert [node.work(600).state for _ in range(2)] == ["receiving", "waiting"]
    assert node.send(images[5:]) == {0} and node.work().verdict == "pass"
    assert len(list(spool.scan(node.spool))) == 36


JUNK = [
    b"GET / HTTP/1.1\r\n\r\n",
    b"\1\0\xff\xff\xff\xff",
    b"\1\0\0\0\0\4junk",
    b"\4\0\0\0\0\6\0\0\0\2\1\3",
    b"\1\0\0\0\1\0ab",
    b"",
]


def test_malformed_and_stalled_peers_are_dropped_while_others_are_served(bench, images):
    node = bench(network_timeout_seconds=1, max_associations=8)
    address = "127.0.0.1", node.settings.port
    strangers = [socket.create_connection(address, timeout=30) for _ in JUNK]
    associated = [associate(node.settings.port) for _ in JUNK]
    for junk, stranger, association in zip(JUNK, strangers, associated, strict=True):
        stranger.sendall(junk)
        association.dul.socket.socket.sendall(junk)
    assert node.send(images) == {0}
    for stranger in strangers:
        with stranger:
            while stranger.recv(100):
                pass
    eventually(lambda: not any(association.is_established for association in associated), 30)


@pytest.fixture
def certificates(tmp_path, program):
    """Each is its own authority."""
    for name in ("ours", "stranger"):
        command = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name} -keyout {name}.key "
            f"-out {name}.pem -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run([program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True)

    def context(name, purpose=ssl.Purpose.SERVER_AUTH):
        made = ssl.create_default_context(purpose, cafile=tmp_path / "ours.pem")
        made.verify_mode = ssl.CERT_REQUIRED
        if name:
            made.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
        return made

    return {
        "certificate": tmp_path / "ours.pem",
        "key": tmp_path / "ours.key",
        "authority": tmp_path / "ours.pem",
    }, context


@pytest.mark.parametrize(("pacs_name", "delivery"), [("ours", "sent"), ("stranger", "pending")])
def test_mutual_tls_both_ways(bench, images, certificates, log, pacs_name, delivery):
    files, context = certificates
    with Pacs(context(pacs_name, ssl.Purpose.CLIENT_AUTH)) as pacs:
        node = bench(tls=files, forward=str(pacs), route=[str(pacs)])
        with socket.create_connection(("127.0.0.1", node.settings.port)):  # a handshake that never begins
            for options in ({}, *({"tls_args": (context(name), "127.0.0.1")} for name in (None, "stranger"))):
                assert not associate(node.settings.port, **options).is_established
            assert node.send(images, tls_args=(context("ours"), "127.0.0.1")) == {0}
        assert node.work().delivery == node.study.routes[0].state == delivery
    assert log.text.count("expected TLS with a trusted certificate") >= 3


def test_dcmtk_sends_over_tls(bench, images, certificates, program, tmp_path):
    files, _ = certificates
    node = bench(tls=files)
    images[0].save_as(tmp_path / "1.dcm", enforce_file_format=True)
    tls = ["+tls", files["key"], files["certificate"], "+cf", files["authority"]]
    subprocess.run([program("storescu"), *tls, "127.0.0.1", str(node.settings.port), tmp_path / "1.dcm"], check=True)
    assert node.study.instances == 1


@pytest.mark.parametrize(("uid", "status"), [("1.2.3", 0), ("1.2.34", 0xA700)])
def test_our_store_response_is_pynetdicoms(uid, status):
    response, message = C_STORE(), C_STORE_RSP()
    response.AffectedSOPClassUID, response.AffectedSOPInstanceUID = MRImageStorage, uid
    response.MessageIDBeingRespondedTo, response.Status = 65535, status
    message.primitive_to_message(response)
    assert transport.store_response(response) == encode(message.command_set, True, True)
