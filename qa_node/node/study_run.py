"""The steps that the worker does for one study, with their names and times."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from qa_node.results import Assessment

log = logging.getLogger(__name__)

Value = TypeVar("Value")


class StudyRun:
    """Runs each step in the calling thread. In its subclass in flows/study.py, each step is a task of Prefect.

    Attributes:
        times: The name and the seconds of each step so far.
        assessment: Once the study's report has been queued, what that says.
        failure: The type of the error that has ended the work. The error's text may quote a header.
    """

    def __init__(self, study_id: str) -> None:
        self.study_id = study_id
        self.times: list[tuple[str, float]] = []
        self.assessment: Assessment | None = None
        self.failure: str | None = None

    def step(self, name: str, work: Callable[[], Value]) -> Value:
        """Returns what `work` returns, and raises what it raises."""
        start = time.monotonic()
        try:
            return work()
        finally:
            self.times.append((name, time.monotonic() - start))

    def end(self) -> None:
        """Call it once, when no further step will come."""
        if self.times:
            log.info("study %s took: %s", self.study_id, ", ".join(f"{name} {s:.3f} s" for name, s in self.times))
