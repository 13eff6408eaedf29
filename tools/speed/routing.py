"""Routing a study of 840 files, beside Orthanc's own forwarding of it to the same destination."""

import os
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from qa_node.node.ledger import open_ledger
from tests.support.peers import Node, eventually, free_port, http, orthanc
from tools.speed.study import dcmtk, fresh_copy, store, write_study
from tools.speed.timing import alternate, seconds, show

# Runs in a folder and on a port. If it stores objects, it gives a function that counts them.
Destination = Callable[[Path, int], AbstractContextManager[Callable[[], int] | None]]


@contextmanager
def second_orthanc(folder: Path, port: int) -> Iterator[Callable[[], int]]:
    """Gives a function that returns how many objects it has stored."""
    with orthanc(folder, port, 1, dcmtk, {"DicomAet": "AI"}) as url:
        yield lambda: http(f"{url}/statistics")["CountInstances"]


@contextmanager
def sink(folder: Path, port: int) -> Iterator[None]:
    command = [dcmtk("storescp"), "--ignore", "--max-pdu", "131072", str(port)]
    with subprocess.Popen(command, env=os.environ | {"TCP_NODELAY": "1"}) as process:
        try:
            yield None
        finally:
            process.terminate()


def compare(study: Path, folder: Path, destination: Destination, runs: int) -> dict[str, list[float]]:
    """Each is timed from the moment at which it may send a study that it has stored, to the last acknowledgement."""
    ai_port, pacs_port = free_port(), free_port()
    (folder / "ai").mkdir(parents=True)
    forwarding = {"DicomModalities": {"ai": ["AI", "127.0.0.1", ai_port]}}
    with (
        destination(folder / "ai", ai_port) as count_stored,
        Node(folder, "--route", f"AI@127.0.0.1:{ai_port}") as node,
        orthanc(folder, pacs_port, node.port, dcmtk, forwarding) as pacs,
        closing(open_ledger(node.data)) as ledger,
    ):

        def wait_for(state: str, count: int) -> None:
            while ledger.count_by("routings", "state").get(state, 0) != count:
                assert "held" not in ledger.count_by("routings", "state")
                time.sleep(0.02)

        def ours() -> float:
            store(fresh_copy(study, folder / "sent"), "QA_NODE", node.port)
            wait_for("pending", 1)
            taken = seconds(wait_for, "pending", 0)
            eventually(lambda: all(each["state"] == "done" for each in node.studies().values()))
            return taken

        def theirs() -> float:
            before = set(http(f"{pacs}/studies"))
            store(fresh_copy(study, folder / "sent"), "ORTHANC", pacs_port)
            return seconds(http, f"{pacs}/modalities/ai/store", list(set(http(f"{pacs}/studies")) - before))

        eventually(lambda: "Prefect answers" in node.log.read_text())
        times = alternate(runs, {"qa-node": ours, "Orthanc": theirs})
        assert count_stored is None or count_stored() == 2 * 840 * (runs + 1)
    return times


def run(scratch: Path, arguments: Namespace) -> None:
    study = write_study(scratch / "study")
    for name, destination in (("a second Orthanc", second_orthanc), ("storescp, which keeps nothing", sink)):
        show(
            f"Routing 840 files to {name}", compare(study, scratch / destination.__name__, destination, arguments.runs)
        )
