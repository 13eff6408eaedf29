"""Prefect's tasks run the steps of a job, and the worker takes them over if Prefect does not."""

import re
import statistics
import threading
from collections import defaultdict
from types import SimpleNamespace

import pytest

from qa_node.flows import study as flow
from qa_node.simulate.dicom import study_datasets
from tests.support.peers import Node, eventually, http, send
from tests.support.phantoms import phases

# On a busy machine the worker would run the steps itself. With this it waits, until the test kills Prefect.
PATIENT_WORKER = """
import os, sys
if "qa_node.flows.worker" in sys.orig_argv:
    from qa_node.flows import study
    study.wait = lambda tasks, seconds, wait=study.wait: wait(tasks, seconds if os.path.exists(__file__ + "~") else 60)
"""


def flow_run(monkeypatch, tasks):
    """A run whose flow calls `run_offered_step` so many times. The worker is patient until a task has begun."""
    states = []

    def run_tasks(run):
        for _ in range(tasks):
            run.names.get()
            try:
                states.append(run.run_offered_step().name)
            except flow.StepFailed as error:
                states.append(repr(error) + repr(error.__context__))

    def wait(futures, seconds):
        if len(run.times) < tasks:
            eventually(lambda: futures[0].running() or futures[0].done())

    monkeypatch.setattr(flow, "wait", wait)
    runner = SimpleNamespace(is_ready=threading.Event(), start=lambda run: thread.start())
    run = flow.FlowRun("k1", runner)
    thread = threading.Thread(target=run_tasks, args=[run])
    return run, thread, states


def test_the_worker_runs_the_steps_that_prefect_leaves_and_none_twice(monkeypatch):
    (run, thread, states), ran = flow_run(monkeypatch, tasks=1), []
    for name in ("first", "second", "third"):
        run.step(name, lambda: ran.append(threading.current_thread() is thread))
    thread.join()
    assert (ran, run.without_prefect, states) == ([True, False, False], True, ["Completed"])
    assert run.run_offered_step().name == "Skipped" and len(ran) == 3


def test_a_step_that_outlasts_the_workers_patience_is_not_taken_over(monkeypatch):
    run, _, _ = flow_run(monkeypatch, tasks=1)
    assert run.step("slow", lambda: threading.Event().wait(0.1) or "made") == "made"
    assert not run.without_prefect and len(run.times) == 1


def test_the_error_of_a_task_reaches_the_worker_and_only_its_type_reaches_prefect(monkeypatch):
    run, thread, states = flow_run(monkeypatch, tasks=1)
    with pytest.raises(KeyError, match="Secretname"):
        run.step("first", lambda: {}["Secretname"])
    thread.join()
    assert states == ["StepFailed('KeyError')None"]


@pytest.mark.slow
def test_the_tasks_have_the_workers_own_times_and_studies_outlive_prefect(tmp_path):
    studies = [study_datasets(phases()[:2], f"P{number}") for number in range(12)]
    (tmp_path / "sitecustomize.py").write_text(PATIENT_WORKER)
    with Node(tmp_path, environment={"PYTHONPATH": str(tmp_path)}) as node:
        eventually(lambda: "Prefect answers" in node.log.read_text())
        send([image for images in studies[:10] for image in images], node.port)
        ids = [node.finished(images[0].StudyInstanceUID)["id"] for images in studies[:10]]
        api, completed = f"http://127.0.0.1:{node.ui_port}/api", {"state": {"type": {"any_": ["COMPLETED"]}}}
        eventually(lambda: len(http(f"{api}/flow_runs/filter", {"flow_runs": completed})) == 10)
        runs, log = http(f"{api}/flow_runs/filter", {}), node.log.read_text()
        assert sorted(run["name"] for run in runs) == sorted(ids)
        pairs = defaultdict(list)  # the seconds of the worker, and those in Prefect
        for run in runs:
            line = re.search(f"study {run['name']} took: (.*)", log)[1]
            own = [(name.strip(), float(seconds)) for name, seconds in re.findall(r"([a-z ]+) ([\d.]+) s", line)]
            only = {"flow_runs": {"id": {"any_": [run["id"]]}}, "task_runs": completed}
            eventually(lambda only=only, own=own: len(http(f"{api}/task_runs/filter", only)) == len(own))
            tasks = sorted(http(f"{api}/task_runs/filter", only), key=lambda task: task["start_time"])
            for (name, seconds), task in zip(own, tasks, strict=True):
                assert task["name"] == name
                if task["state_name"] != "Skipped":  # as after an error of Prefect's server
                    assert task["total_run_time"] >= seconds - 0.001
                    pairs[name].append((seconds, task["total_run_time"]))
        print(dict(pairs))
        assert {"convert and subtract", "score"} <= pairs.keys()
        for name, times in pairs.items():  # a task itself takes milliseconds, and one may be interrupted
            assert statistics.median(shown - max(1.2 * own, own + 0.05) for own, shown in times) <= 0, name

        (tmp_path / "sitecustomize.py~").touch()
        send(studies[10], node.port)
        eventually(lambda: node.studies()[studies[10][0].StudyInstanceUID]["state"] != "receiving")
        node.child("prefect_server").kill()
        send(studies[11], node.port)
        assert all(node.finished(images[0].StudyInstanceUID)["report"].exists() for images in studies[10:])
