"""Show the whole product on phantoms. The demo starts its own node, which ignores the user's settings."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import evt

from qa_node.detectors.base import DetectorContext
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.imaging.volume_files import write_nifti
from qa_node.node.folder import DataFolder
from qa_node.node.peers import new_ae
from qa_node.node.transport import prepare_call
from qa_node.node.worklist import StudyStatus, Worklist
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings
from qa_node.simulate.dicom import study_datasets
from qa_node.simulate.faults import failed_injection
from qa_node.simulate.phantom import make_phantom
from qa_node.workflows.training_set import fit_ensemble, prepare_training_set

_MARKER = ".qa-node-demo"
_TRAINING_PATIENTS = 6
_PATIENCE_SECONDS = 600


class DemoResult(NamedTuple):
    """What the node made of one phantom study."""

    name: str
    status: StudyStatus
    as_expected: bool


def run_demo(out: Path, say: Callable[[str], None]) -> tuple[DataFolder, list[DemoResult]]:
    """Runs the demo in the folder `out`, and gives `say` a sentence at each step.

    Returns the node's data folder, and a result for each study.
    """
    out = _fresh_folder(out)
    say(f"Fitting a small model on {_TRAINING_PATIENTS} phantom patients (it is good for phantoms only) ...")
    _fit(out / "model")
    say("Starting a node, and sending it phantom studies by C-STORE ...")
    folder, sent = DataFolder(out / "data"), {}
    with _node(folder, out / "model", out / "node.log") as (port, wait_until), Worklist(folder.root) as worklist:
        for name, codes, datasets in _studies():
            _send(datasets, port)
            sent[datasets[0].StudyInstanceUID] = name, codes
        wait_until(lambda: all(study.state in ("done", "failed") for study in worklist.studies()))
        statuses = worklist.studies()
    results = []
    for status in statuses:
        name, codes = sent[status.study_uid]
        results.append(DemoResult(name, status, status.verdict is not None and status.findings == codes))
    return folder, results


def _fresh_folder(out: Path) -> Path:
    """Empties the folder of an earlier demo. It refuses to replace anything else."""
    own = [out / "model", out / "data"]
    if not (out / _MARKER).exists() and any(path.exists() for path in [*own, out / "node.log"]):
        raise UsageError(f"{out} holds a model, data or log that is not the demo's; choose another folder with --out")
    for folder in own:
        shutil.rmtree(folder, ignore_errors=True)
    (make_folder(out) / _MARKER).touch()
    return out


def _fit(bundle: Path) -> None:
    ensemble = Ensemble.build(load_recipes([DEFAULT]), DetectorContext())
    with tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:
        for seed in range(_TRAINING_PATIENTS):
            phantom = make_phantom(seed)
            for number, name in enumerate(("Pre.nii", "Post_1.nii")):
                write_nifti(phantom.phase(number), Path(scratch, str(seed), name))
        defaults = Settings.model_construct()
        with prepare_training_set(find_studies([Path(scratch)]), defaults) as training_set:
            fit_ensemble(ensemble, training_set, defaults.false_alarm_rate)
    ensemble.save(bundle)


def _studies() -> Iterator[tuple[str, list[str], list[Dataset]]]:
    """Yields the name of each study, the findings that it should get, and its instances."""
    rng = np.random.default_rng(0)
    cases = [
        ("normal", [], lambda pre, post: [pre, post]),
        ("another normal", [], lambda pre, post: [pre, post]),
        ("phases swapped", ["reversed_subtraction"], lambda pre, post: [post, pre]),
        ("failed injection", ["no_enhancement"], lambda pre, post: [pre, failed_injection(pre, rng)]),
        ("pre-contrast only", ["no_dce"], lambda pre, post: [pre]),
    ]
    for seed, (case, codes, arrange) in enumerate(cases, 100):
        phantom = make_phantom(seed)
        yield case, codes, study_datasets(arrange(phantom.phase(0), phantom.phase(1)), f"DEMO{seed}")


@contextmanager
def _node(folder: DataFolder, model: Path, log: Path) -> Iterator[tuple[int, Callable[[Callable[[], bool]], None]]]:
    """Runs a node. Gives its DICOM port, and a function that waits until a condition holds."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        port, ui_port = first.getsockname()[1], second.getsockname()[1]
    flags = {
        "data": folder.root,
        "model": model,
        "port": port,
        "ui-port": ui_port,
        "idle-seconds": 1,
        "pair-wait-seconds": 2,
    }
    command = [sys.executable, "-P", "-m", "qa_node", "serve", *(f"--{name}={value}" for name, value in flags.items())]
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(("QA_NODE_", "PREFECT_"))
    }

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


def _send(datasets: list[Dataset], port: int) -> None:
    ae = new_ae("DEMO_SCANNER")
    ae.add_requested_context(MRImageStorage, ExplicitVRLittleEndian)
    association = ae.associate("127.0.0.1", port, evt_handlers=[(evt.EVT_CONN_OPEN, prepare_call)])
    try:
        if not (
            association.is_established and all(association.send_c_store(each).get("Status") == 0 for each in datasets)
        ):
            raise UsageError("the demo's node did not store a study; is the disk full?")
    finally:
        association.release()
