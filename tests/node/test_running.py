"""Whole nodes, as processes."""

import base64
import json
import os
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from qa_node.flows.prefect_server import set_aside_if_damaged
from qa_node.simulate.dicom import study_datasets
from tests.node.soak import Soak
from tests.support.peers import Node, Pacs, associate, eventually, free_port, http, send
from tests.support.phantoms import phases, qa_node
from tests.support.studies import damage

WATCH = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[0] if "get" in event else arguments[1]
        if address is None:  # the local end of an outgoing connection
            return
        with open(os.environ["WATCHED"], "a") as file:
            print(event, address[0] if isinstance(address, tuple) else address, file=file)
sys.addaudithook(watch)
"""


@pytest.mark.slow
def test_short_soak(tmp_path):
    assert f"{(8 + 3) * 36} objects," in Soak(tmp_path, studies=8, kills=2, harms=1, seed=1).run()


@pytest.mark.slow
def test_a_node_at_work_leaks_nothing_survives_a_kill_and_a_frozen_prefect_and_drains(tmp_path, capsys):
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    (tmp_path / "s.toml").write_text('ui_auth = "admin:secret"\n[senders.MR1]\nlabel = "North"')
    environment = {"PYTHONPATH": str(tmp_path), "WATCHED": str(tmp_path / "watched")}
    first, second, third = (
        study_datasets(phases()[:2], name, SeriesDescription="Hiddenword") for name in ("Secretone", "Secrettwo", "C")
    )
    for image in first:
        image.PatientBirthDate = image.StudyDate = "19610203"
    port = free_port()
    with (
        Pacs() as pacs,
        Node(
            tmp_path, "--http-port", port, "--forward", pacs, "--config", tmp_path / "s.toml", environment=environment
        ) as node,
    ):

        def prefect(path, body):
            headers = {"Authorization": "Basic " + base64.b64encode(b"admin:secret").decode()}
            return http(f"http://127.0.0.1:{node.ui_port}/api/{path}", body, headers)

        assert set(send(first, node.port, title="MR1")) == {0}  # before Prefect is up
        assert eventually(lambda: prefect("flow_runs/filter", {}))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            http(f"http://127.0.0.1:{node.ui_port}/api/flow_runs/filter", {})
        node.finished(first[0].StudyInstanceUID)

        (done,) = eventually(lambda: prefect("flow_runs/filter", {"flow_runs": {"tags": {"all_": ["verdict:pass"]}}}))
        assert "flow_runs" in prefect("admin/settings", None)["server"]["services"]["db_vacuum"]["enabled"]
        run = {"flow_id": done["flow_id"], "tags": done["tags"], "state": {"type": "RUNNING"}}
        stuck = eventually(lambda: prefect("flow_runs/", run))  # on SQLite, Prefect answers 503 when it is busy
        node.child("flows.worker").kill()
        eventually(lambda: prefect(f"flow_runs/{stuck['id']}", None)["state_type"] == "CRASHED")

        assert all(eventually(lambda: http(f"http://127.0.0.1:{port}/health")).values())
        metrics = http(f"http://127.0.0.1:{port}/metrics").decode()
        values = {
            (s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(metrics) for s in f.samples
        }
        assert (values["qa_node_instances_total", "stored"], values["qa_node_reports_total", "pass"]) == (36, 1)
        assert qa_node("status", "--data", node.data, "--json", "--config", tmp_path / "s.toml") == 0
        assert json.loads(capsys.readouterr().out)["studies"][0]["site"] == "North"
        assert qa_node("doctor", "--data", node.data) == 0
        said = capsys.readouterr().out
        assert str(pacs) in said and "answers C-ECHO" in said and f"127.0.0.1:{node.port} is taken" in said
        assert b"admin:secret" not in b"".join(path.read_bytes() for path in node.data.glob("ledger.sqlite*"))

        family = [psutil.Process(node.process.pid), *psutil.Process(node.process.pid).children()]
        listening = [each.laddr.ip for member in family for each in member.net_connections() if each.status == "LISTEN"]
        assert listening == ["127.0.0.1"] * 3

        frozen = node.child("prefect_server")
        frozen.suspend()
        send(third, node.port)
        assert node.finished(third[0].StudyInstanceUID)["verdict"] == "pass"
        frozen.kill()
        eventually(lambda: 'qa_node_healthy{part="prefect"} 0' in http(f"http://127.0.0.1:{port}/metrics").decode())

        association = associate(node.port)
        node.process.terminate()
        eventually(lambda: "stopping" in node.log.read_text())
        assert {association.send_c_store(image).Status for image in second} == {0}
        association.release()
        assert node.process.wait(60) == 0
        with pytest.raises(ProcessLookupError):
            os.killpg(node.process.pid, 0)
    assert node.studies()[second[0].StudyInstanceUID]["instances"] == 36

    told = metrics.encode() + b"".join(path.read_bytes() for path in [node.log, *(node.data / "prefect").glob("*.*")])
    assert b"assess-study" in told and not any(
        word in told for word in (b"Secret" + b"one", b"Hiddenword", b"19610203")
    )
    addresses = {line.split()[-1].strip("b'") for line in (tmp_path / "watched").read_text().splitlines()}
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "localhost"}


def test_a_damaged_prefect_database_is_set_aside(tmp_path):
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as database:
        database.execute("CREATE TABLE runs (id)")
    set_aside_if_damaged(tmp_path / "prefect.db")
    damage(tmp_path / "prefect.db", 0)
    set_aside_if_damaged(tmp_path / "prefect.db")
    assert [path.name for path in tmp_path.iterdir()] == ["damaged-prefect.db"]


def test_the_main_process_imports_neither_prefect_nor_pytorch():
    code = "import sys, qa_node.cli.serve; print({'prefect', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_doctor_names_what_is_wrong(tmp_path, capsys):
    flags = [
        "--data",
        tmp_path,
        "--port",
        free_port(),
        "--ui-port",
        free_port(),
        "--device",
        "cuda:9",
        "--model",
        tmp_path,
    ]
    assert qa_node("doctor", *flags, "--forward", f"PACS@127.0.0.1:{free_port()}") == 1
    failed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAIL")]
    assert len(failed) == 3 and "no connection" in failed[2]


@pytest.mark.slow
def test_a_model_that_cannot_load_stops_the_node(tmp_path):
    with Node(tmp_path, "--model", tmp_path) as node:
        assert node.process.wait(120) == 2
    assert "is not a whole model" in node.log.read_text()
