"""The flow that assesses one received study. Prefect sees its opaque id, its verdict and its finding codes only."""

from collections.abc import Callable

from prefect import flow, tags, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.context import TagsContext
from prefect.states import Crashed, State

from qa_node.node.job import Job

FLOW_NAME = "assess-study"

# A job is no flow parameter, since Prefect would store it.
_jobs: dict[str, Job] = {}


class StepFailed(Exception):
    """A step raised an error. This holds only the error's type, because its text may quote a header."""


@task(cache_policy=NO_CACHE)
def _step(action: Callable[[], object]) -> None:
    try:
        action()
    except Exception as error:
        kind = type(error).__name__
    else:
        return
    raise StepFailed(kind)


@flow(name=FLOW_NAME, flow_run_name="{study_id}")
def assess_study(study_id: str) -> None:
    """Runs each step of the study's job as a task, and attaches the verdict to the run."""
    job = _jobs[study_id]
    steps = {
        "plan phases": job.plan_phases,
        "convert and subtract": job.subtract,
        "score": job.score,
        "report": job.report,
        "deliver": job.deliver,
    }
    earlier = None
    for name, action in steps.items():
        with TagsContext(current_tags=set()):  # a tagged task first asks the server for leave to run
            earlier = _step.with_options(name=name, task_run_name=name)(action, wait_for=[earlier], return_state=True)
        earlier.result()
    assert job.assessment
    findings = ", ".join(f"`{code}`" for code in job.assessment.codes) or "none"
    summary = (
        f"**{job.assessment.verdict}** (technical QA, not diagnostic)\n\nScore: {job.assessment.score}\n\nFindings: "
        f"{findings}"
    )
    create_markdown_artifact(summary, key=f"verdict-{study_id}", description=f"Verdict: {job.assessment.verdict}")


def run_flow(job: Job, node: str) -> None:
    """Runs the flow for a job, if the job is due. `node` tags the run, since several nodes may share one Prefect."""
    if not job.is_due():
        return
    _jobs[job.claim.id] = job
    try:
        with tags(f"qa-node-{node}"):
            assess_study(job.claim.id)
    finally:
        del _jobs[job.claim.id]


def close_abandoned_runs(node: str) -> None:
    """Marks the unfinished runs of this node as crashed. Otherwise a killed worker's run stays "Running" for ever."""
    unfinished = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    own = {"tags": {"all_": [f"qa-node-{node}"]}}
    crashed: State = Crashed(message="The worker ended during this run.")
    with get_client(sync_client=True) as client:
        for task_run in client.read_task_runs(
            flow_run_filter=FlowRunFilter.model_validate(own), task_run_filter=TaskRunFilter.model_validate(unfinished)
        ):
            client.set_task_run_state(task_run.id, crashed, force=True)
        for flow_run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(own | unfinished)):
            client.set_flow_run_state(flow_run.id, crashed, force=True)
