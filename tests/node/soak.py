"""A seeded soak test: many senders, while processes are killed, peers are down, files are harmed and the clock moves.

python -m tests.node.soak [--studies 200] [--kills 20] [--harms 3] [--seed 0]

An administrator acts only on what `qa-node status` shows. So if every study ends as it should, nothing was lost
silently.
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
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from qa_node.errors import UsageError
from qa_node.node.demo_peers import webhook
from qa_node.node.worklist import Worklist
from qa_node.runtime import spool
from qa_node.simulate.dicom import study_attributes
from tests.support.peers import Node, Pacs, associate, eventually, http
from tests.support.studies import SLICES, damage, faulty_study, small_study

SENDERS = 8
YEAR = 365 * 86400
# In the node's processes, time.time() is off by the seconds that this file holds.
MOVABLE_CLOCK = """
import pathlib, time
offset = pathlib.Path(__file__).with_name("clock-offset")
time.time = lambda real=time.time: real() + float(offset.read_text() or 0)
"""


class Patient:
    """One study, and what should become of it. Every fourth is faulty, and every second of those is released."""

    def __init__(self, number):
        self.name, self.is_faulty = f"Soak{number}", number % 4 == 3
        self.goes_to_ai = number % 8 != 7
        self.uid = study_attributes(self.name)["StudyInstanceUID"]
        self.acknowledged, self.is_sent = set(), False
        self.may_be_sent_twice = False

    def datasets(self):
        return (faulty_study if self.is_faulty else small_study)(self.name)


def has_no_more_files(first, later):
    """Of two footprints. Prefect's client opens eight files when it first connects, which may be between them."""
    return all(later_files <= files + 8 for (_, files), (_, later_files) in zip(first, later, strict=True))


