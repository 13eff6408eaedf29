"""The flow that assesses one received study. Prefect sees only its id, its verdict and its finding codes.

The flow runs in a thread of its own. If Prefect is slow or down, the worker runs the steps itself, and the flow only
records their outcome when Prefect answers again. So no verdict ever waits long for Prefect.
"""

import logging
import queue
import sqlite3
import threading
from contextlib import suppress

from prefect import flow, tags, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.context import FlowRunContext, TagsContext
from prefect.states import Crashed, State

from qa_node.node.job import Job
from qa_node.node.ledger import Ledger
from qa_node.results import Assessment

log = logging.getLogger(__name__)

FLOW_NAME = "assess-study"
_PATIENCE_SECONDS = 1  # for Prefect to start a step
_PROBE_SECONDS = 5
_MAX_UNRECORDED_RUNS = 1000


class StepFailed(Exception):
    """A step raised an error. This holds only the error's type, because its text may quote a header."""


class _Run:
    """The steps of one job. Each runs once, in whichever thread reaches it first."""

    def __init__(self, job: Job) -> None:
        self.study_id = job.claim.id
        self.assessment: Assessment | None = None
        self._job: Job | None = job
        self.started = {name: threading.Event() for name in job.steps()}
        self.error: Exception | None = None
        self._failures: dict[str, str | None] = {}
        self._lock = threading.Lock()

    def step(self, name: str) -> str | None:
        """Runs a step, or waits for it. Returns the type of the error that it raised, or None."""
        self.started[name].set()
        with self._lock:
            if name not in self._failures:
                assert self._job
                try:
                    self._job.steps()[name]()
                    self._failures[name], self.assessment = None, self._job.assessment
                except Exception as error:
                    self._failures[name], self.error = type(error).__name__, error
            return self._failures[name]

    def free_images(self) -> None:
        """Keeps only what the flow needs, since that may be recorded much later."""
        self._job = self.error = None


# A run is no flow parameter, since Prefect would store it.
_runs: dict[str, _Run] = {}


@task(cache_policy=NO_CACHE)
def _step(study_id: str, name: str) -> None:
    if failure := _runs[study_id].step(name):
        raise StepFailed(failure)


@flow(name=FLOW_NAME, flow_run_name="{study_id}")
def assess_study(study_id: str) -> None:
    """Runs each step of the study's job as a task. The verdict and each finding become tags of the run."""
    run, earlier = _runs[study_id], None
    for name in run.started:
        with TagsContext(current_tags=set()):  # a tagged task would first ask the server whether it may run
            named = _step.with_options(name=name, task_run_name=name)
            earlier = named(study_id, name, wait_for=[earlier], return_state=True)
        earlier.result()
    assessment, context = run.assessment, FlowRunContext.get()
    assert assessment and context and context.flow_run
    labels = [f"verdict:{assessment.verdict}", *(f"finding:{code}" for code in assessment.codes)]
    context.client.update_flow_run(context.flow_run.id, tags=[*context.flow_run.tags, *labels])
    findings = ", ".join(f"`{code}`" for code in assessment.codes) or "none"
    summary = (
        f"**{assessment.verdict}** (technical QA, not diagnostic)\n\nScore: {assessment.score}\n\nFindings: {findings}"
    )
    create_markdown_artifact(summary, key=f"verdict-{study_id}", description=f"Verdict: {assessment.verdict}")


class FlowRunner:
    """Runs jobs as flows. `node` tags the runs, since several nodes may share one Prefect server.

    It tells the ledger whether Prefect answers, for /health.
    """

    def __init__(self, node: str, ledger: Ledger) -> None:
        self._tag, self._ledger = f"qa-node-{node}", ledger
        self._waiting: queue.Queue[_Run] = queue.Queue(_MAX_UNRECORDED_RUNS)
        self._answers: bool | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run_flows, daemon=True)
        self._thread.start()

    def run(self, job: Job) -> None:
        """Returns when the job's steps have run. If one raises an error, that is raised here."""
        run = _Run(job)
        prefect_keeps_up = bool(self._answers) and not self._waiting.unfinished_tasks
        with suppress(queue.Full):  # then the steps still run below, but Prefect never records them
            self._waiting.put_nowait(run)
        try:
            for name, started in run.started.items():
                # Let the flow start the step. Once it has been too slow, stop waiting and start the steps here.
                prefect_keeps_up = prefect_keeps_up and started.wait(_PATIENCE_SECONDS)
                error_type = run.step(name)
                if error_type and run.error:
                    raise run.error
        finally:
            run.free_images()

    def finish(self, seconds: float) -> bool:
        """Gives the remaining flows some time. Returns whether Prefect has recorded them all."""
        self._ending.set()
        if self._answers:
            self._thread.join(seconds)
        return bool(self._answers) and not self._thread.is_alive()

    def _run_flows(self) -> None:
        while not self._ending.is_set() or (self._answers and not self._waiting.empty()):
            try:
                self._close_abandoned_runs()
                self._note_whether_prefect_answers(True)
                self._run_waiting_flows()
            except Exception:  # whatever is wrong with Prefect, assessment goes on
                self._note_whether_prefect_answers(False)
                self._ending.wait(1)

    def _run_waiting_flows(self) -> None:
        """Returns when no flow has come for _PROBE_SECONDS, or none is left at the end."""
        quiet_polls = 0
        while quiet_polls < 2 * _PROBE_SECONDS and not (self._ending.is_set() and self._waiting.empty()):
            try:
                run = self._waiting.get(timeout=0.5)
            except queue.Empty:
                quiet_polls += 1
                continue
            _runs[run.study_id] = run
            try:
                with tags(self._tag), suppress(StepFailed):
                    assess_study(run.study_id)
            finally:
                del _runs[run.study_id]
                self._waiting.task_done()

    def _note_whether_prefect_answers(self, answers: bool) -> None:
        if answers != self._answers:
            log.info("Prefect answers" if answers else "Prefect does not answer; studies are assessed without it")
        self._answers = answers
        with suppress(sqlite3.Error):
            if self._ledger.recall("prefect_answers") != answers:
                self._ledger.remember("prefect_answers", answers)

    def _close_abandoned_runs(self) -> None:
        """Marks this node's unfinished runs as crashed. Otherwise a killed worker's run stays "Running" for ever."""
        unfinished = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
        own_unfinished = FlowRunFilter.model_validate({"tags": {"all_": [self._tag]}} | unfinished)
        crashed: State = Crashed(message="The worker ended, or lost Prefect, during this run.")
        with get_client(sync_client=True) as client:
            for flow_run in client.read_flow_runs(flow_run_filter=own_unfinished):
                for task_run in client.read_task_runs(
                    flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [flow_run.id]}}),
                    task_run_filter=TaskRunFilter.model_validate(unfinished),
                ):
                    client.set_task_run_state(task_run.id, crashed, force=True)
                client.set_flow_run_state(flow_run.id, crashed, force=True)
