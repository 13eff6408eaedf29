"""The flow that assesses one received study. Prefect sees only its id, its verdict and its finding codes.

Each run has a thread of its own. The worker offers it one step at a time, and a task runs that step. If Prefect is
slow or down, the worker runs the step itself, and Prefect records it later as skipped.
"""

import logging
import queue
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

from prefect import flow, tags, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.context import FlowRunContext, TagsContext
from prefect.states import Cancelled, Completed, Crashed, State

from qa_node.node.ledger import Ledger
from qa_node.node.study_run import StudyRun, Value

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2  # a Prefect that works starts a step within a fraction of this, even on a busy machine
_PROBE_SECONDS = 5  # while Prefect answers; otherwise it is tried every second
_MAX_UNRECORDED_RUNS = 1000


class StepFailed(Exception):
    """A step raised an error. This holds only the error's type, because its text may quote a header."""


class FlowRun(StudyRun):
    """A study's run in Prefect. It begins with its first step, and keeps no images between its steps.

    Attributes:
        names: The names of the steps for the flow, and None at the end.
        without_prefect: Whether the worker runs the remaining steps itself.
        is_in_prefect: Whether its flow has begun.
    """

    def __init__(self, study_id: str, runner: "FlowRunner") -> None:
        super().__init__(study_id)
        self.names: queue.Queue[str | None] = queue.Queue()
        self.without_prefect = self.is_in_prefect = self.has_ended = False
        self._runner = runner
        self._offer: tuple[Callable[[], object], Future] | None = None

    def step(self, name: str, work: Callable[[], Value]) -> Value:
        """Offers the step to the flow. If no task has begun it after _PATIENCE_SECONDS, it runs in this thread."""
        if not self.times:
            self._runner.start(self)
        timed, outcome = partial(super().step, name, work), Future[Value]()
        self._offer = None if self.without_prefect else (timed, outcome)
        self.names.put(name)
        try:
            if self._offer:
                wait([outcome], _PATIENCE_SECONDS)
                if not outcome.cancel():
                    return outcome.result()
                self.without_prefect = True
                self._runner.is_ready.clear()
            return timed()
        finally:
            self._offer = None

    def run_offered_step(self) -> State:
        """Runs in a task. The state is made before the worker goes on, so that the task's time is the step's."""
        offer = self._offer
        if offer is None or not offer[1].set_running_or_notify_cancel():
            return Completed(name="Skipped", message="The worker ran this step itself, since Prefect was slow or down.")
        work, outcome = offer
        try:
            value = work()
            state: State = Completed()
        except Exception as error:
            outcome.set_exception(error)
            failure = type(error).__name__
        else:
            outcome.set_result(value)
            return state
        raise StepFailed(failure)  # outside the `except`, so that it does not carry the original error

    def end(self) -> None:
        """Lets the flow end."""
        super().end()
        self.has_ended = True
        self.names.put(None)


# The run is no parameter of the flow, since Prefect would store that.
_current_run: ContextVar[FlowRun] = ContextVar("run")


@task(cache_policy=NO_CACHE)
def _step() -> State:
    return _current_run.get().run_offered_step()


@flow(name="assess-study", flow_run_name="{study_id}")
def assess_study(study_id: str) -> State | None:
    """Has a task for each step that the worker offers. The verdict and each finding become tags of the run."""
    run, earlier = _current_run.get(), None
    run.is_in_prefect = True
    while name := run.names.get():
        with TagsContext(current_tags=set()):  # a tagged task would first ask the server whether it may run
            earlier = _step.with_options(name=name, task_run_name=name)(wait_for=[earlier], return_state=True)
    if run.failure:
        raise StepFailed(run.failure)
    assessment, context = run.assessment, FlowRunContext.get()
    if assessment is None:
        return Cancelled(message="No report was due: more images came or are expected, or the node stopped.")
    assert context and context.flow_run
    labels = [f"verdict:{assessment.verdict}", *(f"finding:{code}" for code in assessment.codes)]
    labels += ["without-prefect"] if run.without_prefect else []
    context.client.update_flow_run(context.flow_run.id, tags=[*context.flow_run.tags, *labels])
    findings = ", ".join(f"`{code}`" for code in assessment.codes) or "none"
    summary = (
        f"**{assessment.verdict}** (technical QA, not diagnostic)\n\nScore: {assessment.score}\n\nFindings: {findings}"
    )
    create_markdown_artifact(summary, key=f"verdict-{study_id}", description=f"Verdict: {assessment.verdict}")
    return None


