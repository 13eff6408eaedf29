"""`qa-node review` as a program: its address, whom it answers, and that no decision is lost."""

import threading
from contextlib import contextmanager

import httpx
import pytest

from qa_node.review.decision_log import stored_decisions
from qa_node.review.decisions import Decision
from qa_node.review.server.routes import MAX_BODY_BYTES
from tests.support.browser import until
from tests.support.peers import free_port
from tests.support.phantoms import qa_node
from tests.support.review import TOKEN, exported, forwarded, made_up, review_command, served, study_id, write_results

DECISION = {"id": study_id(0), "decision": "reject", "note": "", "decided_at": "2025-01-01T00:00:00.000Z"}
DECISION |= {"fingerprint": "f0", "reviewer": "Bob", "applies_to": "", "settles": False}


@pytest.fixture
def folder(tmp_path):
    return write_results(tmp_path / "audit", [made_up(number, code=None) for number in range(4)])


@pytest.mark.slow
def test_a_decision_outlasts_the_page_and_a_killed_server(page, folder):
    with review_command(folder, "--port", 0) as address:
        page.open(address)
        page.become("Anna")
        page.click(".card")
        page.press("r")
        page.driver.get("about:blank")
        until(lambda: exported(folder)[1], {study_id(0): "rejected"})
        page.open(address)
    assert exported(folder)[1] == {study_id(0): "rejected"}


def test_after_a_restart_the_decisions_arrive_and_the_old_tab_works_again(page, folder):
    port = free_port()
    with served(folder, port) as address:
        page.open(address)
        page.become("Anna")
        page.click(".card")
    page.press("r")
    until(lambda: "The server does not answer. 1 change is not saved." in page.text("#study .unsaved"))
    with served(folder, port, "another-token") as new_address:
        with page.second_tab():
            page.open(new_address)
            until(lambda: exported(folder)[1], {study_id(0): "rejected"})
        until(lambda: page.text("#study-foot .unsaved, #study-standing").strip(), "RejectedLeft out: rejected")
        page.press("j", "r")
        until(lambda: len(exported(folder)[1]), 2)


@contextmanager
def study_behind_a_blocked_port(page, folder):
    """Yields an event. Nothing passes the forwarded port until it is set."""
    (flowing := threading.Event()).set()
    with served(folder) as address, forwarded(address, flowing) as far_address:
        page.open(far_address)
        page.become("Anna")
        page.click(".card")
        flowing.clear()
        yield flowing


def test_behind_a_forwarded_port_a_decision_does_not_look_saved_while_nothing_passes(page, folder):
    with study_behind_a_blocked_port(page, folder) as flowing:
        page.press("r")
        assert page.text("#study .fate") == "Not saved yet"
        until(lambda: "The server does not answer. 1 change is not saved." in page.text("#study .unsaved"))
        flowing.set()
        until(lambda: page.text("#study .unsaved, #study .fate").strip(), "Left out: rejected")
    assert exported(folder)[1] == {study_id(0): "rejected"}


def test_an_action_and_its_undo_look_unsaved_until_the_server_has_both(page, folder):
    with study_behind_a_blocked_port(page, folder) as flowing:
        page.press("r", "u")
        assert page.text("#study-standing") == "Not saved yet"
        flowing.set()
        until(lambda: page.text("#study-standing"), "Will be exported")


def test_another_reviewers_decision_appears_by_itself_and_disturbs_no_typing(page, serve, folder):
    address = serve(folder)
    page.click(".card")
    page.write_note("half a wo")
    httpx.post(address.replace("/?", "/decisions?"), json=[DECISION], trust_env=False).raise_for_status()
    until(page.stamps, ["Rejected", "", "", ""])
    page.press("rd", "ENTER")
    assert "Anna: Wrote a note half a word" in page.text("#study .history")


def test_an_open_page_says_when_the_results_were_written_again(page, serve, folder):
    serve(folder)
    write_results(folder, [made_up(0)])
    until(lambda: "Reload the page" in page.text("header .unsaved"))
    page.reload()
    assert page.texts(".card .fate") == ["Left out: flagged"]


def test_it_answers_only_its_own_page_and_refuses_bad_requests(folder):
    with served(folder) as address, httpx.Client(base_url=address.partition("?")[0], trust_env=False) as client:

        def status(path="decisions", token=TOKEN, headers=None, **body):
            method = "POST" if body else "GET"
            return client.request(method, path, params={"token": token}, headers=headers, **body).status_code

        assert [status(path, token) for path in ("", "review") for token in ("", "wröng")] == [403] * 4
        for headers in ({"Host": "example.org"}, {"Origin": "http://example.org"}, {"Origin": "http://127.0.0.1:1"}):
            assert status(headers=headers) == status(headers=headers, json=[DECISION]) == 403
        assert status(json=[DECISION | {"decision": "maybe"}]) == status(content=b"[" * 9999) == 400
        assert status(content=b" " * (MAX_BODY_BYTES + 1)) == 413
        assert status("studies/..%5Csettings/picture") == status("worklist") == 404
        assert exported(folder)[1] == {}
        assert status(json=[DECISION]) == status(json=[DECISION], headers={"Host": "localhost:9000"}) == 204
        assert stored_decisions(folder) == {study_id(0): [Decision(**DECISION)]}
        assert status(json=[DECISION | {"note": "A long note from a typed table. " * 20}]) == 204
        port = client.base_url.port
        assert qa_node("review", folder, "--port", port) == 2


@pytest.mark.parametrize(("arguments", "message"), [([], "name either"), (["."], "holds no results")])
def test_it_says_what_to_name(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert qa_node("review", *arguments) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
