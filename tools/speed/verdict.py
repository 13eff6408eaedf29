"""From a complete study to its report at the PACS, beside dcm2niix and anomalib."""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import psutil

from qa_node.node.ledger import Ledger, open_ledger
from qa_node.node.outbox import SR_CLASSES
from qa_node.node.worklist import Worklist
from tests.support.peers import Node, Pacs, eventually
from tools.speed.fitting import crops_of, fitted, measured_patients
from tools.speed.peers import anomalib, dcm2niix, saved
from tools.speed.study import fresh_copy, store, write_study
from tools.speed.timing import seconds, show

AFTER_WAIT, NO_WAIT = "from the end of the idle time", "from the last instance, with no wait"
_AFTERMATH_SECONDS = 0.5  # in which Prefect records the run


class TimedNode:
    """Times the reports of a running node. `times` and `processor` have a list for AFTER_WAIT and one for NO_WAIT."""

    def __init__(self, node: Node, pacs: Pacs, ledger: Ledger, study: Path, idle_seconds: float) -> None:
        self.node, self.pacs, self.ledger, self.study, self.idle_seconds = node, pacs, ledger, study, idle_seconds
        self.times: dict[str, list[float]] = defaultdict(list)
        self.processor: dict[str, list[float]] = defaultdict(list)

    def processor_seconds(self) -> float:
        """Those of the main process, the worker and Prefect's server together."""
        main = psutil.Process(self.node.process.pid)
        return sum(sum(each.cpu_times()[:2]) for each in [main, *main.children()])

    def measure(self, kind: str) -> None:
        """Sends the study under new UIDs. With NO_WAIT, `complete` ends the idle time at once."""
        self.pacs.received.clear()
        store(fresh_copy(self.study, self.study.with_name("sent")), "QA_NODE", self.node.port)
        (row,), before = self.ledger.studies.unfinished(), self.processor_seconds()
        if kind == NO_WAIT:
            with Worklist(self.node.data) as worklist:
                worklist.complete(row.id)
        start = row.last_received + (self.idle_seconds if kind == AFTER_WAIT else 0)
        while not self.pacs.received:
            assert self.ledger.clock() < start + 120
            time.sleep(0.005)
        taken, (report,) = self.ledger.clock() - start, self.pacs.received.values()
        assert report.SeriesDescription.startswith("qa-node pass")
        eventually(lambda: (now := self.ledger.studies.get(row.id)) and now.state == "done")
        time.sleep(_AFTERMATH_SECONDS)
        self.times[kind].append(taken)
        self.processor[kind].append(self.processor_seconds() - before)

    def warm_up(self, prefect_answers: bool = True) -> float:
        """Returns the seconds for the worker's first study."""
        eventually(lambda: self.ledger.recall("prefect_answers") == prefect_answers)
        self.measure(NO_WAIT)
        self.processor.clear()
        return self.times.pop(NO_WAIT)[0]

    def show_processor_time(self, title: str) -> None:
        for kind, each in self.processor.items():
            print(f"  processor time after the transfer, {title}, {kind}: {median(each):.2f} s")


@contextmanager
def timed_node(
    folder: Path, study: Path, idle_seconds: float, *flags: str | Path, environment: dict[str, str] | None = None
) -> Iterator[TimedNode]:
    folder.mkdir()
    (folder / "s.toml").write_text("retention_days = 0")
    all_flags = [*flags, "--idle-seconds", idle_seconds, "--config", folder / "s.toml"]
    with (
        Pacs(classes=SR_CLASSES) as pacs,  # with all classes, it would itself take 0.04 s to accept an association
        Node(folder, *all_flags, "--forward", pacs, environment=environment) as node,
        closing(open_ledger(node.data)) as ledger,
    ):
        yield TimedNode(node, pacs, ledger, study, idle_seconds)


def run(scratch: Path, arguments: Namespace) -> None:
    study, train, theirs = write_study(scratch / "study"), measured_patients(), []
    fitted(train).save(scratch / "model")
    with (
        timed_node(scratch / "node", study, arguments.idle_seconds, "--model", scratch / "model") as ours,
        anomalib(arguments.peer, scratch) as peer,
    ):
        peer("fit_quickly", saved(crops_of(train), scratch / "train"))
        first = ours.warm_up()
        for _ in range(arguments.runs):
            for kind in (AFTER_WAIT, NO_WAIT, AFTER_WAIT):
                ours.measure(kind)
            theirs.append(dcm2niix(study, scratch / "nifti") + seconds(peer, "study", scratch / "nifti"))
    for kind, times in ours.times.items():
        show(f"A study of 840 files to its report, {kind}", {"qa-node": times, "dcm2niix + anomalib": theirs})
    ours.show_processor_time("with Prefect")
    print(f"  the worker's first study, with no wait: {first:.2f} s")