class FlowRunner:
    """Gives each run a thread, and watches Prefect. It tells the ledger whether Prefect answers, for /health.

    `node` tags the runs, since several nodes may share one Prefect server. `is_ready` is set while runs may start.
    """

    def __init__(self, node: str, ledger: Ledger) -> None:
        self._tag, self._ledger = f"qa-node-{node}", ledger
        self.is_ready, self._ending = threading.Event(), threading.Event()
        self._threads: dict[FlowRun, threading.Thread] = {}
        self._starts = 0
        self._unrecorded: deque[FlowRun] = deque(maxlen=_MAX_UNRECORDED_RUNS)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def start(self, run: FlowRun) -> None:
        """Starts the run's flow. If Prefect is not ready, the run goes on without it, and is recorded later."""
        self._threads[run] = threading.Thread(target=self._run_flow, args=[run], daemon=True)
        self._starts += 1
        if self.is_ready.is_set():
            self._threads[run].start()
        else:
            del self._threads[run]
            run.without_prefect = True
            self._unrecorded.append(run)

    def finish(self, seconds: float) -> bool:
        """Gives the remaining flows some time. Returns whether Prefect has recorded them all."""
        self._ending.set()
        deadline = time.monotonic() + (seconds if self.is_ready.is_set() else 0)
        threads = [self._watcher, *self._threads.copy().values()]
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return self.is_ready.is_set() and not any(thread.is_alive() for thread in threads)

    def _run_flow(self, run: FlowRun) -> None:
        _current_run.set(run)
        try:
            with tags(self._tag):
                assess_study(run.study_id, return_state=True)
        except Exception as error:  # whatever is wrong with Prefect, assessment goes on
            log.info("study %s: its run in Prefect broke off with %s", run.study_id, type(error).__name__)
            run.without_prefect = True
            self.is_ready.clear()
            if not run.is_in_prefect:
                self._unrecorded.append(run)
        finally:
            self._threads.pop(run, None)

    def _watch(self) -> None:
        next_probe, is_last = 0.0, False
        while not is_last:
            if time.monotonic() >= next_probe or not self.is_ready.is_set():
                self._note_whether_prefect_answers(self._probe())
                next_probe = time.monotonic() + _PROBE_SECONDS
            is_last = self._ending.wait(1)
            for run in self._unrecorded.copy():
                if run.has_ended and self.is_ready.is_set():
                    with suppress(ValueError):  # it has just been pushed out by a newer one
                        self._unrecorded.remove(run)
                    self._run_flow(run)

    def _note_whether_prefect_answers(self, answers: bool) -> None:
        with suppress(sqlite3.Error):
            if self._ledger.recall("prefect_answers") != answers:
                self._ledger.remember("prefect_answers", answers)
                log.info("Prefect answers" if answers else "Prefect does not answer; studies are assessed without it")

    def _probe(self) -> bool:
        """Returns whether Prefect answers, and sets or clears `is_ready`."""
        try:
            self._close_abandoned_runs()
        except Exception:  # Prefect's client has many errors
            self.is_ready.clear()
            return False
        self.is_ready.set()
        return True

    def _close_abandoned_runs(self) -> None:
        """Marks this node's unfinished runs as crashed. Otherwise a killed worker's run stays "Running" for ever.

        It does so only if this worker had no run under way while it asked for them.
        """
        starts, was_idle = self._starts, not self._threads
        unfinished = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
        own_unfinished = FlowRunFilter.model_validate({"tags": {"all_": [self._tag]}} | unfinished)
        crashed: State = Crashed(message="The worker ended, or lost Prefect, during this run.")
        with get_client(sync_client=True) as client:
            flow_runs = client.read_flow_runs(flow_run_filter=own_unfinished)
            for flow_run in flow_runs if was_idle and starts == self._starts else ():
                for task_run in client.read_task_runs(
                    flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [flow_run.id]}}),
                    task_run_filter=TaskRunFilter.model_validate(unfinished),
                ):
                    client.set_task_run_state(task_run.id, crashed, force=True)
                client.set_flow_run_state(flow_run.id, crashed, force=True)
