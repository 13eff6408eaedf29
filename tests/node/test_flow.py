"""Prefect's tasks run the steps of a job, and the worker takes them over if Prefect does not."""

import re
import statistics
import threading
from types import SimpleNamespace

import pytest

from qa_node.flows.study_steps import StudySteps
from qa_node.simulate.dicom import study_datasets
from tests.support.peers import Node, eventually, http, send
from tests.support.phantoms import phases


def steps_of(**functions):
    return StudySteps(SimpleNamespace(claim=SimpleNamespace(id="k1"), steps=lambda: functions, assessment="made"))


def test_the_worker_runs_the_steps_that_prefect_leaves_and_none_twice():
    ran = []
    steps = steps_of(first=lambda: ran.append(1), second=lambda: ran.append(2), third=lambda: ran.append(3))
    assert steps.run_for_prefect()
    steps.finish(0.01)
    assert not steps.run_for_prefect()
    assert (ran, steps.without_prefect, steps.assessment) == ([1, 2, 3], True, "made")


def test_a_step_that_outlasts_the_workers_patience_is_not_taken_over():
    started = threading.Event()
    steps = steps_of(slow=lambda: (started.set(), threading.Event().wait(0.1)))
    threading.Thread(target=steps.run_for_prefect).start()
    started.wait()
    steps.finish(0.001)
    assert not steps.without_prefect and steps.assessment == "made"


def test_the_error_of_a_task_reaches_the_worker_and_ends_the_job():
    steps = steps_of(first=lambda: 1 / 0, second=pytest.fail)
    steps.run_for_prefect()
    with pytest.raises(ZeroDivisionError):
        steps.finish(0)
    assert steps.failure == "ZeroDivisionError"


@pytest.mark.slow
def test_the_tasks_have_the_workers_own_times_and_studies_outlive_prefect(tmp_path):
    studies = [study_datasets(phases()[:2], f"P{number}") for number in range(12)]
    with Node(tmp_path) as node:
        eventually(lambda: "Prefect answers" in node.log.read_text())
        send([image for images in studies[:10] for image in images], node.port)
        ids = [node.finished(images[0].StudyInstanceUID)["id"] for images in studies[:10]]
        api, completed = f"http://127.0.0.1:{node.ui_port}/api", {"state": {"type": {"any_": ["COMPLETED"]}}}
        eventually(lambda: len(http(f"{api}/flow_runs/filter", {"flow_runs": completed})) == 10)
        runs = [run for run in http(f"{api}/flow_runs/filter", {}) if "without-prefect" not in run["tags"]]
        assert runs and {run["name"] for run in runs} <= set(ids)

        def tasks_of(run):
            only = {"flow_runs": {"id": {"any_": [run["id"]]}}, "task_runs": completed}
            tasks = http(f"{api}/task_runs/filter", only)
            return len(tasks) == 5 and {task["name"]: task["total_run_time"] for task in tasks}

        shown = [eventually(lambda run=run: tasks_of(run)) for run in runs]
        lines = [re.search(f"study {run['name']} took: (.*)", node.log.read_text())[1] for run in runs]
        own = [{name.strip(): float(s) for name, s in re.findall(r"([a-z ]+) ([\d.]+) s", line)} for line in lines]
        for name in own[0]:
            seconds, in_prefect = (statistics.median(each[name] for each in times) for times in (own, shown))
            assert in_prefect == pytest.approx(seconds, rel=0.2, abs=0.05), name  # a task itself takes milliseconds

        send(studies[10], node.port)
        eventually(lambda: node.studies()[studies[10][0].StudyInstanceUID]["state"] != "receiving")
        node.child("prefect_server").kill()
        send(studies[11], node.port)
        assert all(node.finished(images[0].StudyInstanceUID)["report"].exists() for images in studies[10:])
