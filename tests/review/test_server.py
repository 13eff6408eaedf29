"""`qa-node review` as a program: its address, whom it answers, and that no decision is lost."""

import httpx
import pytest

from qa_node.review.server.app import MAX_BODY_BYTES
from tests.support.browser import until
from tests.support.peers import free_port
from tests.support.phantoms import qa_node
from tests.support.review import TOKEN, exported, made_up, review_command, served, study_id, write_results

DECISION = {"id": study_id(0), "decision": "reject", "note": "", "decided_at": "2025-01-01T00:00:00.000Z"}
DECISION |= {"fingerprint": "f0", "reviewer": "Bob", "applies_to": "", "settles": False}


@pytest.fixture
def folder(tmp_path):
    return write_results(tmp_path / "audit", [made_up(number, code=None) for number in range(4)])


def test_no_decision_is_lost_with_the_server_or_the_page(page, folder):
    port = free_port()
    with review_command(folder, "--port", port) as address:
        page.open(address)
        page.become("Anna")
        page.click(".card")
        page.press("r")
        page.driver.get("about:blank")
        until(lambda: exported(folder)[1], {study_id(0): "rejected"})
        page.open(address)
        page.click(page.all(".card")[1])
    page.press("r")
    until(lambda: "The server does not answer. 1 change is not saved." in page.text("#study .unsaved"))
    with review_command(folder, "--port", port) as new_address:
        assert new_address != address
        page.driver.switch_to.new_window()
        page.open(new_address)
        until(lambda: exported(folder)[1], {study_id(0): "rejected", study_id(1): "rejected"})
        new_tab = page.driver.current_window_handle
        page.driver.switch_to.window(page.driver.window_handles[0])
        page.driver.close()
        page.driver.switch_to.window(new_tab)


def test_another_reviewers_decision_appears_by_itself(page, serve, folder):
    address = serve(folder)
    httpx.post(address.replace("/?", "/decisions?"), json=[DECISION], trust_env=False).raise_for_status()
    until(page.stamps, ["Rejected", "", "", ""])


def test_it_answers_only_its_own_page_and_refuses_bad_requests(folder):
    with served(folder) as address, httpx.Client(base_url=address.partition("?")[0], trust_env=False) as client:

        def status(path="decisions", token=TOKEN, headers=None, **body):
            method = "POST" if body else "GET"
            return client.request(method, path, params={"token": token}, headers=headers, **body).status_code

        assert [status(path, token) for path in ("", "decisions") for token in ("", "wröng")] == [403] * 4
        for headers in ({"Host": "example.org"}, {"Origin": "http://example.org"}, {"Origin": "http://127.0.0.1:1"}):
            assert status(headers=headers) == status(headers=headers, json=[DECISION]) == 403
        assert status(json=[DECISION | {"decision": "maybe"}]) == status(content=b"[" * 9999) == 400
        assert status(content=b" " * (MAX_BODY_BYTES + 1)) == 413
        assert status("studies/..%5Csettings/picture") == status("worklist") == 404
        assert exported(folder)[1] == {}
        assert status(json=[DECISION]) == status(json=[DECISION], headers={"Host": "localhost:9000"}) == 204
        assert client.get("decisions", params={"token": TOKEN}).json() == [DECISION]
        port = client.base_url.port
        assert qa_node("review", folder, "--port", port) == 2


@pytest.mark.parametrize(("arguments", "message"), [([], "name either"), (["."], "holds no results")])
def test_it_says_what_to_name(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert qa_node("review", *arguments) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
