from contextlib import ExitStack

import pytest

from qa_node.node.folder import DataFolder
from qa_node.node.job import Job
from qa_node.node.ledger import Ledger
from qa_node.node.receiver import Receiver
from qa_node.node.server import Supervisor
from qa_node.pipeline.scoring import Model
from qa_node.settings import Settings
from tests.support.peers import eventually, free_port, send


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
    """The node's parts in this process, with a clock that the test moves and no Prefect."""

    def __init__(self, cleanup, folder, **settings):
        self.now, self.folder, self.worker = 1000.0, DataFolder(folder), IdleWorker()
        self.settings = Settings(data=folder, port=free_port(), **settings)
        with self.folder.owned():
            self.ledger = Ledger(self.folder.ledger, lambda: self.now)
        self.receiver = Receiver(self.settings, self.ledger)
        self.supervisor = Supervisor(self.settings, self.ledger, self.receiver, self.worker)
        self.receiver.start()
        cleanup.callback(self.receiver.stop)

    def send(self, datasets, **options):
        statuses = send(datasets, self.settings.port, **options)
        eventually(lambda: not self.receiver.open_associations())
        return set(statuses)

    def wait(self, seconds):
        self.now += seconds
        self.supervisor.tick()

    def work(self, seconds=60):
        self.drain(seconds)
        return self.study

    def drain(self, seconds=60):
        self.wait(seconds)
        while claim := self.ledger.claim():
            job = Job(claim, self.settings, self.ledger, Model())
            if job.is_due():
                for step in (job.plan_phases, job.subtract, job.score, job.report, job.deliver):
                    step()

    @property
    def study(self):
        (study,) = self.ledger.overview()
        return study


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as cleanup:
        yield lambda **settings: Bench(cleanup, tmp_path / "data", **settings)
