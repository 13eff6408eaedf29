"""`qa-node review --data`: the page beside a node that runs in this process."""

import re

import pytest

from qa_node.review.server.sources import NodeSource
from qa_node.settings import Settings
from tests.node.conftest import bench, pacs  # noqa: F401 (fixtures)
from tests.support.browser import until
from tests.support.review import exported, served
from tests.support.studies import SLICES, faulty_study, small_study


@pytest.fixture
def node(ai, bench):  # noqa: F811
    return bench(route=[str(ai)], retention_days=1)


def rows(page):
    return page.texts(".worklist tbody tr")


def test_a_held_study_appears_on_an_empty_page_and_is_released_from_its_images(page, serve, node, ai):
    serve(NodeSource(Settings(data=node.folder.root)))
    assert page.text("#worklist-rows") == "No study."
    assert page.text("#node-state") == "The node is stopped"
    node.send(faulty_study(AccessionNumber="ACC-77", StationName="MR-NORTH"))
    study = node.work()
    (row,) = until(lambda: "Flagged" in page.text(".worklist") and rows(page))
    assert all(text in row for text in ("MR-NORTH", "ACC-77", "Done", "Reversed subtraction", ": held"))
    assert page.one(".worklist tbody tr").value_of_css_property("background-color") != "rgba(0, 0, 0, 0)"

    page.click(page.button("View"))
    until(lambda: page.text(".pane.large .caption").startswith("Subtraction · axial"))
    assert page.text(".headline") == "0 of 1 study passed"
    assert "major ≥" in page.text(".measurements")
    until(lambda: "ACC-77" in page.text("#study-node"))
    page.press("a")
    page.click(page.button("Release", "#study"), twice=True)
    assert ai.stored == [] and "reversed_subtraction" in page.text("#question")
    reason = "The radiologist agrees. " * 6 + "End."
    with node.folder.owned():
        page.answer(reason)
        until(lambda: page.text("#last-action").endswith("It is sent now."))
        until(lambda: page.text("#node-state"), "The node is running")
    assert re.search(rf"Released by Anna on \d+ \w+ \d{{4}}\D+\d\d:\d\d: {reason}", page.text("#study-node"))
    node.drain()
    assert len(ai.stored) == 2 * SLICES

    node.wait(2 * 86400)
    page.reload()
    assert page.stamps() == ["Accepted"]
    page.press("ESCAPE")
    page.click(page.button("View"))
    until(lambda: "The node has deleted its images" in page.text("#study-images"))
    until(lambda: page.one("#study img").get_property("naturalWidth"), 1440)
    assert exported(node.folder.root / "report")[0] == {study.id: "accepted"}


@pytest.mark.slow
def test_a_release_needs_the_reviewers_own_name(page, node):
    node.send(faulty_study())
    node.drain()
    with served(NodeSource(Settings(data=node.folder.root))) as address:
        page.open(address)
        for _ in range(2):
            assert "Who is reviewing?" in page.text("#question[open]")
            page.click(page.button("Cancel"))
            until(lambda: not page.all("#question[open]"))
            page.click(page.button("Release"))
    assert node.study.releases == []


def test_retry_after_a_long_outage_sends_the_report(page, serve, bench, pacs):  # noqa: F811
    node = bench(forward=str(pacs))
    pacs.status = 0xA700
    node.send(small_study())
    for _ in range(12):
        node.drain(3600)
    node.deliver()
    serve(NodeSource(Settings(data=node.folder.root)))
    assert "out of resources" in rows(page)[0]
    pacs.status = 0
    node.deliver()
    assert pacs.stored == []
    page.click(page.button("Retry"))
    until(lambda: "when the node starts (it is not running)" in page.text("#worklist-message"))
    node.drain(0)
    assert pacs.stored


@pytest.mark.slow
def test_a_new_row_leaves_the_focus_and_the_buttons_fit_a_small_screen(page, serve, node):
    node.send(faulty_study("A", AccessionNumber="WHOLE"))
    node.drain()
    serve(NodeSource(Settings(data=node.folder.root)))
    first = node.study.id
    page.run("arguments[0].focus()", page.button("View"))
    node.send(small_study("B", count=1, AccessionNumber="HALF"))
    node.drain()
    until(lambda: len(rows(page)), 2)
    page.press("ENTER")
    until(lambda: page.text("#study[open] #study-title"), first)
    page.press("ESCAPE")
    page.run("document.querySelector('main').style.width = '1009px'")  # 1024, less a scroll bar
    assert page.run("const box = document.querySelector('#worklist-rows'); return box.scrollWidth <= box.clientWidth")

    page.click("#worklist-find")
    page.press("half")
    until(lambda: len(rows(page)), 1)
    page.click(page.button("View"))
    until(lambda: page.text(".pane.large .caption").endswith(f"of {SLICES}"))
    page.press("ESCAPE")
    assert (page.run("return scrollY"), page.card_ids()) == (0, [first])
    page.click("#worklist-find")
    page.press(*["BACKSPACE"] * 4)
    page.choose("#worklist-show", "attention")
    node.worklist.release(first, by="Bob")
    node.drain()
    until(lambda: len(rows(page)) == 1 and "HALF" in rows(page)[0] and "find" not in page.driver.current_url)
    for answer, state in (("Cancel", "waiting"), ("Discard", "discarding")):
        page.click(page.button("Discard", "#worklist"))
        page.click(page.button(answer, "#question"))
        until(lambda: node.worklist.studies()[1].state, state)
