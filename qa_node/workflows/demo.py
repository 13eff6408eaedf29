"""Show the whole product on phantoms. The demo starts its own node, which ignores the user's settings."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import MRImageStorage

from qa_node.errors import UsageError
from qa_node.node.demo_peers import ai_product, webhook
from qa_node.node.peers import calling
from qa_node.node.worklist import StudyStatus, Worklist
from qa_node.runtime import site_key
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.faults import failed_injection
from qa_node.simulate.phantom import make_phantom

_MARKER = ".qa-node-demo"
DATA, PHANTOM_STUDY = "data", "phantom-study"  # the node's data folder, and the files of the first study
_RELEASED_STUDY = "failed injection"
_PATIENCE_SECONDS = 600


class DemoStudy(NamedTuple):
    """What became of one phantom study. `alerts` holds the text of each alert that the webhook got about it."""

    name: str
    status: StudyStatus
    alerts: list[str]
    images_at_ai: int
    is_released: bool
    is_as_expected: bool


def run_demo(out: Path, say: Callable[[str], None]) -> list[DemoStudy]:
    """Runs the demo in the folder `out`, and gives `say` a sentence at each step."""
    out = _fresh_folder(out)
    say("Starting a node between a scanner and an AI product, and sending it phantom studies by C-STORE ...")
    scanner = Settings.model_construct(ae_title="DEMO_SCANNER")
    sent: dict[str, tuple[str, list[str]]] = {}
    with (
        ai_product() as (destination, images_at_ai),
        webhook() as (url, alerts),
        _node(out, route=destination, notify=url) as (port, wait_until),
        Worklist(out / DATA) as worklist,
    ):
        for name, codes, datasets in _studies():
            with calling(f"QA_NODE@127.0.0.1:{port}", scanner, [MRImageStorage], _PATIENCE_SECONDS) as association:
                if any(association.send_c_store(each).get("Status") != 0 for each in datasets):
                    raise UsageError("the demo's node did not store a study; is the disk full?")
            if not sent:
                write_files(datasets, out / PHANTOM_STUDY)
            sent[datasets[0].StudyInstanceUID] = name, codes

        def is_idle() -> bool:
            return all(_is_finished(status, alerts) for status in worklist.studies())

        wait_until(is_idle)
        before_release = images_at_ai.copy()
        released = next(uid for uid, (name, _) in sent.items() if name == _RELEASED_STUDY)
        say(
            f"The AI has {len(before_release)} of {len(sent)} studies. Releasing the one with the {_RELEASED_STUDY} ..."
        )
        worklist.release(released, by="demo", reason="to show a release")
        wait_until(is_idle)
        statuses = worklist.studies()
    studies = []
    for status in statuses:
        uid = status.study_uid
        name, codes = sent[uid]
        is_as_expected = (
            status.findings == codes
            and before_release[uid] == (0 if codes else status.instances)
            and images_at_ai[uid] == (0 if codes and uid != released else status.instances)
        )
        texts = [alert["message"] for alert in alerts if status.id in alert["message"]]
        studies.append(DemoStudy(name, status, texts, images_at_ai[uid], uid == released, is_as_expected))
    return studies


def _is_finished(status: StudyStatus, alerts: list[dict[str, str]]) -> bool:
    is_alerted = not status.findings or any(status.id in alert["message"] for alert in alerts)
    is_routed = all(route.state != "pending" for route in status.routes)
    return status.state == "failed" or (status.state == "done" and is_routed and is_alerted)


def _fresh_folder(out: Path) -> Path:
    """Empties the folder of an earlier demo. It refuses to replace anything else."""
    own = [out / DATA, out / PHANTOM_STUDY]
    if not (out / _MARKER).exists() and any(path.exists() for path in [*own, out / "node.log"]):
        raise UsageError(f"{out} holds data or a log that is not the demo's; choose another folder with --out")
    for folder in own:
        shutil.rmtree(folder, ignore_errors=True)
    (make_folder(out) / _MARKER).touch()
    return out


def _studies() -> Iterator[tuple[str, list[str], list[Dataset]]]:
    """Yields the name of each study, the findings that it should get, and its instances."""
    rng = np.random.default_rng(0)
    cases = [
        ("normal", [], lambda pre, post: [pre, post]),
        ("another normal", [], lambda pre, post: [pre, post]),
        ("phases swapped", ["reversed_subtraction"], lambda pre, post: [post, pre]),
        (_RELEASED_STUDY, ["no_enhancement"], lambda pre, post: [pre, failed_injection(pre, rng)]),
        ("pre-contrast only", ["no_dce"], lambda pre, post: [pre]),
    ]
    for seed, (case, codes, arrange) in enumerate(cases, 100):
        phantom = make_phantom(seed)
        phases = arrange(phantom.phase(0), phantom.phase(1))
        yield case, codes, study_datasets(phases, f"DEMO{seed}", StationName="MR1")


@contextmanager
def _node(out: Path, *, route: str, notify: str) -> Iterator[tuple[int, Callable[[Callable[[], bool]], None]]]:
    """Runs a node. Gives its DICOM port, and a function that waits until a condition holds."""
    log = out / "node.log"
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        port, ui_port = first.getsockname()[1], second.getsockname()[1]
    flags = {
        "data": out / DATA,
        "route": route,
        "notify": notify,
        "port": port,
        "ui-port": ui_port,
        "idle-seconds": 1,
        "pair-wait-seconds": 2,
    }
    command = [sys.executable, "-P", "-m", "qa_node", "serve", *(f"--{name}={value}" for name, value in flags.items())]
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(("QA_NODE_", "PREFECT_"))
    }
    environment |= {site_key.VARIABLE: site_key.site_key(), "no_proxy": "127.0.0.1"}

    def wait_until(condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if process.poll() is not None or time.monotonic() > deadline:
                raise UsageError(f"the demo's node stopped or stalled; see {log}")
            time.sleep(0.2)

    with log.open("wb") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: "listening" in log.read_text())
            yield port, wait_until
        finally:
            process.terminate()
