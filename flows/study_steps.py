"""The steps of one job, which either Prefect's tasks or the worker itself can run. Each runs once, and in order."""

import logging
import threading
import time
from collections import deque

from qa_node.node.job import Job
from qa_node.results import Assessment

log = logging.getLogger(__name__)


class StudySteps:
    """After its last step it holds no images, since Prefect may record the run much later.

    Attributes:
        failure: The type of the error that a step raised, or None.
        without_prefect: Whether the worker has taken the remaining steps over.
        ended: It is set after the last step, or after one that failed.
    """

    def __init__(self, job: Job) -> None:
        self.study_id, self.names = job.claim.id, list(job.steps())
        self.assessment: Assessment | None = None
        self.failure: str | None = None
        self.without_prefect, self.ended = False, threading.Event()
        self._job: Job | None = job
        self._left = deque(job.steps().values())
        self._seconds: list[float] = []
        self._error: Exception | None = None
        self._running, self._steps_done = threading.Lock(), threading.Semaphore(0)

    def run_for_prefect(self) -> bool:
        """Runs the next step in the calling thread. Returns False if the worker has taken it over."""
        with self._running:
            if self.without_prefect:
                return False
            self._run_next()
            self._steps_done.release()
            return True

    def finish(self, patience_seconds: float) -> None:
        """Waits for Prefect to run the steps. If it starts none for that long, runs the rest. Raises a step's error."""
        while not self.ended.is_set():
            if self._steps_done.acquire(timeout=patience_seconds):
                continue
            with self._running:  # a step may still be at work
                if not self._steps_done.acquire(blocking=False) and self._left:
                    self.without_prefect = True
                    while self._left:
                        self._run_next()
        times = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in zip(self.names, self._seconds, strict=False))
        log.info("study %s took: %s", self.study_id, times)
        error, self._error = self._error, None
        if error:
            raise error

    def _run_next(self) -> None:
        start = time.monotonic()
        try:
            self._left.popleft()()
        except Exception as error:
            self._error, self.failure = error, type(error).__name__
            self._left.clear()
        self._seconds.append(time.monotonic() - start)
        if self._job and not self._left:
            self.assessment, self._job = self._job.assessment, None
            self.ended.set()
