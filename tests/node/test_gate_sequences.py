"""Whatever happens in whatever order, the AI gets no image with a fault that was neither tolerated nor seen.

The receiver, the ledger, the choice of the run, the gate and the router are the real ones. Only the scoring is
replaced: each tiny run is given its faults when it is made.
"""

import random
from collections import Counter
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

from qa_node.errors import UsageError
from qa_node.imaging.volume import Volume
from qa_node.pipeline.study import STEPS, StudyCheck, assess
from qa_node.results import Assessment
from qa_node.taxonomy import Code, Finding
from tests.node.conftest import Bench
from tests.node.runs import capture, routed, run, uids

FAULTS = [(Code.MISREGISTRATION, "left"), (Code.MISREGISTRATION, "right"), (Code.LOW_SNR, None)]
TOLERATED = [[], [], [Code.LOW_SNR], [Code.MISREGISTRATION]]
SLICES = 4


@cache
def tiny_run(attempt):
    volumes = np.random.default_rng(attempt).uniform(100, 900, (2, SLICES, 16, 16))
    return run(attempt, *(Volume(voxels, np.diag([20.0, 20.0, 30.0, 1.0])) for voxels in volumes))


class Hospital:
    """One study. `faults` has those of each attempt at its run, and `seen` those that a release has shown."""

    def __init__(self, folder, ai, seed):
        self.folder, self.ai, self.random, self.node = folder, ai, random.Random(seed), None
        self.faults, self.attempt_of, self.seen, self.dialog = [], {}, set(), None
        self.received, self.is_aborted, self.totals = set(), False, Counter()

    def live(self, steps):
        weights = {self.scan: 5, self.work: 6, self.release: 5, self.restart: 2, self.send_again: 2, self.look: 2}
        weights |= {self.switch_ai: 2, self.deliver: 1, self.retry: 1, self.add_capture: 1}
        try:
            for step in [self.restart, self.scan, *self.random.choices(list(weights), weights.values(), k=steps)]:
                print(step.__name__, self.faults[-1:], self.is_aborted)
                step()
        finally:
            self.node.stop()

    def chance(self, share):
        return self.random.random() < share

    def assess(self, loaded, model):
        if loaded.problem:
            return assess(loaded, model)
        attempt = self.attempt_of[loaded.plan.used[-1].frames[0].source.name]
        findings = tuple(Finding(code, "A fault.", side) for code, side in sorted(self.faults[attempt], key=str))
        study = loaded.study
        assessment = Assessment(
            study.id, study.source, study.uid, float(bool(findings)), loaded.plan.phases_json(), findings
        )
        return StudyCheck(**vars(loaded) | {"assessment": assessment})

    def restart(self):
        if self.node:
            self.node.stop()
        self.tolerate = self.random.choice(TOLERATED)
        self.node = Bench(self.folder, route=[{"to": str(self.ai), "tolerate": self.tolerate}])
        self.deliver()

    def scan(self):
        """An abort comes after the last image, so that nothing but the abort says that the run may be incomplete."""
        images = tiny_run(len(self.faults))
        self.attempt_of |= dict.fromkeys(uids(images), len(self.faults))
        is_no_better = self.faults and self.chance(0.5)
        self.faults.append(self.faults[-1] if is_no_better else {fault for fault in FAULTS if self.chance(0.4)})
        self.is_aborted = self.chance(0.2)
        self.node.send(images, abort=self.is_aborted)
        if self.chance(0.6):
            self.work()

    def send_again(self):
        images, whole = tiny_run(len(self.faults) - 1), self.chance(0.4)
        self.node.send(images if whole else images[:1])
        self.is_aborted &= not whole

    def add_capture(self):
        self.node.send(capture(), title="VIEWER")

    def switch_ai(self):
        self.ai.status = 0xA700 if self.chance(0.4) else 0

    def look(self):
        """The person sees the verdict on the latest run, if there is one."""
        study, attempt = self.node.study, len(self.faults) - 1
        shown = {(attempt, fault.code, fault.side) for fault in study.faults} if study.verdict else set()
        self.dialog = study.seen, shown

    def release(self):
        if self.chance(0.6) or not self.dialog:
            self.look()
        with suppress(UsageError):
            self.node.worklist.release(self.node.study.id, by="me", seen=self.dialog[0])
            self.seen |= self.dialog[1]

    def retry(self):
        with suppress(UsageError):
            self.node.worklist.retry(self.node.study.id)

    def unexcused(self, attempt):
        faults = {(code, side) for code, side in self.faults[attempt] if code not in self.tolerate}
        if self.is_aborted and attempt == len(self.faults) - 1:
            faults.add(("transfer_aborted", None))
        return {fault for fault in faults if (attempt, *fault) not in self.seen}

    def deliver(self):
        self.node.deliver()
        for uid in set(routed(self.ai)) & self.attempt_of.keys() - self.received:
            assert not self.unexcused(self.attempt_of[uid])
            self.totals["excused" if self.faults[self.attempt_of[uid]] else "sound"] += 1
        self.received |= set(routed(self.ai))

    def work(self):
        """After it, the latest run is at the AI, unless there is a reason to hold it."""
        self.node.wait(1800)
        self.node.assess()
        self.deliver()
        latest = len(self.faults) - 1
        if self.unexcused(latest):
            self.totals["held"] += 1
        elif not self.ai.status:
            assert self.received >= set(uids(tiny_run(latest)))


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 30), marks=pytest.mark.slow)], ids=str)
def test_the_ai_gets_no_fault_that_was_neither_tolerated_nor_seen(tmp_path, ai, monkeypatch, seeds):
    monkeypatch.setitem(STEPS, "convert and subtract", lambda planned, model: planned)
    totals = Counter()
    for seed in seeds:
        print("seed", seed)
        hospital, ai.stored, ai.status = Hospital(tmp_path / str(seed), ai, seed), [], 0
        monkeypatch.setitem(STEPS, "score", hospital.assess)
        hospital.live(steps=30)
        totals += hospital.totals
    assert totals.keys() == {"sound", "excused", "held"}
