"""The same results on one core, on all, and on a Dask cluster that loses a worker."""

import json
import subprocess
import sys

import psutil
import pytest

from qa_node.runtime.parallel import map_on_processes
from tests.support.peers import eventually, free_port
from tests.support.phantoms import check, phases, write_case


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.setattr("qa_node.runtime.processes._BYTES_PER_PROCESS", 1e9)


@pytest.mark.usefixtures("two_processes")
def test_an_item_that_kills_its_process_stops_no_other():
    kept = []
    map_on_processes(
        "", eval, ["1", "2", "__import__('os')._exit(1)", "4", "5"], lambda item, result: kept.append(result)
    )
    assert kept == [1, 2, None, 4, 5]


@pytest.mark.usefixtures("two_processes")
def test_an_error_ends_the_processes_at_once():
    with pytest.raises(ZeroDivisionError):
        map_on_processes("", eval, ["1 / 0", *["__import__('time').sleep(3600)"] * 20], print)
    assert not [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]


@pytest.fixture
def cluster(tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", *local, "--port", address.rpartition(":")[2]],
        *[["worker", address, *local, "--nthreads", "1", "--no-nanny"]] * 2,
    ]
    with (tmp_path / "dask.log").open("wb") as log:
        processes = [
            subprocess.Popen([sys.executable, "-m", "dask", *each], stdout=log, stderr=log, cwd="/")
            for each in commands
        ]
    try:
        eventually(lambda: (tmp_path / "dask.log").read_text().count("Registered to") == 2)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_check_on_dask_equals_one_machine_even_when_a_worker_is_killed(cluster, tmp_path):
    address, workers = cluster
    for number in range(16):
        pre, post = phases(number % 4, 2)
        write_case(tmp_path / f"in/{number}", *((post, pre) if number % 2 else (pre, post)))
    command = [sys.executable, "-m", "qa_node", "check", "in", "--out", "spread", "--dask-scheduler", address]
    with subprocess.Popen(command, cwd=tmp_path) as run:
        eventually(lambda: list((tmp_path / "spread").glob("pictures/*")) or run.poll() is not None)
        assert run.poll() is None and all(psutil.Process(worker.pid).cpu_times().user > 1 for worker in workers)
        workers[0].kill()
    assert run.returncode == 0
    studies = json.loads((tmp_path / "spread/results.json").read_text())["studies"]
    assert studies == check(tmp_path / "in") and {study["verdict"] for study in studies} == {"pass", "flag"}
