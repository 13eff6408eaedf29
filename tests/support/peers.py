"""A node and an Orthanc of the tests' own, on loopback."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import asdict

import psutil
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, StoragePresentationContexts, evt
from pynetdicom.sop_class import Verification

from qa_node.node.transport import prepare_call
from qa_node.node.worklist import Worklist

ORTHANC_IMAGE = "jodogne/orthanc:1.12.6"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition, seconds=180):
    deadline, pause = time.monotonic() + seconds, 0.01
    while True:
        with suppress(OSError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
        pause = min(2 * pause, 0.3)


def http(url, body=None, headers=None):
    """A JSON answer is parsed."""
    is_json = isinstance(body, dict | list)
    headers = {"Content-Type": "application/json" if is_json else "application/dicom"} | (headers or {})
    with _DIRECT.open(urllib.request.Request(url, json.dumps(body).encode() if is_json else body, headers)) as answer:
        return json.load(answer) if "json" in answer.headers.get("Content-Type", "") else answer.read()


def associate(port, title="SCANNER", sop_class=MRImageStorage, syntax=ExplicitVRLittleEndian, **options):
    ae = AE(title)
    ae.add_requested_context(sop_class, syntax)
    ae.add_requested_context(Verification)
    return ae.associate(
        "127.0.0.1", port, **{"ae_title": "QA_NODE"} | options, evt_handlers=[(evt.EVT_CONN_OPEN, prepare_call)]
    )


def send(datasets, port, *, abort=False, moved_by=None, **options):
    """The status of each C-STORE."""
    first = datasets[0]
    association = associate(port, sop_class=first.SOPClassUID, syntax=first.file_meta.TransferSyntaxUID, **options)
    try:
        return [association.send_c_store(each, originator_aet=moved_by).get("Status") for each in datasets]
    finally:
        association.abort() if abort else association.release()


class Pacs:
    """A storage SCP that keeps what it gets, and can be switched off.

    `received` has each data set by its UID, and `stored` has the UID, syntax and bytes of each successful C-STORE.
    After `capacity` of these, it answers A700.
    """

    def __init__(self, tls=None, *, title="PACS", classes=None, syntaxes=ALL_TRANSFER_SYNTAXES):
        self.port, self.title, self.tls = free_port(), title, tls
        self.classes = classes or [context.abstract_syntax for context in StoragePresentationContexts]
        self.syntaxes = sorted(syntaxes, key=lambda syntax: syntax != ExplicitVRLittleEndian)
        self.received, self.stored, self.status, self.capacity = {}, [], 0, math.inf

    def start(self):
        def store(event):
            if self.status or len(self.stored) >= self.capacity:
                return self.status or 0xA700
            uid = event.request.AffectedSOPInstanceUID
            self.received[uid] = event.dataset
            event.dataset.file_meta = event.file_meta
            self.stored.append((uid, event.context.transfer_syntax, event.request.DataSet.getvalue()))
            return 0

        ae = AE(self.title)
        for sop_class in [Verification, *self.classes]:
            ae.add_supported_context(sop_class, self.syntaxes)
        self.server = ae.start_server(
            ("127.0.0.1", self.port), block=False, ssl_context=self.tls, evt_handlers=[(evt.EVT_C_STORE, store)]
        )
        return self

    __enter__ = start

    def __exit__(self, *_):
        self.server.shutdown()

    def __str__(self):
        return f"{self.title}@127.0.0.1:{self.port}"


class Node:
    def __init__(self, folder, *flags, environment=None):
        self.environment = os.environ | (environment or {})
        self.data, self.log, self.flags = folder / "data", folder / "node.log", flags
        self.port, self.ui_port = free_port(), free_port()

    def starts(self):
        return self.log.read_text().count("listening") if self.log.exists() else 0

    def launch(self):
        flags = ["--data", self.data, "--port", self.port, "--ui-port", self.ui_port, "--idle-seconds", 1, *self.flags]
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "qa_node", "serve", *map(str, flags)]
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=self.environment, start_new_session=True
            )

    def start(self):
        starts = self.starts()
        self.launch()
        eventually(lambda: self.starts() > starts or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    __enter__ = start

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def studies(self):
        """As `qa-node status --json` gives them, by study UID."""
        with Worklist(self.data) as worklist:
            return {study.study_uid: asdict(study) for study in worklist.studies()}

    def child(self, module):
        return eventually(
            lambda: next(
                (each for each in psutil.Process(self.process.pid).children() if module in " ".join(each.cmdline())),
                None,
            )
        )

    def finished(self, study_uid, state="done"):
        return eventually(lambda: (study := self.studies().get(study_uid)) and study["state"] == state and study)


def _docker_answers():
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(["docker", "info"], capture_output=True, timeout=20).returncode == 0


@contextmanager
def orthanc(folder, dicom_port, node_port, program, changes=None):
    """Yields the URL of its REST API. A container where Docker answers, else the Orthanc program."""
    http_port, in_container = free_port(), _docker_answers()
    storage = "/tmp/orthanc" if in_container else str(folder / "orthanc")
    settings = {
        "StorageDirectory": storage,
        "IndexDirectory": storage,
        "SyncStorageArea": False,
        "HttpPort": http_port,
        "DicomPort": dicom_port,
        "DicomAet": "ORTHANC",
        "DicomModalities": {"qa": ["QA_NODE", "127.0.0.1", node_port]},
    }
    config = folder / "orthanc.json"
    config.write_text(json.dumps(settings | (changes or {})))
    if in_container:
        command = [
            "docker",
            "run",
            "--rm",
            "--network=host",
            "-eTCP_NODELAY=1",
            f"-v{config}:/c.json:ro",
            ORTHANC_IMAGE,
            "/c.json",
        ]
    else:
        command = [program("Orthanc"), config]
    with (folder / "orthanc.log").open("ab") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"TCP_NODELAY": "1"})
    try:
        eventually(lambda: http(f"http://127.0.0.1:{http_port}/system"))
        yield f"http://127.0.0.1:{http_port}"
    finally:
        process.terminate()
        process.wait()