class Soak:
    def __init__(self, folder, studies, kills, harms, seed):
        self.folder, self.kills, self.harms, self.random = folder, kills, harms, random.Random(seed)
        self.patients = [Patient(number) for number in range(studies)]
        self.extra = []  # the studies that a trouble sends
        self.pacs, self.ai = Pacs(), Pacs(title="AI")
        self.statuses, self.allowed, self.is_over = Counter(), 0, False

    # The scanners and the administrator

    def send(self, patient):
        """As a scanner does: what has not been acknowledged is sent again, and nothing else."""
        pending = patient.datasets()
        while pending and not self.is_over:
            association = associate(self.node.port)
            association.dimse_timeout = 30
            with suppress(RuntimeError):
                while pending and association.is_established:
                    self.statuses[status := association.send_c_store(pending[0]).get("Status")] += 1
                    if status != 0:
                        break
                    patient.acknowledged.add(pending.pop(0).SOPInstanceUID)
                    time.sleep(0.03)
            association.release()
            time.sleep(0.3 * bool(pending))
        patient.is_sent = True

    def send_in_turn(self, number):
        eventually(lambda: number < self.allowed or self.is_over, 7200)
        self.send(self.patients[number])

    def reports_of(self, patient):
        return [each for each in list(self.pacs.received.values()) if each.StudyInstanceUID == patient.uid]

    def alerts_of(self, study):
        return [alert for alert in self.alerts if study["id"] in alert["message"]]

    def look_after(self, patient, study):
        """Does what the node's status asks for. Returns whether the study has ended as it should."""
        if not patient.is_sent or study is None:
            return False
        is_routed = not patient.goes_to_ai or patient.acknowledged <= self.ai.received.keys()
        is_told = self.reports_of(patient) and (self.alerts_of(study) or not patient.is_faulty)
        if study["state"] == "failed":
            assert "send the whole study again" in study["reason"], study
            self.send(patient)
        elif study["state"] == "done":
            with Worklist(self.node.data) as worklist:
                is_held = "release" in study["actions"]
                if "ledger was lost" in (study["reason"] or "") and not (is_told and is_routed):
                    patient.may_be_sent_twice = True
                    worklist.retry(patient.uid)
                elif not is_routed and not study["has_images"]:
                    self.send(patient)
                elif not is_routed and is_held and patient.is_faulty:
                    worklist.release(patient.uid, by="soak")
        return study["state"] == "done" and study["delivery"] != "pending" and is_routed and is_told

    def settle(self):
        """Waits until every study that has been let in has ended as it should."""

        let_in = self.patients[: self.allowed] + self.extra

        def all_ended():
            with suppress(UsageError):  # the node is just building a new ledger, or has moved on
                studies = self.node.studies()
                ended = [self.look_after(each, studies.get(each.uid)) for each in let_in]
                return all(ended)

        eventually(all_ended, 1800)

    # The troubles

    def kill(self):
        """Kills the whole process group, the receiver alone, or the worker alone."""
        victim = self.random.choice(["group", "receiver", "worker"])
        if victim == "worker":
            return self.node.child("flows.worker").kill()
        (os.killpg if victim == "group" else os.kill)(self.node.process.pid, signal.SIGKILL)
        self.node.process.wait()
        self.node.start()

    @contextmanager
    def outage(self, peer):
        """Stops the PACS or the AI. Gives a further good study that is waiting for it, and that study's status."""
        peer.server.shutdown()
        patient = Patient(4 * (1000 + len(self.extra)))
        self.send(patient)

        def waiting():
            study = self.node.studies()[patient.uid]
            errors = [study["delivery_error"]] if peer is self.pacs else [each["reason"] for each in study["routes"]]
            return study["state"] == "done" and any(errors) and study

        yield patient, eventually(waiting, 600)
        self.extra.append(patient)
        peer.start()
        with Worklist(self.node.data) as worklist:
            worklist.retry_deliveries()
        eventually(lambda: self.look_after(patient, self.node.studies()[patient.uid]), 600)

    def harm_spool(self, harm):
        with self.outage(self.ai) as (_, study):
            harm(self.node.data / f"spool/{study['id']}.spool")

    def harm_report(self, harm):
        with self.outage(self.pacs) as (_, study):
            harm(study["report"])

    def delete_ledger(self):
        starts = self.node.starts()
        (self.node.data / "ledger.sqlite").unlink()
        eventually(lambda: self.node.starts() > starts)

    def damage_ledger(self):
        """The node must refuse it, and say what to do. The administrator does that."""
        os.killpg(self.node.process.pid, signal.SIGKILL)
        self.node.process.wait()
        for path in self.node.data.glob("ledger.sqlite*"):
            path.write_bytes(self.random.randbytes(8192))
        self.node.launch()
        assert self.node.process.wait(120) == 2 and "move it away" in self.node.log.read_text()
        for path in list(self.node.data.glob("ledger.sqlite*")):
            path.replace(self.folder / path.name)
        self.node.start()

    def move_clock(self):
        """A year ahead for some seconds, and then a year back for the rest of the test."""
        for seconds in (YEAR, -YEAR):
            (self.folder / "clock-offset").write_text(str(seconds))
            time.sleep(2)

    def kill_prefect(self):
        self.node.child("prefect_server").kill()

    def full_disk(self):
        """No file of the node may grow. Writes then fail as on a full disk, and that needs no privileges."""
        processes = [self.node.process.pid, self.node.child("flows.worker").pid]
        patient, refusals = Patient(4 * (1000 + len(self.extra))), self.statuses[0xA700]
        with ThreadPoolExecutor(1) as scanner:
            for limit in (1, resource.RLIM_INFINITY):
                for pid in processes:
                    with suppress(ProcessLookupError):
                        resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
                if limit == 1:
                    scanner.submit(self.send, patient)
                    eventually(lambda: self.statuses[0xA700] > refusals + 3)
        self.extra.append(patient)

    # The run

    def footprint(self):
        processes = [psutil.Process(self.node.process.pid), self.node.child("flows.worker")]
        return [(process.memory_info().rss / 1e6, process.num_fds()) for process in processes]

    def run(self):
        (self.folder / "sitecustomize.py").write_text(MOVABLE_CLOCK)
        (self.folder / "clock-offset").write_text("0")
        environment = {"QA_NODE_MIN_FREE_GB": "0", "QA_NODE_RETENTION_DAYS": "30", "PYTHONPATH": str(self.folder)}
        small_study()  # makes the phantom once, before the threads need it
        with self.pacs, self.ai, webhook() as (url, self.alerts), ThreadPoolExecutor(SENDERS) as senders:
            flags = ["--forward", self.pacs, "--route", self.ai, "--notify", url, "--idle-seconds", 3]
            with Node(self.folder, *flags, environment=environment) as self.node:
                sending = [senders.submit(self.send_in_turn, number) for number in range(len(self.patients))]
                try:
                    footprints = self.trouble_and_calm()
                finally:
                    self.is_over = True
                for each in sending:
                    each.result()
                running = {"flow_runs": {"state": {"type": {"any_": ["RUNNING", "PENDING"]}}}}
                eventually(lambda: not http(f"http://127.0.0.1:{self.node.ui_port}/api/flow_runs/filter", running))
        return self.verify(footprints)

    def trouble_and_calm(self):
        harms = [Path.unlink, damage, partial(Path.write_bytes, data=b"")] * self.harms
        troubles = [self.kill] * self.kills
        troubles += [self.kill_prefect, self.full_disk, self.move_clock, self.delete_ledger, self.damage_ledger]
        troubles += [partial(self.harm_spool, harm) for harm in harms[: self.harms]]
        troubles += [partial(self.harm_report, harm) for harm in harms[1 : self.harms + 1]]
        self.random.shuffle(troubles)
        count = len(self.patients)
        for index, trouble in enumerate(troubles, 1):
            self.allowed = count * 7 // 10 * index // len(troubles)
            time.sleep(self.random.uniform(0.2, 6))  # to hit studies that are arriving, assessed or routed
            trouble()
        footprints = []
        for self.allowed in (count * 3 // 4, count):  # the rest arrive in calm, to compare memory and open files
            self.settle()
            footprints.append(self.footprint())
        # The flows follow the verdicts, and each request to Prefect has a socket for a moment. A leak would stay.
        deadline = time.monotonic() + 60
        while not has_no_more_files(*footprints) and time.monotonic() < deadline:
            time.sleep(0.2)
            footprints[1] = self.footprint()
        return footprints

    def verify(self, footprints):
        records = [record for path in (self.node.data / "spool").iterdir() for record in spool.scan(path)]
        spooled, studies = {record.label.sop_uid for record in records if record}, self.node.studies()
        times_routed, repeats = Counter(each[0] for each in self.ai.stored), 0
        for patient in self.patients + self.extra:
            assert len(patient.acknowledged) == 2 * SLICES and patient.acknowledged <= spooled
            routed = [times_routed[uid] for uid in patient.acknowledged]
            assert all(routed) if patient.goes_to_ai else not any(routed)
            reports, alerts = self.reports_of(patient), self.alerts_of(studies[patient.uid])
            verdict = "flag" if patient.is_faulty else "pass"
            assert all(f"qa-node {verdict}" in each.SeriesDescription for each in reports)
            assert {each.PatientID for each in reports} == {f"PHANTOM-{patient.name}"}
            assert bool(alerts) == patient.is_faulty
            if not patient.may_be_sent_twice:
                assert len(reports) == 1
                repeats += sum(routed) - sum(map(bool, routed)) + len(alerts[1:])
        # A kill can fall between an acknowledgement and its entry in the ledger.
        assert repeats <= self.kills + 3
        for (memory, _), (later_memory, _) in zip(*footprints, strict=True):
            assert later_memory < 1.15 * memory + 20, footprints
        assert has_no_more_files(*footprints), footprints
        return (
            f"{len(spooled)} objects, {len(self.pacs.received)} reports, {len(times_routed)} objects routed, "
            f"{repeats} repeats, {len(self.alerts)} alerts, statuses {dict(self.statuses)}, (MB, files) {footprints}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name, default in (("studies", 200), ("kills", 20), ("harms", 3), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        print("passed:", Soak(Path(scratch), **vars(parser.parse_args())).run())
