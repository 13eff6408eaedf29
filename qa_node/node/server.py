"""The node's main process: it receives, closes quiet studies, retries deliveries and watches its children."""

import logging
import os
import signal
import sqlite3
import threading
from collections.abc import Callable
from contextlib import ExitStack

import psutil

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.health import start_http
from qa_node.node.ledger import Ledger
from qa_node.node.outbox import deliver_due
from qa_node.node.receiver import Receiver
from qa_node.runtime.children import Child
from qa_node.settings import Settings

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_DRAIN_SECONDS = 20


class Supervisor:
    """Keeps the worker and Prefect running, queues complete studies, and deletes old images."""

    def __init__(
        self, settings: Settings, ledger: Ledger, receiver: Receiver, worker: Child, prefect: Child | None = None
    ) -> None:
        self._settings, self._ledger, self._receiver = settings, ledger, receiver
        self._worker, self._prefect = worker, prefect
        self._children = [prefect, worker] if prefect else [worker]
        self._folder = DataFolder(settings.data_folder())

    def health(self) -> dict[str, bool]:
        """Returns whether each part of the node works."""
        disk = self._folder.free_bytes() >= self._settings.min_free_bytes
        return {"disk": disk} | {child.name: child.is_running for child in self._children}

    def tick(self) -> None:
        """Does all that is due now."""
        self._watch_worker()
        if self._prefect and (status := self._prefect.take_exit_status()) is not None:
            log.error("prefect ended with status %d, and is restarted; see %s", status, self._prefect.output)
        for child in self._children:
            child.keep_running()
        self._purge()
        settings = self._settings
        self._ledger.queue_quiet(settings.idle_seconds, settings.pair_wait_seconds, self._receiver.still_coming())

    def _watch_worker(self) -> None:
        settings, worker = self._settings, self._worker
        limit = (settings.worker_memory_gb or 0) * 1e9 or 0.75 * psutil.virtual_memory().total
        if worker.is_running and self._ledger.seconds_assessing() > settings.study_timeout_seconds:
            reason = f"it took longer than study_timeout_seconds ({settings.study_timeout_seconds:g})"
        elif worker.memory_bytes() > limit:
            reason = f"the worker needed more than worker_memory_gb ({limit / 1e9:.1f})"
        elif (status := worker.take_exit_status()) is not None:
            if status == 2:
                raise UsageError("the worker cannot start with these settings; see its message above")
            reason = f"the worker ended with status {status}"
        else:
            return
        worker.kill()
        log.error("restarting the worker: %s", reason)
        self._ledger.requeue_unfinished(reason)

    def _purge(self) -> None:
        days = self._settings.retention_days
        seconds = None if days is None else days * 86400
        for study_id in self._ledger.purgeable(seconds)[:20]:
            with self._receiver.lock_of(study_id):
                if self._ledger.purgeable(seconds, study_id):
                    self._ledger.purge(study_id)
                    self._folder.spool(study_id).unlink(missing_ok=True)
                    log.info("study %s: images removed", study_id)


def run(settings: Settings, make_children: Callable[[], tuple[Child, Child | None]]) -> None:
    """Runs the node until SIGINT or SIGTERM. Open associations and the current assessment may then finish.

    `make_children` returns the worker, and Prefect's server if the node needs its own.
    """
    folder, stopping = DataFolder(settings.data_folder()), threading.Event()

    def repeat(step: Callable[[], None]) -> None:
        while not stopping.wait(_TICK_SECONDS):
            try:
                step()
            except (OSError, sqlite3.Error) as error:
                log.error("the data folder cannot be written: %s", error)
                stopping.wait(2)

    with folder.owned(), ExitStack() as cleanup:
        os.umask(0o077)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        ledger = Ledger(folder.ledger)
        worker, prefect = make_children()
        ledger.requeue_unfinished("the node ended during the assessment")
        ledger.hurry_deliveries()
        for child in filter(None, [prefect, worker]):
            cleanup.callback(child.stop)
        receiver = Receiver(settings, ledger)
        supervisor = Supervisor(settings, ledger, receiver, worker, prefect)
        if settings.http_port:
            start_http(settings, ledger, receiver, supervisor.health)
        receiver.start()
        cleanup.callback(receiver.stop, _DRAIN_SECONDS)
        log.info("listening as %s on %s:%d", settings.ae_title, settings.host, settings.port)
        threading.Thread(target=repeat, args=[lambda: deliver_due(settings, ledger)], daemon=True).start()
        repeat(supervisor.tick)
        log.info("stopping")
