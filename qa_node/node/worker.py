"""The worker's loop: early assessments first, then one queued study at a time."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing

from qa_node.cohort.store import AuditStore
from qa_node.errors import UsageError
from qa_node.node.assessing import LoadedModels
from qa_node.node.early import EarlyAssessor
from qa_node.node.job import StudyJob
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Priority
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.study_run import StudyRun
from qa_node.node.trend_watch import TrendWatch
from qa_node.runtime.database import DamagedDatabaseError
from qa_node.runtime.failures import cannot_write, log_failure

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_PAUSE_AFTER_ERROR_SECONDS = 2  # lets a passing lack of memory pass


class Worker:
    """Assesses the studies that the ledger has queued. `new_run` gives the run for the id of an MR study."""

    def __init__(self, ledger: Ledger, models: LoadedModels, new_run: Callable[[str], StudyRun] = StudyRun) -> None:
        settings = models.settings
        self._ledger, self._models, self._new_run = ledger, models, new_run
        self._early = EarlyAssessor(settings, ledger, self._new_job)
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
        self._early.keep_only([])

    def step(self) -> float:
        """Does the next piece of work, if there is any. Returns the seconds to wait before the next call."""
        self._record_failure()
        self._early.assess_due()
        claim = self._ledger.studies.claim()
        if claim is None:
            self._trends.update()
            return _POLL_SECONDS
        job = self._early.take_job(claim)
        try:
            job.complete(claim)
            if job.run.assessment:
                self._trends.note(claim)
        except Exception as error:  # no study may end the worker
            if isinstance(error, UsageError) and self._ledger.damage:
                raise
            log_failure(f"study {claim.id}", error)
            job.run.failure = type(error).__name__
            disk_failed = cannot_write(error) or isinstance(error, sqlite3.OperationalError)
            self._unrecorded_failure = f"the assessment failed with {job.run.failure}", not disk_failed
            self._record_failure()
            return _PAUSE_AFTER_ERROR_SECONDS
        finally:
            job.run.end()
        return 0

    def _new_job(self, row: StudyRow) -> StudyJob:
        """A run in Prefect would cost more time and space than a study without MR images does."""
        new_run = StudyRun if row.priority == Priority.NOT_MR else self._new_run
        return StudyJob(new_run(row.id), self._ledger, self._models)

    def _record_failure(self) -> None:
        """On a full disk this may fail too, and is then repeated. A full disk costs a study none of its attempts."""
        if self._unrecorded_failure:
            reason, counts = self._unrecorded_failure
            self._ledger.studies.requeue_unfinished(reason, counts=counts)
            self._unrecorded_failure = None
