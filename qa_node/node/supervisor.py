"""The main process's regular duties: watch the children, queue complete studies, and say whether all is well."""

import logging

import psutil

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.notifier import target_of
from qa_node.node.receiver import Receiver
from qa_node.runtime.children import Child
from qa_node.settings import Settings

log = logging.getLogger(__name__)

_SAVE_CLOCK_SECONDS = 60
_WORKER_SHARE_OF_MEMORY = 0.75
_WRONG_SETTINGS = 2  # the worker's exit status


class Supervisor:
    """`prefect` is the node's own Prefect server, or None if it uses another."""

    def __init__(
        self, settings: Settings, ledger: Ledger, receiver: Receiver, worker: Child, prefect: Child | None = None
    ) -> None:
        self._settings, self._ledger, self._receiver = settings, ledger, receiver
        self._worker, self._prefect = worker, prefect
        self._folder = DataFolder(settings.data_folder())
        self._clock_saved = ledger.clock()
        self._reason_to_requeue: str | None = None  # kept until the ledger has it, which a full disk may delay
        self._memory_limit = _WORKER_SHARE_OF_MEMORY * psutil.virtual_memory().total
        if settings.worker_memory_gb:
            self._memory_limit = settings.worker_memory_gb * 1e9

    def health(self) -> dict[str, bool]:
        """Returns whether each part of the node works. docs/node.md says what each one means."""
        settings, ledger = self._settings, self._ledger
        failing_routes = {route for route, has_failed in ledger.routings.pending_routes().items() if has_failed}
        prefect_runs = self._prefect is None or self._prefect.is_running
        return {
            "disk": self._folder.free_bytes() >= settings.min_free_bytes,
            "worker": self._worker.is_running,
            "prefect": prefect_runs and bool(ledger.recall("prefect_answers")),
            "assessment": not ledger.studies.any_failed(),
            "outbox": not ledger.reports.any_in_trouble(),
            "routes": failing_routes.isdisjoint(route.label for route in settings.route),
            "alerts": ledger.alerts.failing_targets().isdisjoint(map(target_of, settings.notify)),
        }

    def tick(self) -> None:
        """Watches the children, and saves the clock. Raises UsageError if the worker cannot run with these settings."""
        self._watch_worker()
        self._worker.keep_running()
        if self._prefect:
            if (status := self._prefect.take_exit_status()) is not None:
                log.error("prefect ended with status %d, and is restarted; see %s", status, self._prefect.output)
            self._prefect.keep_running()
        if self._ledger.clock() >= self._clock_saved + _SAVE_CLOCK_SECONDS:
            self._ledger.save_clock()
            self._clock_saved = self._ledger.clock()

    def queue_quiet_studies(self) -> None:
        """Queues each study of which nothing has come for long enough."""
        settings, sending = self._settings, self._receiver.still_coming()
        self._ledger.studies.queue_quiet(settings.idle_seconds, settings.pair_wait_seconds, sending)

    def _watch_worker(self) -> None:
        """Restarts a worker that has ended, takes too long or needs too much memory. Its study is tried again."""
        if self._reason_to_requeue is None:
            self._reason_to_requeue = self._trouble_of_worker()
            if self._reason_to_requeue is None:
                return
            self._worker.kill()
            log.error("restarting the worker: %s", self._reason_to_requeue)
        self._ledger.note_worker_ended(self._reason_to_requeue)
        self._reason_to_requeue = None

    def _trouble_of_worker(self) -> str | None:
        worker, timeout = self._worker, self._settings.study_timeout_seconds
        if worker.is_running and self._ledger.seconds_on_one_study() > timeout:
            return f"it took longer than study_timeout_seconds ({timeout:g})"
        if worker.memory_bytes() > self._memory_limit:
            return f"the worker needed more than worker_memory_gb ({self._memory_limit / 1e9:.1f})"
        status = worker.take_exit_status()
        if status == _WRONG_SETTINGS:
            raise UsageError("the worker cannot run; see its message above")
        return None if status is None else f"the worker ended with status {status}"
