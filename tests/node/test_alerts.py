"""Alerts for the radiographer."""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from qa_node.simulate.dicom import study_datasets
from qa_node.taxonomy import RADIOGRAPHER_ADVICE, Code
from tests.node.runs import good_run, run_without_contrast, t2_series
from tests.support.peers import free_port
from tests.support.phantoms import phases, qa_node
from tests.support.studies import SLICES, faulty_study, small_study


def two_seconds(node):
    node.drain(1)
    node.drain(2)


def test_one_alert_comes_as_soon_as_the_pair_is_whole_and_names_no_patient(bench, hook, pacs, ai):
    url, alerts = hook
    node = bench(notify=[url], forward=str(pacs), route=[str(ai)])
    images = faulty_study("Secretname", StationName="MR7", AccessionNumber="AC1234567")
    node.send(images[:-1])
    two_seconds(node)
    assert alerts == []
    node.send(images[-1:])
    two_seconds(node)
    assert (node.study.state, pacs.received, ai.received) == ("receiving", {}, {})
    assert node.work().verdict == "flag"
    (alert,) = alerts
    for words in (
        "MR7",
        "09:11",
        "reversed_subtraction",
        RADIOGRAPHER_ADVICE[Code.REVERSED_SUBTRACTION],
        node.study.id,
    ):
        assert words in alert["message"]
    assert not any(secret in str(alert) for secret in ("Secretname", "AC1234567", "1970", node.study.study_uid))


def test_a_good_study_raises_no_alert_in_whatever_order_it_arrives(bench, hook):
    url, alerts = hook
    node, images = bench(notify=[url]), small_study(count=3)
    for index in range(0, SLICES, 6):
        node.send([image for image in images if index < image.InstanceNumber <= index + 6])
        node.drain(1)
    two_seconds(node)
    assert (node.work().verdict, alerts) == ("pass", [])


def test_an_alert_is_withdrawn_if_the_complete_study_passes(bench, hook):
    url, alerts = hook
    node, (pre, post, _) = bench(notify=[url]), phases()
    images = study_datasets([pre, pre.with_voxels(pre.voxels + (pre.voxels % 3 > 1)), post], "two baselines")
    node.send(images[: 2 * SLICES])
    two_seconds(node)
    node.send(images[2 * SLICES :])
    assert node.work().verdict == "pass"
    node.send(t2_series("two baselines"))
    two_seconds(node)
    node.drain()
    assert [alert["title"].split(": ")[1] for alert in alerts] == ["no enhancement", "the alert is withdrawn"]


@pytest.mark.slow
def test_each_faulty_run_gets_its_alert(bench, hook):
    url, alerts = hook
    node = bench(notify=[url])
    for images in (run_without_contrast(0), good_run(1), run_without_contrast(2), good_run(3)):
        node.send(images)
        node.drain()
    assert [alert["title"].split(": ")[1] for alert in alerts] == ["no enhancement", "the alert is withdrawn"] * 2


def test_a_discarded_study_that_comes_again_gets_its_alert_again(bench, hook, ai):
    url, alerts = hook
    node = bench(notify=[url], route=[str(ai)])
    for count in (1, 2):
        node.send(faulty_study())
        node.worklist.discard(node.work().id)
        node.drain()
        assert len(alerts) == count


@contextmanager
def web_server(status, tls=None):
    """Answers a POST with `status` and a GET with 200. Gives its port, and the first line of each request."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status if self.command == "POST" else 200)
            self.send_header("Location", "/login")
            self.end_headers()

        def do_GET(self):
            self.do_POST()

        def log_request(self, *_):
            requests.append(self.requestline)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, requests
        server.shutdown()


def raise_alert(bench, *urls):
    node = bench(notify=urls)
    node.send(small_study(count=1)[:1])
    node.drain(1800)
    return node


@pytest.mark.parametrize(("scheme", "cause"), [("http", "302, a redirect"), ("json", "did not take it")])
def test_a_redirected_alert_is_not_taken_as_sent(bench, log, scheme, cause):
    with web_server(302) as (port, requests):
        node = raise_alert(bench, f"{scheme}://127.0.0.1:{port}/alerts")
        node.drain()
    assert (requests, node.failing()) == (["POST /alerts HTTP/1.1"] * 2, {"alerts"}) and cause in log.text


def test_an_alert_that_waits_follows_a_corrected_url_once(bench, hook):
    url, alerts = hook
    with web_server(302) as (port, _):
        raise_alert(bench, f"http://127.0.0.1:{port}/first", f"http://127.0.0.1:{port}/second")
    node = bench(notify=[url])
    node.drain()
    assert (len(alerts), node.ledger.count_by("alerts", "state")) == (1, {"sent": 1})


def test_a_webhooks_address_is_kept(bench):
    with web_server(204) as (port, requests):
        node = raise_alert(bench, f"http://127.0.0.1:{port}/a//b/?a=1&a=2&token=x%2Fy&empty=")
    assert (requests, node.failing()) == (["POST /a//b/?a=1&a=2&token=x%2Fy&empty= HTTP/1.1"], set())


@pytest.mark.parametrize("scheme", ["https", "jsons"])
def test_the_systems_certificates_count(bench, log, tmp_path, program, monkeypatch, scheme):
    command = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=hospital -keyout key -out pem"
    )
    subprocess.run(
        [program("openssl"), *command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem", tmp_path / "key")
    with web_server(200, tls) as (port, requests):
        url = f"{scheme}://127.0.0.1:{port}/alerts"
        assert (raise_alert(bench, url).failing(), requests) == ({"alerts"}, [])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
        assert (raise_alert(bench, url).failing(), len(requests)) == (set(), 1)
    assert scheme == "jsons" or "must trust its certificate" in log.text


def test_settings_add_the_accession_number_and_leave_out_findings(bench, hook):
    url, alerts = hook
    node = bench(notify=[url], notify_accession=True, notify_ignore=["reversed_subtraction"])
    node.send(faulty_study() + small_study(count=1, AccessionNumber="AC1"))
    node.send(small_study("knee", 1, BodyPartExamined="KNEE"))
    node.drain(1800)
    (alert,) = alerts
    assert "no_dce" in alert["message"] and alert["message"].endswith("Accession number: AC1")


def test_a_failing_url_shows_in_health_without_its_password_and_does_not_repeat_the_others(bench, hook, log):
    url, alerts = hook
    node = bench(notify=[f"json://user:password@127.0.0.1:{free_port()}", url])
    node.send(small_study(count=1))
    node.drain(1800)
    node.drain()
    assert (len(alerts), node.failing(), log.text.count("alert not sent")) == (1, {"alerts"}, 2)
    assert "password" not in log.text


def test_an_unknown_url_is_refused_at_the_start(tmp_path, capsys):
    assert qa_node("serve", "--data", tmp_path, "--notify", "pigeon://user:password@loft") == 2
    message = capsys.readouterr().err
    assert "notify URL 1" in message and "password" not in message
