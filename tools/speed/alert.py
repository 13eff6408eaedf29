"""From the last slice of the first post-contrast phase to the alert at a webhook, with default settings."""

import time
from argparse import Namespace
from pathlib import Path

import pydicom
from pydicom.uid import generate_uid

from qa_node.node.demo_peers import webhook
from qa_node.settings import Settings
from qa_node.simulate.dicom import write_files
from tests.support.peers import Node, eventually
from tools.speed.study import samples, store
from tools.speed.timing import show


def swapped_pair(folder: Path) -> list[list[Path]]:
    """The files of duke-001's two phases, under a new study UID. Each slice has the pixels of the other phase."""
    pre, post = (
        sorted(
            map(pydicom.dcmread, (samples() / "dce/duke-001" / name).iterdir()), key=lambda each: each.InstanceNumber
        )
        for name in "35"
    )
    study_uid = generate_uid()
    for first, second in zip(pre, post, strict=True):
        first.PixelData, second.PixelData = second.PixelData, first.PixelData
        first.StudyInstanceUID = second.StudyInstanceUID = study_uid
    return [sorted(write_files(each, folder / name).iterdir()) for name, each in (("pre", pre), ("post", post))]


def run(scratch: Path, arguments: Namespace) -> None:
    idle_seconds, times = Settings.model_fields["idle_seconds"].default, []
    with webhook() as (url, alerts), Node(scratch, "--notify", url, "--idle-seconds", idle_seconds) as node:
        eventually(lambda: "Prefect answers" in node.log.read_text())
        for _ in range(arguments.runs):
            pre, post = swapped_pair(scratch / "sent")
            store(pre, "QA_NODE", node.port)
            time.sleep(2)
            alerts.clear()
            store(post, "QA_NODE", node.port)
            start = time.perf_counter()
            while not alerts:
                assert time.perf_counter() < start + idle_seconds
                time.sleep(0.01)
            times.append(time.perf_counter() - start)
            assert "reversed_subtraction" in alerts[0]["message"]
    show("Last slice of the first post-contrast phase to the alert (320 files)", {"qa-node": times})
