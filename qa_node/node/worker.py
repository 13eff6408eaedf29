"""The worker's loop: early assessments first, then one queued study at a time."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing

from qa_node.cohort.store import AuditStore
from qa_node.errors import UsageError
from qa_node.node.early import EarlyAssessor
from qa_node.node.job import Job
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Priority
from qa_node.node.models import Models
from qa_node.node.trend_watch import TrendWatch
from qa_node.runtime.database import DamagedDatabaseError
from qa_node.runtime.failures import cannot_write, log_failure
from qa_node.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_PAUSE_AFTER_ERROR_SECONDS = 2  # lets a passing lack of memory pass


def run_steps(job: Job) -> None:
    """Runs a job's steps without Prefect."""
    for step in job.steps().values():
        step()


class Worker:
    """Assesses the studies that the ledger has queued. `run_job` runs the steps for an MR study."""

    def __init__(
        self, settings: Settings, ledger: Ledger, models: Models, run_job: Callable[[Job], None] = run_steps
    ) -> None:
        self._settings, self._ledger, self._models, self._run_job = settings, ledger, models, run_job
        self._early = EarlyAssessor(settings, ledger, models)
        self._trends = TrendWatch(settings, ledger)
        self._unrecorded_failure: tuple[str, bool] | None = None
        try:  # opening it upgrades it, which removes the patient data that release 0.1.0 stored there
            with closing(AuditStore(settings.data_folder())):
                pass
        except (DamagedDatabaseError, sqlite3.Error) as error:
            log.error("%s", error)

    def work(self, stopping: threading.Event) -> None:
        """Works until `stopping` is set. Raises UsageError if the ledger is damaged."""
        while not stopping.is_set():
            try:
                pause = self.step()
            except sqlite3.Error as error:
                log.error("the ledger cannot be written: %s", error)
                pause = _PAUSE_AFTER_ERROR_SECONDS
            stopping.wait(pause)

    def step(self) -> float:
        """Does the next piece of work, if there is any. Returns the seconds to wait before the next call."""
        self._record_failure()
        self._early.assess_due()
        claim = self._ledger.studies.claim()
        if claim is None:
            self._trends.update()
            return _POLL_SECONDS
        try:
            job = Job(claim, self._settings, self._ledger, self._models)
            if job.is_due(self._early.headers_of(claim.id)):
                # A flow run costs more time and space than a study without MR images does.
                (run_steps if claim.priority == Priority.NOT_MR else self._run_job)(job)
                self._trends.note(claim)
        except Exception as error:  # no study may end the worker
            if isinstance(error, UsageError) and self._ledger.damage:
                raise
            log_failure(f"study {claim.id}", error)
            disk_failed = cannot_write(error) or isinstance(error, sqlite3.OperationalError)
            self._unrecorded_failure = f"the assessment failed with {type(error).__name__}", not disk_failed
            self._record_failure()
            return _PAUSE_AFTER_ERROR_SECONDS
        return 0

    def _record_failure(self) -> None:
        """On a full disk this may fail too, and is then repeated. A full disk costs a study none of its attempts."""
        if self._unrecorded_failure:
            reason, counts = self._unrecorded_failure
            self._ledger.studies.requeue_unfinished(reason, counts=counts)
            self._unrecorded_failure = None
