import copy
import logging
import pickle
import socketserver
import threading
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import lru_cache, partial

import pytest
from pynetdicom.transport import AssociationServer

from qa_node.node.assessing import LoadedModels
from qa_node.node.demo_peers import webhook
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.notifier import Notifier
from qa_node.node.outbox import deliver_due
from qa_node.node.receiver import Receiver
from qa_node.node.recovery import recover
from qa_node.node.retention import purge_due
from qa_node.node.router import Router
from qa_node.node.supervisor import Supervisor
from qa_node.node.worker import Worker
from qa_node.node.worklist import Worklist
from qa_node.pipeline import scoring
from qa_node.quality.assess import assess_quality
from qa_node.settings import Settings
from tests.support.peers import Pacs, eventually, free_port, send
from tests.support.studies import small_study


class IdleWorker:
    name, is_running, memory, killed = "worker", True, 0, 0

    def keep_running(self):
        pass

    def take_exit_status(self):
        return None

    def memory_bytes(self):
        return self.memory

    def kill(self):
        self.killed += 1


class Bench:
    """The node's parts in this process, with a clock that the test moves, no threads of their own and no Prefect."""

    def __init__(self, folder, **settings):
        self.now, self.folder, self.worker_process = 1000.0, DataFolder(folder), IdleWorker()
        self.settings = Settings(data=folder, port=free_port(), **settings)
        self._cleanup = ExitStack()
        with self.folder.owned():
            self.ledger = self._cleanup.enter_context(closing(Ledger(self.folder.ledger, lambda: self.now)))
        recover(self.folder, self.ledger, self.settings)
        self.receiver = Receiver(self.settings, self.ledger)
        self.supervisor = Supervisor(self.settings, self.ledger, self.receiver, self.worker_process)
        self.worker = Worker(self.ledger, LoadedModels(self.settings))
        self.notifiers = [Notifier(url, 1) for url in self.settings.notify]
        self.worklist = self._cleanup.enter_context(Worklist(folder, self.settings))
        self.receiver.start()
        self._cleanup.callback(self.receiver.stop)

    def stop(self):
        self._cleanup.close()

    def send(self, datasets, **options):
        statuses = send(datasets, self.settings.port, **options)
        self.wait_for_senders()
        return set(statuses)

    def wait_for_senders(self):
        eventually(lambda: not any(each.is_alive() for each in list(self.receiver._sendings)))

    def wait(self, seconds):
        """Moves the clock, and lets the main process purge and queue."""
        self.now += seconds
        purge_due(self.settings, self.ledger, self.receiver.lock_of)
        self.supervisor.tick()
        self.supervisor.queue_quiet_studies()

    def assess(self):
        while self.worker.step() == 0:
            pass

    def deliver(self):
        deliver_due(self.settings, self.ledger)
        for route in self.settings.route:
            Router(route, self.settings, self.ledger, threading.Event()).send_due()
        for notifier in self.notifiers:
            notifier.send_due(self.ledger, with_accession=self.settings.notify_accession)

    def drain(self, seconds=60):
        self.wait(seconds)
        self.assess()
        self.deliver()

    def work(self, seconds=60):
        self.drain(seconds)
        return self.study

    @property
    def study(self):
        (study,) = self.worklist.studies()
        return study

    @property
    def spool(self):
        return self.folder.spool(self.study.id)

    def failing(self):
        return {part for part, works in self.supervisor.health().items() if not works} - {"prefect"}


@lru_cache(16)
def _quality_of(pickled_arguments):
    return assess_quality(*pickle.loads(pickled_arguments))


def _quality_measured_once(scan, profile):
    later = tuple(phase._replace(load=partial(copy.copy, phase.load())) for phase in scan.later_posts)
    return _quality_of(pickle.dumps((replace(scan, later_posts=later), profile)))


@pytest.fixture(autouse=True)
def _without_waste(monkeypatch):
    """The tests send the same few phantoms, so each is measured once. A server stops after 0.02 s, and not 0.5 s."""
    monkeypatch.setattr(scoring, "assess_quality", _quality_measured_once)
    server = socketserver.BaseServer
    monkeypatch.setattr(server.serve_forever, "__defaults__", (0.02,))
    monkeypatch.setattr(AssociationServer, "service_actions", server.service_actions)  # it only collects garbage


@pytest.fixture
def bench(tmp_path):
    """Starts a node with these settings. A second call stops the first node, and uses the same folder."""
    nodes = []

    def start(**settings):
        if nodes:
            nodes.pop().stop()
        nodes.append(Bench(tmp_path / "data", **settings))
        return nodes[0]

    yield start
    for node in nodes:
        node.stop()


@pytest.fixture
def images():
    """A good study: two phases of 18 slices."""
    return small_study()


@pytest.fixture
def pacs():
    with Pacs() as server:
        yield server


@pytest.fixture
def hook():
    """The URL of a webhook, and what has been posted to it."""
    with webhook() as (url, posted):
        yield f"{url}?token=a%2Fb", posted


@pytest.fixture
def log(caplog, monkeypatch):
    logger = logging.getLogger("qa_node")
    monkeypatch.setattr(logger, "propagate", False)  # or the root logger would capture each line a second time
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
