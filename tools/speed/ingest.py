"""Durable C-STORE ingest, beside Orthanc and two floors."""

import os
import subprocess
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from tests.support.peers import Node, eventually, free_port, http, orthanc
from tools.speed.study import dcmtk, fresh_copy, store, write_study
from tools.speed.timing import Contestant, alternate, seconds, show


def append_and_sync(contents: Iterable[bytes], path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        for content in contents:
            file.write(content)
            os.fsync(file.fileno())


def run(scratch: Path, arguments: Namespace) -> None:
    study, pacs_port, sink_port = write_study(scratch / "study"), free_port(), free_port()
    sink = [dcmtk("storescp"), "--ignore", "--fork", "--max-pdu", "131072", str(sink_port)]
    durable = {"SyncStorageArea": True, "MaximumPduLength": 131072}
    with (
        Node(scratch, "--idle-seconds", 3600) as node,
        orthanc(scratch, pacs_port, node.port, dcmtk, durable) as url,
        subprocess.Popen(sink, env=os.environ | {"TCP_NODELAY": "1"}) as ignoring,
    ):

        def send(title: str, port: int, senders: int) -> float:
            return seconds(store, fresh_copy(study, scratch / "sent", senders), title, port, senders)

        def disk() -> float:
            (scratch / "floor").unlink(missing_ok=True)
            return seconds(append_and_sync, [path.read_bytes() for path in study.rglob("*.dcm")], scratch / "floor")

        try:
            eventually(lambda: "Prefect answers" in node.log.read_text())
            for senders in (1, 4):
                contestants: dict[str, Contestant] = {
                    "qa-node": partial(send, "QA_NODE", node.port, senders),
                    "Orthanc": partial(send, "ORTHANC", pacs_port, senders),
                    "floor: storescp, keeping nothing": partial(send, "ANY", sink_port, senders),
                    "floor: append and fsync, no network": disk,
                }
                show(f"Ingest of 840 files, {senders} sender(s)", alternate(arguments.runs, contestants))
        finally:
            ignoring.terminate()
        stored = sum(each["instances"] for each in node.studies().values())
        assert stored == http(f"{url}/statistics")["CountInstances"] == 2 * 840 * (arguments.runs + 1)
