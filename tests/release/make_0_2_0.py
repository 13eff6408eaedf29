"""Makes the archives in `0.2.0/`: everything that users store, written by release 0.2.0 from phantoms.

This script needs the code of that release, and does not run on later code. In a checkout of commit 2b6f3c7:

    PYTHONPATH=. .venv/bin/python /path/to/tests/release/make_0_2_0.py

The archives are a record of the release. Do not make them again to make a test pass.
"""

import json
import os
import shutil
import tarfile
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np

from qa_node import __version__
from qa_node.cli import main
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.phantom import Site, make_phantom
from tests.node.conftest import Bench
from tests.support.peers import Pacs
from tests.support.phantoms import phases

# Stored results hold absolute paths. The tests replace this folder with the one that they unpack into.
ROOT = Path("/tmp/qa-node-0.2.0")
ARCHIVES = Path(__file__).absolute().with_name("0.2.0")
CONTENTS = {
    "scans": ["scans"],
    "results": ["results", "decisions.csv"],
    "nnunet": ["nnunet"],
    "blocks": ["blocks"],
    "odelia": ["odelia-results", "odelia", "labels.csv", "converted"],
    "model": ["model", "model-results.json"],
    "node": ["data"],
}


def qa_node(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def pair(seed, swapped=False):
    """Whole numbers, as a scanner stores them. Swapping the phases gives a study that is flagged."""
    pre, post = (phase.with_voxels(phase.voxels.round()) for phase in phases(seed, 2))
    return (post, pre) if swapped else (pre, post)


def write_pair(folder, pre, post):
    write_nifti(pre, ROOT / folder / "Pre.nii")
    write_nifti(post, ROOT / folder / "Post_1.nii")


def write_study(folder, volumes):
    name = Path(folder).name.upper()
    write_files(study_datasets(volumes, name, AccessionNumber=f"A-{name}"), ROOT / folder)


def write_decisions(path, results, steps):
    """Each step is the end of a study's source or UID, a decision, the breast, the reviewer, and whether it settles."""
    studies = json.loads((results / "results.json").read_text())["studies"]
    lines = ["\ufeffformat,id,decision,applies_to,note,reviewer,settles,decided_at,fingerprint"]
    for minute, (name, decision, side, reviewer, settles) in enumerate(steps):
        (study,) = (each for each in studies if each["source"].endswith(name) or each["study_uid"] == name)
        note, time = f"Geprüft: {reviewer}", f"2026-03-03T12:{minute:02d}:00.000Z"
        cells = (2, study["id"], decision, side, note, reviewer, str(settles).lower(), time, study["fingerprint"])
        lines.append(",".join(f'"{cell}"' for cell in cells))
    path.write_text("\r\n".join(lines) + "\r\n", encoding="utf-8", newline="")


def make_results():
    """Only `accepted` is flagged, so each decision that is lost changes the export. The export adds key.csv."""
    write_study("scans/undecided", pair(0))
    write_study("scans/settled", pair(1))
    write_study("scans/disputed", pair(2))
    write_study("scans/one-breast", pair(3))
    write_pair("scans/accepted", *pair(4, swapped=True))
    qa_node("check", ROOT / "scans", "--out", ROOT / "results")
    steps = [
        ("settled", "accept", "", "Ann", False),
        ("settled", "reject", "", "Bob", False),
        ("settled", "reject", "", "Cem", True),
        ("disputed", "accept", "", "Ann", False),
        ("disputed", "reject", "", "Bob", False),
        ("one-breast", "reject", "left", "Ann", False),
        ("accepted", "accept", "", "Ann", False),
        ("undecided", "reject", "", "Bob", False),
        ("undecided", "undo", "", "Bob", False),
    ]
    write_decisions(ROOT / "decisions.csv", ROOT / "results", steps)
    qa_node("check", ROOT / "scans", "--out", ROOT / "results", "--decisions", "decisions.csv")
    qa_node("export", ROOT / "results", "--out", ROOT / "nnunet", "--layout", "nnunet")


def blocks(seed):
    """A pair on the grid of ODELIA's crops, in large blocks of one value, so that what is written of it is small."""
    phantom = make_phantom(seed, Site(spacing_mm=(11.2, 11.2, 12.0), field_mm=(358.4, 268.8, 96.0), noise=0.02))
    for number in range(2):
        phase = phantom.phase(number)
        affine = phase.grid.affine @ np.diag([1 / 16, 1 / 16, 1 / 4, 1])
        voxels = np.kron(phase.voxels.round(-1), np.ones((4, 16, 16), "f4"))
        yield Volume(voxels, affine)


def make_odelia():
    """Two accepted studies with labels, exported; and the first of them, converted."""
    for seed, name in enumerate(("first", "second")):
        write_study(f"blocks/{name}", list(blocks(seed)))
    results = ROOT / "odelia-results"
    qa_node("check", ROOT / "blocks", "--out", results)
    steps = [(name, "accept", "", "Ann", False) for name in ("first", "second")]
    write_decisions(ROOT / "odelia-decisions.csv", results, steps)
    Path("labels.csv").write_text("patient_id,Lesion_Left,Lesion_Right\nPHANTOM-FIRST,2,0\nPHANTOM-SECOND,0,1\n")
    flags = ["--layout", "odelia", "--labels", "labels.csv", "--decisions", "odelia-decisions.csv"]
    qa_node("export", results, "--out", ROOT / "odelia", *flags)
    qa_node("convert", ROOT / "blocks/first", "--out", ROOT / "converted")


def make_model():
    """A bundle of the default detector, `tiles`, and the results that it gives on one study."""
    for seed in range(10, 18):
        write_pair(f"normals/{seed}", *pair(seed))
    qa_node("fit", "normals", "--out", "model", "--size", "quick", "--keep-odd", "--false-alarm-rate", 0.25)
    qa_node("check", "scans/undecided", "--out", "scored", "--model", "model", "--false-alarm-rate", 0.25)
    shutil.copy("scored/results.json", "model-results.json")


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()


def make_node():
    """Four studies on the route `ai`, and the report of them with one rejection.

    SENT has arrived at the AI. PENDING passes, and the AI took its first five images. RELEASED and HELD are flagged,
    and their alerts have been sent. RELEASED has been released, and none of its images has gone yet.
    """
    studies = {
        name: study_datasets(pair(seed, swapped=name in ("RELEASED", "HELD")), name)
        for seed, name in enumerate(("SENT", "PENDING", "RELEASED", "HELD"))
    }
    webhook = HTTPServer(("127.0.0.1", 0), Webhook)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    with Pacs(title="AI") as ai, Pacs() as pacs:
        ai.capacity = len(studies["SENT"]) + 5
        settings = {"forward": str(pacs), "notify": [f"http://127.0.0.1:{webhook.server_port}/"]}
        node = Bench(ROOT / "data", route=[{"to": str(ai), "name": "ai"}], **settings)
        node.now = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()
        for datasets in studies.values():
            node.send(datasets)
            node.drain()
        uids = {name: datasets[0].StudyInstanceUID for name, datasets in studies.items()}
        qa_node("release", uids["RELEASED"], "--data", ROOT / "data", "--by", "Dr Lee", "--reason", "Geprüft")
        node.now = datetime.now(UTC).timestamp()
        node.drain(1)
        node.stop()
    qa_node("report", "--data", ROOT / "data")
    write_decisions(ROOT / "node-decisions.csv", ROOT / "data/report", [(uids["PENDING"], "reject", "", "Ann", False)])
    qa_node("report", "--data", ROOT / "data", "--decisions", "node-decisions.csv")


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def write_archives():
    ARCHIVES.mkdir(exist_ok=True)
    for archive, names in CONTENTS.items():
        with tarfile.open(ARCHIVES / f"{archive}.tar.xz", "w:xz") as file:
            for name in names:
                file.add(name, filter=without_owner)


if __name__ == "__main__":
    assert __version__ == "0.2.0"
    os.environ["QA_NODE_ID_KEY"] = "the key of all the tests"
    ROOT.mkdir()
    os.chdir(ROOT)
    for step in (make_results, make_odelia, make_node, make_model, write_archives):
        step()
