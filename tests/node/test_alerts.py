"""Alerts for the radiographer."""

import pytest

from qa_node.node.demo_peers import webhook
from qa_node.simulate.dicom import study_datasets
from qa_node.taxonomy import RADIOGRAPHER_ADVICE, Code
from tests.support.peers import free_port
from tests.support.phantoms import phases, qa_node
from tests.support.studies import SLICES, faulty_study, small_study


@pytest.fixture
def hook():
    with webhook() as (url, posted):
        yield f"{url}?token=a%2Fb", posted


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
    assert [alert["title"].split(": ")[1] for alert in alerts] == ["no enhancement", "the alert is withdrawn"]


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
