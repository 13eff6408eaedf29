"""A node's data folder of release 0.2.0 opens whole. `make_0_2_0.py` tells what it holds."""

import json
from collections import Counter
from contextlib import closing

import pydicom
import pytest

from qa_node.node.ledger import open_ledger
from tests.support.peers import Node, eventually
from tests.support.phantoms import qa_node, rows_of


def node_status(data, capsys):
    capsys.readouterr()
    assert qa_node("status", "--data", data, "--json") == 0
    return json.loads(capsys.readouterr().out)["studies"]


def test_a_routed_study_keeps_the_patient_under_which_it_was_sent(unpack_0_2_0):
    """Without that, a correction after the upgrade would not be routed."""
    with closing(open_ledger(unpack_0_2_0("node") / "data")) as ledger:
        sent = ledger.run("SELECT study_id FROM routings WHERE state = 'sent'")[0][0]
        patients = Counter(ledger.routings.identities_sent(sent, "ai").values())
        assert patients == {ledger.reports.of(sent)[-1].identity: 36}


def test_a_nodes_folder_gives_its_status_report_and_export(unpack_0_2_0, capsys):
    root = unpack_0_2_0("node")
    data = root / "data"
    _, pending, released, held = studies = node_status(data, capsys)
    assert [study["routes"][0]["state"] for study in studies] == ["sent", "pending", "pending", "held"]
    assert [(release["by"], release["reason"]) for release in released["releases"]] == [("Dr Lee", "Geprüft")]
    assert (held["verdict"], held["findings"], held["releases"]) == ("flag", ["reversed_subtraction"], [])
    for study in studies:
        assert (study["state"], study["delivery"], study["instances"]) == ("done", "sent", 36)
        assert pydicom.dcmread(study["report"]).StudyInstanceUID == study["study_uid"]

    before = json.loads((data / "report/results.json").read_text())["studies"]
    assert qa_node("report", "--data", data) == 0
    after = json.loads((data / "report/results.json").read_text())["studies"]
    for key in ("study_uid", "verdict", "score", "phases", "fingerprint"):
        assert [study[key] for study in after] == [study[key] for study in before]
    assert qa_node("export", data / "report", "--out", root / "set") == 0
    assert {row["id"]: row["reason"] for row in rows_of(root / "set/excluded.csv")}[pending["id"]] == "rejected"


@pytest.mark.slow
def test_a_node_routes_what_was_pending_or_released_and_nothing_else(unpack_0_2_0, ai, capsys):
    """The AI already has five of the pending study's 36 images."""
    root = unpack_0_2_0("node")
    (root / "node.toml").write_text(f'[[route]]\nto = "{ai}"\nname = "ai"\n')
    with Node(root, "--config", root / "node.toml") as node:
        eventually(lambda: [study["routes"][0]["state"] for study in node.studies().values()].count("sent") == 3)
    _, pending, released, held = node_status(root / "data", capsys)
    assert held["routes"][0]["state"] == "held"
    arrived = Counter(ai.received[uid].StudyInstanceUID for uid, _, _ in ai.stored)
    assert arrived == {pending["study_uid"]: 31, released["study_uid"]: 36}
