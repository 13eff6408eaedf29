"""The flow that assesses one received study. Prefect sees only its id, its verdict and its finding codes.

The flow has a thread of its own, in which its tasks run the steps. The worker waits for them. If Prefect is slow or
down, the worker runs the steps itself, and the flow records their outcome when Prefect answers again.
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
from prefect.states import Completed, Crashed, State

from qa_node.flows.study_steps import StudySteps
from qa_node.node.job import Job
from qa_node.node.ledger import Ledger

log = logging.getLogger(__name__)

FLOW_NAME = "assess-study"
_PATIENCE_SECONDS = 2  # a Prefect that works starts a step within a fraction of this, even on a busy machine
_PROBE_SECONDS = 5
_MAX_UNRECORDED_RUNS = 1000


class StepFailed(Exception):
    """A step raised an error. This holds only the error's type, because its text may quote a header."""


# The steps are no flow parameter, since Prefect would store them.
_runs: dict[str, StudySteps] = {}


@task(cache_policy=NO_CACHE)
def _step(study_id: str) -> State | None:
    steps = _runs[study_id]
    if not steps.run_for_prefect():
        return Completed(name="Skipped", message="The worker ran this step itself, since Prefect was slow.")
    if steps.failure:
        raise StepFailed(steps.failure)
    return None


@flow(name=FLOW_NAME, flow_run_name="{study_id}")
def assess_study(study_id: str) -> None:
    """Has a task for each step of the study's job. The verdict and each finding become tags of the run."""
    steps, earlier = _runs[study_id], None
    for name in steps.names:
        if steps.without_prefect:
            break
        with TagsContext(current_tags=set()):  # a tagged task would first ask the server whether it may run
            named = _step.with_options(name=name, task_run_name=name)
            earlier = named(study_id, wait_for=[earlier], return_state=True)
        earlier.result()
    steps.ended.wait()
    if steps.failure:
        raise StepFailed(steps.failure)
    assessment, context = steps.assessment, FlowRunContext.get()
    assert assessment and context and context.flow_run
    labels = [f"verdict:{assessment.verdict}", *(f"finding:{code}" for code in assessment.codes)]
    labels += ["without-prefect"] if steps.without_prefect else []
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
        self._waiting: queue.Queue[StudySteps] = queue.Queue(_MAX_UNRECORDED_RUNS)
        self._answers: bool | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run_flows, daemon=True)
        self._thread.start()

    def run(self, job: Job) -> None:
        """Runs the job's steps. If one raises an error, that is raised here."""
        steps, is_next = StudySteps(job), self._answers and self._waiting.empty()
        with suppress(queue.Full):  # then Prefect never records this run
            self._waiting.put_nowait(steps)
        steps.finish(_PATIENCE_SECONDS if is_next else 0)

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
