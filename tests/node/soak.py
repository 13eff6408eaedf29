"""A seeded soak: many senders, kill -9 at random moments, a PACS outage, a Prefect outage and a full disk.

python -m tests.node.soak [--studies 200] [--kills 20] [--seed 0]
"""

import argparse
import os
import random
import resource
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from qa_node.node import spool
from qa_node.simulate.dicom import study_datasets
from tests.support.peers import Node, Pacs, associate, eventually, http
from tests.support.phantoms import phases

SENDERS = 8


class Soak:
    def __init__(self, folder, studies, kills, seed):
        self.studies, self.kills, self.random = studies, kills, random.Random(seed)
        self.pacs = Pacs()
        self.node = Node(folder, "--forward", self.pacs, "--idle-seconds", 3, environment={"QA_NODE_MIN_FREE_GB": "0"})
        self.acknowledged, self.statuses, self.allowed = set(), Counter(), 0

    def deliver(self, number):
        """As a scanner does: what has not been acknowledged is sent again, and nothing else."""
        eventually(lambda: number < self.allowed, 3600)
        pending = study_datasets([phase.with_voxels(phase.voxels[4:14]) for phase in phases()[:2]], f"S{number}")
        while pending:
            association = associate(self.node.port)
            association.dimse_timeout = 10
            with suppress(RuntimeError):
                while pending and association.is_established:
                    self.statuses[status := association.send_c_store(pending[0]).get("Status")] += 1
                    if status != 0:
                        break
                    self.acknowledged.add(pending.pop(0).SOPInstanceUID)
                    time.sleep(0.05)
            association.release()
            time.sleep(0.3 * bool(pending))

    def kill(self):
        """The whole process group, the receiver alone, or the worker alone."""
        victim = self.random.choice(["group", "receiver", "worker"])
        if victim == "worker":
            return self.node.child("flows.worker").kill()
        (os.killpg if victim == "group" else os.kill)(self.node.process.pid, signal.SIGKILL)
        self.node.process.wait()
        self.node.start()

    def pacs_outage(self):
        self.pacs.server.shutdown()
        eventually(lambda: any(study["delivery_error"] for study in self.node.studies().values()))
        self.pacs.start()

    def prefect_outage(self):
        self.node.child("prefect_server").kill()

    def full_disk(self):
        """No file of the node may grow: the same failed writes as on a full disk, with no privileges needed."""
        processes = [self.node.process.pid, self.node.child("flows.worker").pid]
        refusals = self.statuses[0xA700]
        for limit in (1, resource.RLIM_INFINITY):
            for pid in processes:
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            self.allowed += 1
            eventually(lambda: self.statuses[0xA700] > refusals + 3)

    def finished(self):
        return sum(study["state"] == "done" and study["delivery"] == "sent" for study in self.node.studies().values())

    def footprint(self):
        processes = [psutil.Process(self.node.process.pid), self.node.child("flows.worker")]
        return [(process.memory_info().rss / 1e6, process.num_fds()) for process in processes]

    def run(self):
        troubles = [self.kill] * self.kills + [self.pacs_outage, self.prefect_outage, self.full_disk]
        self.random.shuffle(troubles)
        calm = self.studies * 7 // 10  # the rest arrive undisturbed, to compare memory and open files
        with self.pacs, self.node, ThreadPoolExecutor(SENDERS) as senders:
            sending = [senders.submit(self.deliver, number) for number in range(self.studies)]
            for index, trouble in enumerate(troubles, 1):
                if self.random.random() < 0.6:  # let it get to work, so that assessments are hit too
                    done, self.allowed = self.finished(), self.allowed + 1
                    eventually(lambda done=done: self.finished() > done)
                self.allowed = max(self.allowed + 1, calm * index // len(troubles))
                time.sleep(0 if trouble == self.pacs_outage else self.random.uniform(0.2, 1.5))
                trouble()
            prints = []
            for least in (self.studies * 3 // 4, self.studies):
                self.allowed = max(self.allowed + 1, least)
                eventually(lambda: self.finished() >= min(self.allowed, self.studies), 900)
                prints.append(self.footprint())
            for each in sending:
                each.result()
            running = {"flow_runs": {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}}
            eventually(lambda: not http(f"http://127.0.0.1:{self.node.ui_port}/api/flow_runs/filter", running), 60)
        return self.verify(prints)

    def verify(self, prints):
        spooled = {
            record.label.sop_uid for path in (self.node.data / "spool").iterdir() for record in spool.recover(path, 0)
        }
        assert len(self.acknowledged) == 20 * self.studies and self.acknowledged <= spooled
        reports = list(self.pacs.received.values())
        replaced = {
            cited.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
            for report in reports
            for cited in report.get("PredecessorDocumentsSequence", [])
        }
        current = [report for report in reports if report.SOPInstanceUID not in replaced]
        assert len(current) == len({report.StudyInstanceUID for report in current}) == self.studies
        assert all(report.SeriesDescription.startswith("qa-node pass") for report in current)
        for (memory, files), (later_memory, later_files) in zip(*prints, strict=True):
            assert later_memory < 1.15 * memory + 20 and later_files <= files + 8, prints
        return f"{len(spooled)} instances, {len(reports)} reports, statuses {dict(self.statuses)}, (MB, files) {prints}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name, default in (("studies", 200), ("kills", 20), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        print("passed:", Soak(Path(scratch), **vars(parser.parse_args())).run())
